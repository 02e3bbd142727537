/* profile.h - the cache's scores, kept from one run to the next.
 *
 * Little-endian: a header, then a float for each expert, by index. The header of version 2 names
 * its model by model_file_samples, and that of version 1 by model_experts_sum. */
#pragma once
#include "experts/policy.h"

/* On failure the scores stay as they were. The draft layer may have come or gone since. */
bool profile_load(expert_cache *c, const char *path, error *err);

/* Creates the folder if need be. An earlier profile stays until the new one is whole. */
bool profile_save(const model *m, const float *scores, const char *path, error *err);

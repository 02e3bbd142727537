/* api_key.h - the key that protects a server, wherever the user has put it. */
#pragma once
#include "instance/options.h"

/* Fills `o->keys` from the first of --api-key, HEARTH_API_KEY, STRATA_API_KEY and `in_config`,
 * which may be NULL. Refuses a server that other machines could reach without a key. */
bool api_keys_gather(options *o, const char *in_config, error *err);

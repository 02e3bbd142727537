/* choice.h - which of a repository's files make up a model. Names are all there is to go by. */
#pragma once
#include "hub/download.h"

bool is_first_shard(const hub_file *f); /* of a GGUF that is named as a model */

#define EACH_GGUF_MODEL(it, r)                                                  \
    for (const hub_file *it = (r)->files; it < (r)->files + (r)->n_files; it++) \
        if (is_first_shard(it))

bool choose_shards(const repository *r, const hub_file *first, file_choice *out, error *err);

/* Both give the shards of one model, or none, with no error, if there is no such model. The first
 * takes the name that ends in `quant`, or else the path that has it as a word. The second takes the
 * model with the stem `place`, or the only one in that folder, which is "" for the top. */
bool choose_quant(const repository *r, const char *quant, file_choice *out, error *err);
bool choose_place(const repository *r, const char *place, file_choice *out, error *err);

const hub_file *choose_tower(const repository *r, const hub_file *model); /* or NULL */

/* What the converter reads, as two groups. No weights if the repository is no checkpoint. */
bool choose_checkpoint(const repository *r, file_choice *settings, file_choice *weights,
                       error *err);

slice quant_of(const hub_file *f); /* the QUANT by which to ask for a model */

/* Appends that of each GGUF model, with commas between. */
void describe_quants(const repository *r, buffer *out);

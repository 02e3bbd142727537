/* convert.h - a Hugging Face checkpoint to a GGUF file.
 *
 * recipe.c reads config.json, tokens.c the tokenizer, plan.c says where each tensor comes from, and
 * convert.c streams them out a row at a time, so memory does not grow with the model. */
#pragma once
#include "base/disk.h"

typedef struct {
    const char *folder, *out;
    const char *type; /* "f16", "q8_0" or "q4_0" */
    const char *name; /* for general.name; NULL takes the folder's */
    progress_report *progress;
    void (*log)(const char *line);
} conversion;

/* `out` appears whole or not at all. On failure, an older file of that name is untouched. A
 * vision tower goes beside it, at gguf_tower_path. */
bool convert_checkpoint(const conversion *job, error *err);

/* Checks by config.json and the tokenizer alone that the model will convert and run. */
bool convert_check_settings(const char *folder, error *err);

/* What a 16-bit checkpoint of `bytes` comes to, roughly. 0 if `type` is unknown. */
uint64_t convert_estimate(const char *type, uint64_t bytes);

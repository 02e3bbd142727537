/* gguf_name.h - what the name of a GGUF file says. */
#pragma once
#include "base/file.h"

/* STEM-0000N-of-0000M.gguf. Any other name is shard 1 of 1. */
typedef struct {
    slice stem; /* with any folders; borrowed from the path */
    long number, count;
    bool is_split;
} gguf_name;

gguf_name gguf_name_of(const char *path);
bool gguf_shard_path(gguf_name split, long number, char path[PATH_BYTES], error *err);

/* Whether the file's own name has `word`, in any case, between hyphens, dots or underscores. */
bool gguf_name_has(const char *path, const char *word);

bool gguf_named_as_dflash(const char *path); /* another kind of drafter, which hearth lacks */
bool gguf_named_as_draft(const char *path);  /* with the word MTP, which some models have too */

bool gguf_named_as_tower(const char *path);
bool gguf_tower_path(const char *model, char path[PATH_BYTES], error *err); /* mmproj-NAME */

/* A GGUF that is not mtp-*.gguf, a DFlash drafter, a vision tower or an importance matrix. */
bool gguf_named_as_model(const char *path);

/* pull.h - brings a named model to this machine.
 *
 *   choose -> preview -> fetch -> fetch the draft file and the tower
 *   choose -> compare -> preview -> update -> fetch the draft file and the tower
 *
 * Nothing large comes before the fetch. A failure keeps what has arrived for the next time. */
#pragma once
#include "hub/download.h"
#include "hub/names.h"
#include "model/model.h"

typedef struct {
    /* The caller sets these, and leaves the rest zero. */
    const model_name *name;
    progress_report *progress;
    hub_log *log;

    repository source;
    const char *quant;
    file_choice weights;  /* a GGUF's shards, or a checkpoint's safetensors */
    file_choice settings; /* a checkpoint's other files */
    file_choice changed;  /* from pull_compare: the shards that differ from those here */
    bool is_checkpoint;
} pull;

bool pull_choose(pull *p, error *err); /* lists the repository, and picks the files */
uint64_t pull_bytes(const pull *p);    /* of the weights */

/* A chosen GGUF as a model with no weights, with the draft layer that would come with it. `draft`
 * is as for model_open. The refusal of a model names one of the same repository that runs, if any
 * of the nearest in size does. */
model *pull_preview(const pull *p, const char *draft, error *err);

/* Fetches what is missing, converts a checkpoint, and gives the first shard's path. */
bool pull_fetch(const pull *p, char path[PATH_BYTES], error *err);

/* For a model that is here. The first gives the bytes that are new on the hub, or 0. The second
 * replaces the model once they have all come, and gives the first shard's path. */
uint64_t pull_compare(pull *p);
bool pull_update(const pull *p, char path[PATH_BYTES], error *err);

/* Puts Flash-Next's draft file beside the model at `path`, if that lacks one and can use it. This
 * needs no choice before it. */
bool pull_fetch_draft(const pull *p, const char *path, error *err);

/* Likewise the chosen repository's vision tower, unless the model has one of the user's. */
bool pull_fetch_tower(const pull *p, const char *path, error *err);

void pull_free(pull *p);

/* catalog.h - the models that have a short name. */
#pragma once
#include "base/common.h"

typedef struct {
    const char *repository, *path;
    double gigabytes;
} draft_source;

/* Sizes are for people to choose by. The hub's own listing decides what is fetched. */
typedef struct {
    const char *name, *repository;
    const char *quant;         /* NULL for a checkpoint, which is converted */
    const draft_source *draft; /* or NULL */
    double download_gigabytes; /* less the draft file */
    double ram_gigabytes;      /* of all routed experts; of all weights for a small model */
    const char *summary;
} catalog_entry;

extern const catalog_entry catalog[];
extern const size_t catalog_count;
extern const catalog_entry *const catalog_starter;
extern const draft_source flash_next_draft;

const catalog_entry *catalog_find(const char *name);  /* in any case; or NULL */
double catalog_gigabytes(const catalog_entry *entry); /* the whole download */

/* The GB of RAM and VRAM together that hold the whole model. */
double catalog_memory(const catalog_entry *entry);

/* The share of the model's experts that `gigabytes` of such memory hold. */
double catalog_share_held(const catalog_entry *entry, double gigabytes);

/* The largest Flash-Next that fits whole; or the smallest, if half fits; or the starter. */
const catalog_entry *catalog_recommend(double gigabytes);

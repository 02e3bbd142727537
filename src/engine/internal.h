/* internal.h - what the files of the engine share. */
#pragma once
#include <stdio.h>

#include "base/carver.h"
#include "engine/draft_economy.h"
#include "engine/kv_pages.h"
#include "engine/ngram_hints.h"

/* The disk works on the next batch's n-grams while the device computes this one. */
enum { HINTED_BATCHES = 2 };

/* The buffers of one batch. Each has a row for each of the batch's rows. */
typedef struct {
    row_place *places;
    float *turns;
    float *residual; /* [streams][hidden] */
    activation wide; /* twice as wide as the residual: the steps of a read, the draft's input */
    activation low;  /* inside a read */
    activation x;    /* what a read gives */
    float *gain;     /* [streams] */
    float *projected[MAX_PRODUCTS];
    activation mixed; /* the input of a block's output matrix */
} workspace;

/* What the host hands to a pass and gets back, in shared memory. */
typedef struct {
    row_place *places;
    float *turns, *embeddings, *ngrams;
    int32_t *sources; /* for each cell of the draft layer, the row that holds its hidden state */
    int32_t *picks;   /* the rows whose logits are wanted */
    candidate *shortlists;
} exchange;

/* What one layer keeps of every sequence. */
typedef struct {
    per_slot delta_heads, open_keys;
    int kv_layer; /* how many layers attend before this one */
} layer_state;

struct engine {
    const model *model;
    const tokenizer *tokenizer;
    engine_config config;
    memory_plan plan;
    pool *workers;
    device *device;
    arena memory;

    layer_weights *layers; /* these two point into the device */
    outer_weights outer;
    int32_t *draft_tokens; /* the token of each row of a narrowed draft head; else NULL */

    per_slot carried; /* all of a sequence's state that does not grow with it */
    per_slot ngram_history;
    layer_state *state;
    kv_pages pages;
    bool slot_taken[MAX_STEP_ROWS];

    workspace window, prompt;
    exchange io;
    float *picked; /* [MAX_STEP_ROWS][streams][hidden]: the residual of the picked rows */
    float *logits; /* [logit_rows][vocabulary] */
    int logit_rows;
    float *host_logits;    /* one row */
    candidate *candidates; /* the sampler's scratch: one for each token */

    draft_economy economy;
    ngram_hints *hints; /* NULL without a table */

    FILE *routing_log;
    uint32_t *logged_demand;
};

/* derived.c, in the order of their use */
bool derived_choose_tokens(engine *e, error *err);
void derived_shape(engine *e); /* in e->layers and e->outer: such a matrix has rows but no data */
bool derived_fill(engine *e, error *err);

/* routing_log.c. These do nothing unless the config names a file. */
bool routing_log_open(engine *e, error *err);
bool routing_log_pass(engine *e, const char *kind, error *err);
void routing_log_close(engine *e);

/* memory.c */
bool memory_plan_make(engine *e, error *err);
bool memory_load(engine *e, error *err);
void memory_borrow_prompt(engine *e, batch_size size); /* sets e->prompt */
per_slot memory_carve_slots(const engine *e, carver *c, size_t bytes);

/* internal.h - what the files of the engine share. */
#pragma once
#include <stdio.h>

#include "base/bump.h"
#include "engine/draft/cost_model.h"
#include "engine/kv_cache.h"
#include "engine/ngram_hints.h"

/* The disk works on the next batch's n-grams while the device computes this one. */
enum { HINTED_BATCHES = 2 };

/* The buffers of one batch. Each has a row for each of the batch's rows. */
typedef struct {
    token_place *places;
    float *rope_cos_sin;
    float *residual; /* [streams][hidden] */
    activation wide; /* twice as wide as the residual: the steps of a read, the draft's input */
    activation low;  /* inside a read */
    activation x;    /* what a read gives */
    float *gain;     /* [streams] */
    float *projected[MAX_MATMULS];
    activation mixed; /* the input of a block's output matrix */
} workspace;

/* What the host hands to a pass and gets back, in pinned RAM. */
typedef struct {
    token_place *places;
    float *rope_cos_sin, *embeddings, *ngrams;
    int32_t *sources; /* for each cell of the draft layer, the row that holds its hidden state */
    int32_t *outputs; /* the rows whose logits are wanted */
    candidate *top_k_lists;
} pass_io;

/* What one layer keeps of every sequence. */
typedef struct {
    per_sequence delta_heads, open_keys;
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

    per_sequence recurrent; /* all of a sequence's state that does not grow with it */
    per_sequence ngram_history;
    layer_state *state;
    kv_cache pages;
    bool seq_taken[MAX_STEP_TOKENS];

    workspace decode, prefill;
    pass_io io;
    float
        *output_residuals; /* [MAX_STEP_TOKENS][streams][hidden]: the residual of the picked rows */
    float *logits;         /* [max_outputs][vocabulary] */
    int max_outputs;
    float *host_logits;    /* one row */
    candidate *candidates; /* the sampler's scratch: one for each token */

    cost_model costs;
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
void memory_borrow_prefill(engine *e, batch_size size); /* sets e->prompt */
per_sequence lay_out_sequences(const engine *e, bump *c, size_t bytes);

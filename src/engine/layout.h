/* layout.h - the engine's buffers, and how each group is cut from one block.
 *
 * The plan runs these cuts with no block, to learn their sizes, and loading runs them again with
 * one. So the two cannot disagree. */
#pragma once
#include "device/device.h"

/* What the sizes depend on, apart from the batch. */
typedef struct {
    const model *model;
    int n_seqs;
    bool has_vram;
} layout_basis;

static inline int most_outputs(int n_seqs)
{
    return MIN(n_seqs * MAX_WINDOW, MAX_STEP_TOKENS);
}

/* The buffers of one batch. Each has a row for each token. */
typedef struct {
    token_place *places;
    float *rope_cos_sin;
    float *residual; /* [n_hc][hidden] */
    activation wide; /* twice as wide as the residual: the steps of a read, the draft's input */
    activation low;  /* inside a read */
    activation x;    /* what a read gives */
    float *gain;     /* [n_hc] */
    float *projected[MAX_MATMULS];
    activation mixed; /* the input of a block's output matrix */
} workspace;

/* What the host hands to a pass and gets back, in pinned RAM. */
typedef struct {
    token_place *places;
    float *rope_cos_sin, *embeddings, *ngrams;
    float *residual;  /* from the shard before, if there is one */
    int32_t *sources; /* for each cell of the draft layer, the row that holds its hidden state */
    int32_t *outputs; /* the rows whose logits are wanted */
    candidate *top_k_lists;
} pass_io;

/* What decoding keeps on the device. */
typedef struct {
    workspace workspace;
    float *output_residuals; /* [MAX_STEP_TOKENS][n_hc][hidden]: of the tokens that have outputs */
    float *logits;           /* [most_outputs][vocabulary] */
} decode_buffers;

/* The state that does not grow with a sequence. */
typedef struct {
    per_sequence all; /* one run of bytes, so that it can be saved in one copy */
    per_sequence ngram_history;
    struct {
        per_sequence delta_heads, open_keys;
    } layers[MAX_LAYERS + 1];
} recurrent_state;

workspace lay_out_workspace(const layout_basis *b, bump *c, int tokens);
decode_buffers lay_out_decode(const layout_basis *b, bump *c);
pass_io lay_out_io(const layout_basis *b, bump *c, int tokens);
void lay_out_recurrent(const layout_basis *b, bump *c, recurrent_state *state);
per_sequence lay_out_sequences(int n_seqs, bump *c, size_t bytes);

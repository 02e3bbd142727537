/* ops.h - the arguments of the operations that a forward pass is made of.
 *
 * Every pointer is to device memory. GPU kernels take these structs as they are. Floats are
 * [token][width] unless a comment says otherwise.
 *
 * The state that a sequence carries is indexed by position wherever it can be, in rings where only
 * the recent past matters. So taking back the rejected end of a step is setting a position, and
 * starting afresh is setting it to 0: no operation reads what lies at or past its own position. */
#pragma once
#include "device/kv_types.h"
#include "device/routing.h"

enum {
    MAX_WINDOW = 8,       /* tokens of one sequence in a decode step: a token and its drafts */
    MAX_STEP_TOKENS = 32, /* of all sequences in a decode step */
    MAX_MATMULS = 5,
    TOP_K = 64,
};

typedef enum {
    QUEUE_MAIN, /* kernels, and copies that are ordered with them */
    QUEUE_SIDE, /* copies that overlap the kernels */
    QUEUE_COUNT
} device_queue;

/* Where a row belongs. A sequence's rows are adjacent and in order: they form a span. */
typedef struct {
    int32_t seq_id, position;
    int32_t before, after; /* rows of its span on either side */
    int32_t committed;     /* the stored delta-net matrices are those before this position */
    int32_t span_start;    /* of place i: the first row of span i */
} token_place;

/* A prefill's tokens are final; a decode step's may be taken back. A token's bits may depend on
 * which of the two it is in, and on nothing else about its batch. */
typedef struct {
    const token_place *places;
    int n_tokens, spans;
    bool prefill;
} batch;

/* The input of a product. A GPU keeps the int8 form of expert_math.h beside the floats. */
typedef struct {
    float *x;
    int8_t *q;
    float *scale;
} activation;

/* Something that each slot has: slot s's part starts at base + s * step. */
typedef struct {
    uint8_t *base;
    size_t step;
} per_sequence;

/* Where a result y[token][d] goes. With n_hc = 0: to[token][d] = scale * y. Otherwise, for each
 * residual stream c: to[token][c][d] += scale * gain[token][c] * y, where a NULL gain is 1. */
typedef struct {
    float *to;
    const float *gain;
    int n_hc;
    float scale;
} destination;

/* to[r * to_step + i] = from[source * width + i], with source = index ? index[r] : r / repeat.
 * `from` and `index` may be in pinned RAM. */
typedef struct {
    float *to;
    const float *from;
    const int32_t *index;
    int rows, width, to_step, repeat;
} gather_op;

/* An RMS norm of each of `rows` runs of `width`; run r takes row r % period of the weights. */
typedef struct {
    activation out;
    const float *x, *weights;
    int rows, width, period;
    float eps;
} norm_op;

/* out = swiglu(gate, up), or just `gate` if up is NULL. */
typedef struct {
    activation out;
    const float *gate, *up;
    int rows, width;
} activate_op;

typedef struct {
    matrix weights;
    const float *bias;
    destination out;
} matmul_part;

/* Several matrices that read the same input. */
typedef struct {
    activation in;
    int n_tokens, count;
    bool prefill;
    matmul_part parts[MAX_MATMULS];
} matmul_op;

/* A hyper-connection read:
 *   n = the norm of each stream     low = silu(down n / C)     gain = 2 sigmoid(inject n / C)
 *   out = the mean over streams of sigmoid(up low) * n
 * In steps, it is norm, matmul, hc_activate, matmul and hc_blend. */
typedef struct {
    activation out, low;
    float *gain;
    const float *residual, *norm;
    const float *normed, *gates; /* between the steps: n, and up low */
    matrix down, inject, up;
    int n_tokens, hidden, n_hc;
    float eps;
    bool prefill;
} hc_op;

/* Adds the gated n-gram value and its dilated convolution to the residual. `key` is overwritten. */
typedef struct {
    batch batch;
    float *residual, *key;
    const float *value, *key_norm, *query_norm, *conv_norm, *taps;
    per_sequence history; /* float[NGRAM_RING(dilation)][n_hc * hidden] */
    int hidden, n_hc, dilation;
    float eps;
} ngram_op;

#define NGRAM_RING(dilation) ((CONV_TAPS - 1) * (dilation) + MAX_WINDOW)

enum { DELTA_RING = CONV_TAPS - 1 + MAX_WINDOW };

/* What one value head of a delta net carries. An update of S cannot be undone, so decoding leaves S
 * alone and logs its updates, S = decay S + key change^T; the next batch first applies those that
 * were accepted. That costs one read and one write of S a pass, the least possible. */
typedef struct {
    float s[DELTA_SIZE * DELTA_SIZE];         /* in an order that suits the device */
    float inputs[DELTA_RING][3 * DELTA_SIZE]; /* its q, k and v before the convolution */
    float keys[MAX_WINDOW][DELTA_SIZE], changes[MAX_WINDOW][DELTA_SIZE], decays[MAX_WINDOW];
} delta_head;

/* From the projections to the input of the output matrix. */
typedef struct {
    batch batch;
    delta_shape shape;
    activation out;
    const float *qkv, *gate, *beta, *alpha;
    const float *taps, *decay, *step_bias, *norm;
    per_sequence heads; /* delta_head[value_heads] */
    float eps;
} delta_op;

/* An array that each slot has, in pages of 2^shift items. In each page it starts at `offset`. */
typedef struct {
    uint8_t *const *pages; /* [slot][step] */
    size_t offset;
    int step, shift, item_bytes;
} paged;

enum { KV_LINE = 4, KV_WAYS = 8 };

typedef struct __attribute__((aligned(16))) {
    int32_t of_way[KV_WAYS]; /* the number of the line that it holds, less its own */
} kv_tags;

typedef struct {
    kv_tags tags;
    float heat[KV_WAYS];
} kv_set;

/* One layer's cells, of which each is one position: see kv_math.h and kv_lines.h. */
typedef struct {
    kv_type type;
    paged vram;
    bool offloaded; /* some sequence of the batch does; only then is the rest set */
    paged host;     /* in pinned RAM; a sequence that does not stream has NULL pages */
    int vram_cells;
    per_sequence sets;   /* kv_set[vram_cells / KV_LINE / KV_WAYS] */
    per_sequence wanted; /* a byte for each line, zero between operations */
} kv_store;

enum { INDEX_RING = MAX_INDEX_BLOCK + MAX_WINDOW };

/* From the projections to the input of the output matrix. q and index_q are overwritten. */
typedef struct {
    batch batch;
    attention_shape shape;
    activation out; /* if out.x is NULL, the rows are only recorded */
    float *q, *index_q;
    const float *k, *v, *index_k;
    const float *q_norm, *k_norm, *index_q_norm, *index_k_norm; /* the first two may be NULL */
    const float
        *rope_cos_sin; /* [row][its position, its block's first][cosines, sines][rope_span / 2] */
    kv_store kv;
    paged block_keys;       /* of f16[index_size]; a page has at least 8 */
    per_sequence open_keys; /* float[INDEX_RING][index_size]: raw keys of the latest positions */
    float eps;
} attend_op;

/* `experts` routes each token and starts its experts and the shared one, asking the CPU for some.
 * `join_experts` adds their sum to `out`. It waits for the CPU's share, but not for long: see
 * routing_state.overdue. */
typedef struct {
    int layer, n_tokens;
    bool prefill;
    activation in;
    const float *logits;
    const float *next_logits; /* by the next layer's router, if that layer's misses are predicted */
    const uint16_t *traced;   /* NULL, or [token][layer][used]: experts in place of the chosen */
    const float *shared_logit; /* NULL if the shared expert has no gate */
    matrix gate, up, down;     /* of the shared expert, if there is one */
    destination out;

    int tail_skip;    /* if not 0, a miss that no token ranks among this many is left out */
    uint32_t *demand; /* for each of the layer's experts, its uses ever */
    routing_state *state;
    expert_sources from; /* a device without VRAM reads the model's file instead */
    expert_sources next; /* likewise for the next layer, with next_logits */
    bool cpu_was_late;   /* for the join, if the host has waited in its place */
} experts_op;

typedef struct {
    const uint8_t *slot;
    int first_use, n_uses;
} slot_job;

/* The routed experts that another card has asked for, as cpu_experts_run computes them. Only the
 * slots are on the device. */
typedef struct {
    int layer, n_tokens, n_jobs;
    const slot_job *jobs;
    int slot_offsets[EXPERT_PARTS];
    const expert_use *uses;
    const float *x;
} jobs_op;

typedef struct {
    uint32_t index;
    const uint8_t *slot;
} slot_change;

/* slots[change.index] = change.slot. Changes are in pinned RAM, and name no index twice. */
typedef struct {
    const uint8_t **slots;
    const slot_change *changes;
    int count;
} scatter_op;

typedef struct {
    int32_t token;
    float logit;
} candidate;

/* Each row's min(TOP_K, vocabulary) largest logits, in any order. Of equal logits the lower
 * tokens win, and a NaN beats everything. `out` is in pinned RAM. */
typedef struct {
    candidate *out; /* [row][TOP_K] */
    const float *logits;
    int n_tokens, vocabulary;
} top_k_op;

/* ---- The vision tower's. Widths and steps are multiples of 8. */

enum { PANEL_ROWS = 64 };

/* `to` becomes `from`, with zeros in its further rows and columns. `from` is of a float type or
 * Q8_0. A vector becomes plain F32. A matrix becomes what the device's tower_matmul takes: F16 on a
 * GPU, and on the CPU F32 in an order of its own, which needs room for whole panels. */
typedef struct {
    matrix to, from;
} unpack_op;

/* out = weights * (x - its mean) / its deviation + bias, and then zeros up to out_step. */
typedef struct {
    float *out;
    const float *x, *weights, *bias;
    int rows, width, step, out_step;
    float eps;
} layer_norm_op;

/* In place: by the error function if `exact`, and otherwise by tanh. */
typedef struct {
    float *x;
    int rows, width;
    bool exact;
} gelu_op;

typedef struct {
    int patches, heads, head_size;
} patch_shape;

/* Every patch attends to all. A row of `qkv` has its queries, then its keys, then its values. */
typedef struct {
    patch_shape shape;
    float *out;
    const float *qkv;
    const float *turns; /* [patch][cosines, sines][head_size / 2], for queries and keys */
    int out_step, qkv_step;
    void *scratch; /* of the device's patch_attend_scratch */
} patch_attend_op;

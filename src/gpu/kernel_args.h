/* kernel_args.h - the kernels, and what the host and they must agree on. */
#pragma once
#include "base/common.h"
#include "device/ops.h"
#include "gpu/attention/args.h"

/* X(name). Those that end in a number hold that many rows' activations in registers. */
/* clang-format off */
#define KERNELS(X)                                                                               \
    X(gather) X(norm) X(activate) X(hc_activate) X(hc_blend) X(hc_down) X(hc_up1) X(hc_up4)          \
    X(gemv1) X(gemv4) X(gemm_q_mma) X(gemm_float_mma) X(ngram_gate) X(ngram_convolve)         \
    X(delta_prepare) X(delta_recur) X(delta_finish) X(remember) X(delta)                         \
    X(kv_append) X(score) X(score_mma) X(choose) X(fetch_kv) X(kv_copy_in)                          \
    X(attend) X(attend_mma) X(attend_mma_f16) X(combine) X(pick) X(plan)                     \
    X(gate_up1) X(gate_up2) X(gate_up4) X(down1) X(down2) X(down4) X(join)                       \
    X(slice_peaks) X(top_k) X(scatter) X(read_all) X(post) X(collect) X(gemm_q_wmma)       \
    X(hc_up_mma) X(hc_norm) X(hc_down_gemm) X(hc_down_finish) X(hc_up_gemm)
/* clang-format on */

#define KERNEL_ENUMERATOR(name) KERNEL_##name,
typedef enum { KERNELS(KERNEL_ENUMERATOR) KERNEL_COUNT } kernel_id;

enum { THREADS = 256, WIDE_THREADS = 512 };
enum { VEC8 = 8, LANE_GROUP = 16 }; /* see lib/vec8.h and reduce.h */
enum {
    MAX_LANE_GROUPS = WIDE_THREADS / LANE_GROUP,
    TABLE_FLOATS = LANE_GROUP * (MAX_LANE_GROUPS + 4)
};

/* ---- Codebooks: one array of words, with a part for each type that needs one.
 *
 * An IQ1 or IQ2 entry is eight nibbles, each the rank of a magnitude: those of weights 0, 4, 1, 5
 * and so on. An IQ3 entry is four bytes. */

typedef struct {
    const uint32_t *words;
    int count;
} codebook;

/* ---- Matmuls with few rows of activations */

/* A work-group has `tile_rows` rows in shared memory. `span` threads take the groups of a row, and
 * each matrix has `lanes` such sets of threads. */
typedef struct {
    matrix weights;
    codebook book;        /* empty, if it is that of the matrix before */
    int book_at, rows_at; /* the second is 0 for a float type, which stays where it is */
    int tile_rows, partials_at, groups, partial_pitch, span, lanes;
    int per_span; /* 2^16 / span, rounded up */
} smem_matrix;

/* Copies take whole lines, which cross PCIe best. The first line of shared memory counts them. */
enum { LINE = 128, SMEM_START = LINE };

/* An odd number of quads, so that threads that fold different rows use different banks. */
#define PARTIAL_PITCH(cols) ((DIV_UP((cols) / GROUP, 4) | 1) * 4)

/* Shared memory for a copy of `bytes` that may start anywhere, and be read a word too far. */
#define SMEM_COPY_BYTES(bytes) (ROUND_UP(bytes, LINE) + 2 * LINE)

enum { FLOAT_TILE_ROWS = 4 };

typedef struct {
    smem_matrix m;
    const float *bias;
    destination out;
    int first_group;
} dense_matmul;

typedef struct {
    activation in;
    int n_tokens, count;
    dense_matmul parts[MAX_MATMULS];
} gemv_args;

/* ---- Experts */

/* The routed rows first_use ... first_use + n_uses - 1 go through one expert. Job 0 is the shared
 * expert's, and a job without uses is none. */
typedef struct {
    const uint8_t *weights[EXPERT_PARTS];
    int32_t first_use, n_uses;
} gpu_job;

/* TILE_TOKENS of a job's uses, for the tiled matmul. */
typedef struct {
    int32_t job, first;
} job_piece;

/* A display driver resets a card whose kernel runs for two seconds. */
#define KERNEL_TIMEOUT_NS 500000000

typedef struct {
    routing_state *state;
    mailbox_head *head;
    uint64_t timeout_ns;
} mail_wait;

typedef struct {
    const uint32_t *from[MAIL_SUMS];
    checked_message messages[MAIL_SUMS];
    routing_state *state;
    mailbox_head *head;
} post_args;

typedef struct {
    checked_message reply;
    uint32_t *to;
    bool adds; /* in 64 bits; both sides must be aligned to that */
    mail_wait wait;
} collect_args;

typedef struct {
    const float *logits, *shared_logit, *x;
    int32_t *picks; /* [row][used], as is the next */
    float *routes;
    int layer, n_tokens, hidden, experts, used, max_jobs;
    bool picked; /* a kernel before has picked */
    bool has_shared, can_miss;
    const uint8_t *shared[EXPERT_PARTS];

    const uint8_t *const *slots; /* for each expert, its copy in VRAM or NULL */
    int slot_offsets[EXPERT_PARTS], expert_bytes;
    const uint8_t *host[EXPERT_PARTS]; /* where kernels can read the others */
    size_t host_steps[EXPERT_PARTS];
    const stored_expert *stored; /* or, if this is set, only those that it has ready */
    float pcie_share;            /* of the misses; the CPU gets the rest */
    int feedback;  /* whose lean corrects it: a layer's, PREFILL_FEEDBACK or NO_FEEDBACK */
    int tail_skip; /* if not 0, a miss that no row ranks among this many is left out */

    gpu_job *jobs;
    expert_use *uses; /* the shared expert's come first */
    job_piece *pieces;
    uint32_t *demand; /* for each expert, its uses ever */
    routing_state *state;
    mailbox mail; /* its x is NULL if another kernel sends that */
} route_args;

/* So many rows are routed at once. Shared memory holds ROUTER_PITCH keys for each. */
#define ROUTER_TOKENS(experts) ((experts) > MAX_EXPERTS / 2 ? 4 : 8)
#define ROUTER_PITCH(experts) ((experts) + MAX_EXPERTS_USED + 1)

typedef struct {
    const gpu_job *jobs;
    const expert_use *uses;
    smem_matrix parts[2][2]; /* gate and up, or down: the shared expert's, then the others' */
    int shared_uses, inputs_at;
    activation in;
    float *h; /* [use][h_step] */
    int h_step;
    int64_t *sums;
} experts_args;

typedef struct {
    destination out;
    int64_t *sums; /* left zeroed */
    int n_tokens, hidden;
    const int64_t *reply; /* or NULL, if it has been collected into `sums` */
    bool cpu_was_late;    /* as the host saw it, which has waited in this kernel's place */
    mail_wait wait;
} join_args;

/* ---- Matmuls with many rows of activations, on tile instructions */

enum {
    TILE_ROWS = 128,
    TILE_TOKENS = 128,
    TILE_GROUPS = 4, /* of one step */
    TILE_PITCH = TILE_GROUPS * GROUP + 16,
};

typedef struct {
    const uint8_t *weights; /* the first of the work-group's rows */
    codebook book;
    weight_type type;
    int row_bytes, groups, first_row, rows, first_token, tokens;
    int slab_groups, slab_bytes, slab_pitch, raw_at;
} tile_work;

/* Where a work-group's tokens come from, and where their results go. */
typedef struct __attribute__((aligned(16))) {
    uint32_t sources[TILE_TOKENS]; /* the first group */
    uint32_t targets[TILE_TOKENS]; /* the first row of results */
    float gains[TILE_TOKENS][MAX_HC];
} tile_tokens;

typedef struct __attribute__((aligned(16))) {
    uint8_t inputs[2][TILE_TOKENS][TILE_GROUPS * GROUP]; /* swizzled */
    uint8_t weights[TILE_ROWS][TILE_PITCH];
    float weight_scales[TILE_GROUPS][TILE_ROWS + 8];
    uint32_t weight_extras[TILE_GROUPS][TILE_ROWS + 8]; /* the min, or the two sub-scales */
    float input_scales[2][TILE_GROUPS][TILE_TOKENS + 8], input_sums[TILE_GROUPS][TILE_TOKENS + 8];
    tile_tokens tokens;
    tile_work work; /* here, it takes no registers */
} int8_tiles;       /* followed by the codebook and the rows' raw bytes */

enum { WMMA_GROUPS = THREADS / TILE_ROWS, WMMA_PITCH = WMMA_GROUPS * GROUP + 16 };

/* The same for gemm_q_wmma.c. */
typedef struct {
    uint8_t weights[TILE_ROWS][WMMA_PITCH], inputs[TILE_TOKENS][WMMA_PITCH];
    float weight_scales[WMMA_GROUPS][TILE_ROWS];
    uint32_t weight_extras[WMMA_GROUPS][TILE_ROWS];
    float input_scales[WMMA_GROUPS][TILE_TOKENS], input_sums[WMMA_GROUPS][TILE_TOKENS];
    tile_tokens tokens;
} wmma_tiles;

#define SLAB_PITCH(slab_bytes) ((DIV_UP((slab_bytes) + 18, 16) | 1) * 16)

typedef struct {
    matrix weights;
    codebook book;
    int groups, slab_groups, slab_bytes; /* a slab is what one copy brings of a row */
} gemm_matrix;

/* One dense matrix; or, if `jobs` is set, one part of every job's expert. */
typedef struct {
    gemm_matrix m[2]; /* for a dense matrix only [0]; for jobs as in experts_args */
    activation in;
    int n_tokens, in_step;
    const float *bias;
    destination out;
    int out_step;

    const gpu_job *jobs;
    const job_piece *pieces;
    const expert_use *uses;
    const routing_state *state;
    int part;
    int64_t *sums;
} gemm_args;

enum { FLOAT_STAGES = 3, FLOAT_STEP = 32, FLOAT_PITCH = FLOAT_STEP * 4 + 16 };

enum { HALVES_STAGES = 3 };

typedef union __attribute__((aligned(16))) {
    struct {
        uint8_t weights[TILE_ROWS][LINE], inputs[TILE_TOKENS][LINE]; /* swizzled */
    } stages[HALVES_STAGES];
    float results[TILE_TOKENS][TILE_ROWS + 4];
} halves_tiles;

/* ---- Fused hyper-connection reads */

enum { HC_ROWS = 10, HC_EXTRA = 8, HC_TOKENS = 4 };

/* Half a line more than whole lines, so that two neighbours use different banks. */
#define HALF_LINE_PITCH(bytes) (ROUND_UP(bytes, LINE) + LINE / 2)
#define HALVES_PITCH(count) HALF_LINE_PITCH(2 * (count))

typedef struct {
    hc_op op;
    float *partial; /* [row][stream][rank + HC_EXTRA]: down, MAX_HC of inject, and 1 / rms */
    int rows_at, tile_step; /* in shared memory, for `up`; the second is 0 if that does not fit */
    uint16_t *normed, *low; /* a prompt's, in F16 */
} hc_args;

/* ---- The rest */

typedef struct {
    batch batch;
    const float *values;
    per_sequence rings;
    int width, ring_size;
} remember_args;

enum { PREPARED_TOKENS = 8, DELTA_SHARES = 4 }; /* the second: work-groups for a head of a prompt */

typedef struct {
    delta_op op;
    float *qkv;   /* as the op's, but convolved, and q and k scaled */
    float *rates; /* [row][value head][decay, beta, 0, 0] */
} delta_args;

enum { SLICE = 64 };

typedef struct {
    top_k_op op;
    float *peaks; /* [row][slice] */
} top_k_args;

typedef struct {
    const uint8_t *memory;
    size_t bytes;
    uint32_t *sink;
} read_args;

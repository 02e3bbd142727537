/* args.h - what the host and the kernels of a matmul agree on. */
#pragma once
#include "gpu/lib/sizes.h"

/* ---- Codebooks: one array of words, with a part for each type that needs one.
 *
 * An IQ1 or IQ2 entry is eight nibbles, each the rank of a magnitude: those of weights 0, 4, 1, 5
 * and so on. An IQ3 entry is four bytes. */

typedef struct {
    const uint32_t *words;
    int count;
} codebook;

/* ---- GEMV: a matrix times a few tokens */

/* How a work-group takes its `group_rows` rows, of which shared memory holds a tile of `tile_rows`.
 * `span` threads share the groups of a row, and `rows_at_once` such sets of threads work on each
 * matrix. Names that end in _at are offsets in shared memory. */
typedef struct {
    matrix weights;
    codebook book; /* empty, if it is that of the matrix before */
    int book_at;
    int rows_at; /* 0 for a float type, which is read in place */
    int group_rows, tile_rows, partials_at, groups, partial_pitch, span, rows_at_once;
    int per_span; /* 2^16 / span, rounded up */
} smem_matrix;

/* The quads of the next tile that a thread holds in registers, if copies are not asynchronous. */
enum { HELD_QUADS = 6 };

/* The threads for which a processor has registers, in the kernels for so many tokens. */
#define GEMV_THREADS(async, tokens) (!(async) ? 512 : (tokens) > 2 ? 640 : 1024)

/* An odd number of quads, so that threads that accumulate different rows use different banks. */
#define PARTIAL_PITCH(cols) ((DIV_UP((cols) / QUANT_GROUP, 4) | 1) * 4)

enum { FLOAT_TILE_ROWS = 4 };

/* For gemv_mma.h. A sub-group takes a slice of the columns, and a work-group a few tiles of rows.
 */
enum {
    SLICE_STEPS = 5,
    SLICE_COLS = SLICE_STEPS * QUANT_GROUP,
    MOST_SLICES = 16,
    SLICE_TILE_ROWS = 8,
    SLICE_TILES = 4,
    SLICE_ROWS = SLICE_TILES * SLICE_TILE_ROWS,
    SLICE_TOKENS = 4,
    SLICE_PITCH = 2 * SLICE_COLS, /* half a line more than whole lines */
    SLICE_SMEM = 2 * SLICE_TILE_ROWS * SLICE_PITCH,
};

/* For gemv_vec8.h, which takes as many rows and tokens. The last table is the kernel's own. */
enum { STREAM_TABLES = SLICE_ROWS / FLOAT_TILE_ROWS + 1 };

/* With either, a thread ends with a row of a token, or none if that is SLICE_TOKENS or more. */
#define result_token() (thread_id() / SLICE_ROWS)
#define result_row() (thread_id() % SLICE_ROWS)

typedef struct {
    smem_matrix m;
    const float *bias;
    destination out;
    int first_group; /* the first work-group that takes its rows */
} dense_matmul;

typedef struct {
    activation in;
    int n_tokens, count;
    dense_matmul parts[MAX_MATMULS];
} gemv_args;

/* ---- GEMM: a matrix times many tokens */

enum {
    TILE_ROWS = 128,
    TILE_TOKENS = 128,
    TILE_GROUPS = 4, /* of one step */
    TILE_PITCH = TILE_GROUPS * QUANT_GROUP + 16,
};

/* The uses first_use ... first_use + n_uses - 1 go through one expert. Job 0 is the shared
 * expert's, and a job without uses is none. */
typedef struct {
    const uint8_t *weights[EXPERT_PARTS];
    int32_t first_use, n_uses;
    uint8_t *landing; /* a slot in which a GEMV leaves the weights, or NULL */
} gpu_job;

/* TILE_TOKENS of a job's uses, for a GEMM. */
typedef struct {
    const uint8_t *weights[EXPERT_PARTS];
    int32_t first_use, uses_left; /* from there on, in the job */
} job_piece;

/* A work-group's share of a GEMM. */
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
} token_map;

enum { OWN_ROWS = 16 }; /* of a sub-group of gemm_q_mma */

/* A step of those rows, unpacked. */
typedef struct __attribute__((aligned(16))) {
    uint8_t bytes[OWN_ROWS][TILE_PITCH];
    float scales[TILE_GROUPS][OWN_ROWS];
    uint32_t extras[TILE_GROUPS][OWN_ROWS]; /* the min, or the two sub-scales */
} own_weights;

typedef struct __attribute__((aligned(16))) {
    uint8_t bytes[TILE_TOKENS][TILE_PITCH];
    float scales[TILE_TOKENS][TILE_GROUPS], sums[TILE_TOKENS][TILE_GROUPS];
} step_inputs;

typedef struct __attribute__((aligned(16))) {
    step_inputs inputs[2];
    own_weights weights[TILE_ROWS / OWN_ROWS];
    token_map tokens;
} int8_tiles; /* followed by the codebook and the rows' raw bytes */

enum { SQUARE_GROUPS = THREADS / TILE_ROWS, SQUARE_PITCH = SQUARE_GROUPS * QUANT_GROUP + 16 };

/* The same for gemm_q_squares.c. */
typedef struct __attribute__((aligned(16))) {
    uint8_t weights[TILE_ROWS][SQUARE_PITCH], inputs[TILE_TOKENS][SQUARE_PITCH];
    float weight_scales[SQUARE_GROUPS][TILE_ROWS + 16];
    uint32_t weight_extras[SQUARE_GROUPS][TILE_ROWS + 16];
    float input_scales[SQUARE_GROUPS][TILE_TOKENS + 16],
        input_sums[SQUARE_GROUPS][TILE_TOKENS + 16];
    token_map tokens;
    tile_work work;
} square_tiles;

#define SLAB_PITCH(slab_bytes) ((DIV_UP((slab_bytes) + 18, 16) | 1) * 16)

typedef struct {
    matrix weights;
    codebook book;
    int groups, slab_groups, slab_bytes; /* a slab is what one copy brings of a row */
} gemm_matrix;

enum { SHARED_EXPERT, ROUTED_EXPERT, EXPERT_KINDS };

/* One dense matrix; or, if `pieces` is set, one part of every job's expert. */
typedef struct {
    gemm_matrix m[EXPERT_KINDS]; /* a dense matrix is the first */
    activation in;
    int n_tokens, in_step;
    const float *bias;
    destination out;
    int out_step;

    const job_piece *pieces;
    const expert_use *uses;
    const routing_state *state;
    int part;
    int64_t *sums;
} gemm_args;

enum { FLOAT_STAGES = 3, FLOAT_STEP = 32, FLOAT_PITCH = FLOAT_STEP * 4 + 16 };

/* One stage of gemm_float_mma. Rows of 16-bit weights need no padding to spread over the banks. */
#define FLOAT_WEIGHT_PITCH(type) ((type) == TYPE_F32 ? FLOAT_PITCH : FLOAT_STEP * 2)
#define FLOAT_STAGE_BYTES(type) (TILE_TOKENS * FLOAT_PITCH + TILE_ROWS * FLOAT_WEIGHT_PITCH(type))

enum { FLOAT_ROWS = 64 };

/* The step of gemm_float. */
typedef struct {
    float weights[FLOAT_STEP][FLOAT_ROWS], inputs[FLOAT_STEP][TILE_TOKENS];
} float_tiles;

enum { RESULTS_PITCH = TILE_ROWS + 4 }; /* of halves.h */

/* The shared memory of halves_squares.h: 36 KiB. */
typedef union __attribute__((aligned(16))) {
    struct {
        uint8_t weights[TILE_ROWS][LINE + 16], inputs[TILE_TOKENS][LINE + 16];
    } step;
    float results[TILE_TOKENS / 2][RESULTS_PITCH];
} halves_squares;

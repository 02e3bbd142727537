/* kernel_args.h - the kernels, and what the host and they must agree on. */
#pragma once
#include "base/common.h"
#include "device/ops.h"
#include "experts/stored.h"
#include "gpu/attend_args.h"

/* X(name). Those that end in a number hold that many rows' activations in registers. */
/* clang-format off */
#define KERNELS(X)                                                                               \
    X(gather) X(norm) X(activate) X(squeeze) X(blend) X(mix_down) X(mix_up1) X(mix_up4)          \
    X(project1) X(project4) X(tiled_int8) X(tiled_float) X(ngram_gate) X(ngram_convolve)         \
    X(delta_prepare) X(delta_recur) X(delta_finish) X(remember) X(delta)                         \
    X(record) X(score) X(score_tiled) X(choose) X(fetch_kv) X(stage_kv)                          \
    X(attend) X(attend_tiled) X(attend_tiled_f16) X(combine) X(pick) X(plan)                     \
    X(gate_up1) X(gate_up2) X(gate_up4) X(down1) X(down2) X(down4) X(join)                       \
    X(slice_peaks) X(shortlist) X(scatter) X(read_all) X(post) X(collect) X(tiled_squares)       \
    X(mix_up_tiled) X(mix_norm) X(mix_shares) X(mix_low) X(mix_blend)
/* clang-format on */

#define KERNEL_ENUMERATOR(name) KERNEL_##name,
typedef enum { KERNELS(KERNEL_ENUMERATOR) KERNEL_COUNT } kernel_id;

enum { THREADS = 256, WIDE_THREADS = 512 };
enum { STRIP = 8, TEAM = 16 }; /* see kernels/strips.h and teams.h */
enum { MAX_TEAMS = WIDE_THREADS / TEAM, TABLE_FLOATS = TEAM * (MAX_TEAMS + 4) };

/* ---- Codebooks: one array of words, with a part for each type that needs one.
 *
 * An IQ1 or IQ2 entry is eight nibbles, each the rank of a magnitude: those of weights 0, 4, 1, 5
 * and so on. An IQ3 entry is four bytes. */

typedef struct {
    const uint32_t *words;
    int count;
} codebook;

/* ---- Products with few rows of activations */

/* A work-group has `tile_rows` rows in local memory. `span` threads take the groups of a row, and
 * each matrix has `lanes` such sets of threads. */
typedef struct {
    matrix weights;
    codebook book;        /* empty, if it is that of the matrix before */
    int book_at, rows_at; /* the second is 0 for a float type, which stays where it is */
    int tile_rows, terms_at, groups, term_pitch, span, lanes;
    int per_span; /* 2^16 / span, rounded up */
} staged_matrix;

/* Copies take whole lines, which cross PCIe best. The first line of local memory counts them. */
enum { LINE = 128, STAGE_START = LINE };

/* An odd number of quads, so that threads that fold different rows use different banks. */
#define TERM_PITCH(cols) ((DIV_UP((cols) / GROUP, 4) | 1) * 4)

/* Local memory for a copy of `bytes` that may start anywhere, and be read a word too far. */
#define STAGED_BYTES(bytes) (ROUND_UP(bytes, LINE) + 2 * LINE)

enum { FLOAT_TILE_ROWS = 4 };

typedef struct {
    staged_matrix m;
    const float *bias;
    destination out;
    int first_group;
} dense_product;

typedef struct {
    activation in;
    int rows, count;
    dense_product parts[MAX_PRODUCTS];
} project_args;

/* ---- Experts */

/* The routed rows first_use ... first_use + n_uses - 1 go through one expert. Job 0 is the shared
 * expert's, and a job without uses is none. */
typedef struct {
    const uint8_t *weights[EXPERT_PARTS];
    int32_t first_use, n_uses;
} gpu_job;

/* TILE_TOKENS of a job's uses, for the tiled product. */
typedef struct {
    int32_t job, first;
} job_piece;

typedef struct {
    int32_t layer, rows, n_jobs;
    struct {
        int32_t expert, first_use, n_uses;
    } jobs[MAX_EXPERTS];
} question;

/* See parcel.h. */
typedef struct {
    uint32_t *shared, *seals; /* both in shared memory */
    int words;
} parcel;

typedef enum { MAIL_SOUND, MAIL_UNANSWERED, MAIL_TORN } mail_fault;

/* Reads of one line over PCIe take turns, at a microsecond each. So work-groups that wait for the
 * answer watch different flags. */
enum { ANSWER_FLAGS = 32 };

/* Where the GPU asks the CPU for the experts that it lacks, in shared memory. The GPU fills it and
 * then stores a new number in `asked`, with release order; the CPU answers with the same number. */
typedef struct {
    uint32_t asked, gap[31];
    struct {
        uint32_t number, gap[31];
    } answered[ANSWER_FLAGS];
    mail_fault fault; /* why the GPU has given up waiting */
    question question;
} mailbox_head;

typedef enum { MAIL_QUESTION, MAIL_USES, MAIL_X, MAIL_SUMS, MAIL_PARTS } mail_part;

typedef struct {
    mailbox_head *head;
    expert_use *uses;
    float *x;                    /* [row][hidden] */
    int64_t *sums;               /* the answer, likewise */
    uint32_t *seals[MAIL_PARTS]; /* if the handshake is checked */
} mailbox;

enum { NO_RACE = -1, PROMPT_RACE = MAX_LAYERS };

/* In device memory. */
typedef struct {
    uint32_t asked;  /* the latest question's number */
    int32_t waiting; /* whether this layer asked one */
    int32_t overdue; /* a wait has failed: later layers leave out their misses, and ask nothing */
    int32_t n_pieces, posted;
    uint64_t hit, copied, on_cpu, skipped, bytes_hit, bytes_missed;
    uint64_t missed_at, miss_ns; /* the clock at this layer's plan, if it has a miss; else 0 */
    float leans[PROMPT_RACE + 1], *racing; /* see kernels/balance.h */
} routing_state;

/* A display driver resets a card whose kernel runs for two seconds. */
#define KERNEL_PATIENCE_NS 500000000

typedef struct {
    routing_state *state;
    mailbox_head *head;
    uint64_t patience_ns;
} mail_wait;

typedef struct {
    const uint32_t *from[MAIL_SUMS];
    parcel parcels[MAIL_SUMS];
    routing_state *state;
    mailbox_head *head;
} post_args;

typedef struct {
    parcel answer;
    uint32_t *to;
    bool adds; /* in 64 bits; both sides must be aligned to that */
    mail_wait wait;
} collect_args;

typedef struct {
    const float *logits, *shared_logit, *x;
    int32_t *picks; /* [row][used], as is the next */
    float *routes;
    int layer, rows, hidden, experts, used, max_jobs;
    bool picked; /* a kernel before has picked */
    bool has_shared, can_miss;
    const uint8_t *shared[EXPERT_PARTS];

    const uint8_t *const *slots; /* for each expert, its copy in VRAM or NULL */
    int slot_offsets[EXPERT_PARTS], expert_bytes;
    const uint8_t *far[EXPERT_PARTS]; /* where kernels can read the others */
    size_t far_steps[EXPERT_PARTS];
    const stored_expert *stored; /* or, if this is set, only those that it has ready */
    float far_share;             /* of the misses; the CPU gets the rest */
    int race;                    /* whose lean corrects it: a layer's, PROMPT_RACE or NO_RACE */
    int tail_skip; /* if not 0, a miss that no row ranks among this many is left out */

    gpu_job *jobs;
    expert_use *uses; /* the shared expert's come first */
    job_piece *pieces;
    uint32_t *demand; /* for each expert, its uses ever */
    routing_state *state;
    mailbox mail; /* its x is NULL if another kernel sends that */
} route_args;

/* So many rows are routed at once. Local memory holds PICK_PITCH keys for each. */
#define PICK_ROWS(experts) ((experts) > MAX_EXPERTS / 2 ? 4 : 8)
#define PICK_PITCH(experts) ((experts) + MAX_EXPERTS_USED + 1)

typedef struct {
    const gpu_job *jobs;
    const expert_use *uses;
    staged_matrix parts[2][2]; /* gate and up, or down: the shared expert's, then the others' */
    int shared_uses, inputs_at;
    activation in;
    float *h; /* [use][h_step] */
    int h_step;
    int64_t *sums;
} experts_args;

typedef struct {
    destination out;
    int64_t *sums; /* left zeroed */
    int rows, hidden;
    const int64_t *answer; /* or NULL, if it has been collected into `sums` */
    bool cpu_was_late;     /* as the host saw it, which has waited in this kernel's place */
    mail_wait wait;
} join_args;

/* ---- Products with many rows of activations, on tile instructions */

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
    float gains[TILE_TOKENS][MAX_STREAMS];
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

enum { SQUARE_GROUPS = THREADS / TILE_ROWS, SQUARE_PITCH = SQUARE_GROUPS * GROUP + 16 };

/* The same for tiled_squares.c. */
typedef struct {
    uint8_t weights[TILE_ROWS][SQUARE_PITCH], inputs[TILE_TOKENS][SQUARE_PITCH];
    float weight_scales[SQUARE_GROUPS][TILE_ROWS];
    uint32_t weight_extras[SQUARE_GROUPS][TILE_ROWS];
    float input_scales[SQUARE_GROUPS][TILE_TOKENS], input_sums[SQUARE_GROUPS][TILE_TOKENS];
    tile_tokens tokens;
} square_tiles;

#define SLAB_PITCH(slab_bytes) ((DIV_UP((slab_bytes) + 18, 16) | 1) * 16)

typedef struct {
    matrix weights;
    codebook book;
    int groups, slab_groups, slab_bytes; /* a slab is what one copy brings of a row */
} tiled_matrix;

/* One dense matrix; or, if `jobs` is set, one part of every job's expert. */
typedef struct {
    tiled_matrix m[2]; /* for a dense matrix only [0]; for jobs as in experts_args */
    activation in;
    int rows, in_step;
    const float *bias;
    destination out;
    int out_step;

    const gpu_job *jobs;
    const job_piece *pieces;
    const expert_use *uses;
    const routing_state *state;
    int part;
    int64_t *sums;
} tiled_args;

enum { FLOAT_STAGES = 3, FLOAT_STEP = 32, FLOAT_PITCH = FLOAT_STEP * 4 + 16 };

enum { HALVES_STAGES = 3 };

typedef union __attribute__((aligned(16))) {
    struct {
        uint8_t weights[TILE_ROWS][LINE], inputs[TILE_TOKENS][LINE]; /* swizzled */
    } stages[HALVES_STAGES];
    float results[TILE_TOKENS][TILE_ROWS + 4];
} halves_tiles;

/* ---- Fused hyper-connection reads */

enum { MIX_ROWS = 10, MIX_EXTRA = 8, MIX_TOKENS = 4 };

/* Half a line more than whole lines, so that two neighbours use different banks. */
#define HALF_LINE_PITCH(bytes) (ROUND_UP(bytes, LINE) + LINE / 2)
#define HALVES_PITCH(count) HALF_LINE_PITCH(2 * (count))

typedef struct {
    mix_op op;
    float *partial; /* [row][stream][rank + MIX_EXTRA]: down, MAX_STREAMS of inject, and 1 / rms */
    int rows_at, tile_step; /* in local memory, for `up`; the second is 0 if that does not fit */
    uint16_t *normed, *low; /* a prompt's, in F16 */
} mix_args;

/* ---- The rest */

typedef struct {
    batch rows;
    const float *values;
    per_slot rings;
    int width, ring_size;
} remember_args;

enum { PREPARED_ROWS = 8, DELTA_SHARES = 4 }; /* the second: work-groups for a head of a prompt */

typedef struct {
    delta_op op;
    float *qkv;   /* as the op's, but convolved, and q and k scaled */
    float *rates; /* [row][value head][decay, beta, 0, 0] */
} delta_args;

enum { SLICE = 64 };

typedef struct {
    shortlist_op op;
    float *peaks; /* [row][slice] */
} shortlist_args;

typedef struct {
    uint32_t index;
    const uint8_t *slot;
} slot_change;

typedef struct {
    const uint8_t **slots;
    const slot_change *changes;
    int count;
} scatter_args;

typedef struct {
    const uint8_t *memory;
    size_t bytes;
    uint32_t *sink;
} read_args;

/* internal.h - what the files of the GPU device share. */
#pragma once
#include "gpu/gpu.h"
#include "gpu/runtime.h"

/* The kernels' own working memory for one batch. */
typedef struct {
    float *hc_partial;
    uint16_t *hc_normed, *hc_down_finish;
    float *scores, *attend_partial, *attend_softmax;
    int max_blocks; /* in a row of scores */
    int32_t *chosen;
    float *peaks;
    uint8_t *kv_copy; /* for a copy of one layer's cells, or NULL */
    float *delta_qkv, *delta_rates;

    int32_t *picks;
    float *routes;
    gpu_job *jobs;
    expert_use *uses;
    job_piece *pieces;
    activation h; /* [use][h_step] */
    float *up;
    mailbox draft; /* of a request, if the handshake is checked */
    int64_t *sums; /* zero between layers */
} gpu_scratch;

/* What a run launched, for the counters and the profile. */
typedef struct {
    const char *scope;
    kernel_id kernel;
    size_t bytes;
} traced_launch;

typedef struct {
    uint32_t key;
    gpu_graph *graph;
    uint64_t last_use; /* by the count of replays */
    int launches;
    traced_launch *trace; /* when profiling */
} recorded_run;

enum { MAX_TRACED = 1 << 14 };

typedef struct {
    device base;
    const gpu_runtime *runtime;
    gpu *card;
    gpu_facts facts;
    size_t reserve; /* the VRAM that is to stay free for other programs */
    const model *model;
    device_limits limits;
    arena memory;

    codebook books[TYPE_COUNT];
    gpu_scratch decode, prefill;
    int64_t *kv_fetched;
    uint64_t launches;

    recorded_run *graphs, direct, *current;
    int n_graphs;
    uint64_t replays;
    const char *scope;
    size_t scope_bytes; /* that the next launch reads */
    uint64_t *stamps, *stamps_copy;
} gpu_device;

/* graph.c */
typedef struct {
    int x, y, z; /* 0 counts as 1 */
} grid;

/* Whole sub-groups for `count` threads, within the limit. */
static inline int whole_sub_groups(const gpu_device *g, int count, int limit)
{
    return MIN(ROUND_UP(count, g->facts.lanes), limit);
}

void gpu_launch_kernel(gpu_device *g, kernel_id kernel, grid groups, int threads, int smem_bytes,
                       const void *args);
bool gpu_runs_prepare(gpu_device *g, error *err);
void gpu_drop_graphs(device *d);
void gpu_run(device *d, uint32_t key, device_work *work, void *context);
bool gpu_finish(device *d, error *err);
void gpu_profile_scope(device *d, const char *name);

/* scratch.c */
enum { ATTEND_TOKENS = 512 }; /* a prompt's tokens attend this many at a time */

gpu_scratch gpu_lay_out_scratch(const gpu_device *g, bump *c, batch_size size, bool prompt);
int gpu_h_step(const gpu_device *g);

static inline const gpu_scratch *scratch_for(const gpu_device *g, bool prompt)
{
    return prompt ? &g->prefill : &g->decode;
}

/* codebooks.c */
bool gpu_load_codebooks(gpu_device *g, error *err);

/* launch.c */
bool gpu_has_gemm(const gpu_device *g); /* for block types */
void gpu_matmul(device *d, const matmul_op *op);

/* launch.c */
bool gpu_hc_mix(device *d, const hc_op *op);

/* ops.c */
void gpu_gather(device *d, const gather_op *op);
void gpu_norm(device *d, const norm_op *op);
void gpu_activate(device *d, const activate_op *op);
void gpu_hc_activate(device *d, const hc_op *op);
void gpu_hc_blend(device *d, const hc_op *op);
void gpu_ngram(device *d, const ngram_op *op);
void gpu_delta(device *d, const delta_op *op);
void gpu_top_k(device *d, const top_k_op *op);

/* attention.c */
int gpu_attend_splits(const gpu_device *g, bool prompt);
void gpu_attend(device *d, const attend_op *op);

/* launch.c */
void gpu_experts(device *d, const experts_op *op);
void gpu_join_experts(device *d, const experts_op *op);
void gpu_scatter(device *d, const scatter_op *op);

/* measure.c */
double gpu_read_rate(device *d, const uint8_t *memory, size_t bytes);

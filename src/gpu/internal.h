/* internal.h - what the files of the GPU device share. */
#pragma once
#include "base/machine.h"
#include "gpu/attention/launch.h"
#include "gpu/deltanet/launch.h"
#include "gpu/gpu.h"
#include "gpu/hyper/launch.h"
#include "gpu/misc/launch.h"
#include "gpu/moe/launch.h"
#include "gpu/runtime.h"
#include "gpu/variants.h"
#include "gpu/vision/launch.h"

/* The kernels' own working memory for one batch. */
typedef struct {
    attention_scratch attention;
    delta_scratch delta;
    hc_scratch hc;
    moe_scratch moe;
    int64_t *sums;       /* of the experts */
    float *peaks;        /* of top-k */
    int64_t *kv_fetched; /* a count of lines, which decode's scratch keeps for both */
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
    uint64_t last_use;      /* by the count of replays */
    int launches, branched; /* the second are not among the first, and are not traced */
    traced_launch *trace;   /* when profiling */
} recorded_run;

enum { MAX_TRACED = 1 << 14 };

typedef struct {
    device base;
    const gpu_runtime *runtime;
    gpu *card;
    gpu_facts facts;
    size_t reserve;         /* the VRAM that is to stay free for other programs */
    card_allowance allowed; /* when the card was opened */
    size_t pinned;          /* all the RAM that it may use in place */
    const model *model;
    device_limits limits;
    arena memory;

    codebook books[TYPE_COUNT];
    gpu_scratch decode, prefill;
    jobs_scratch jobs; /* an expert card has this instead */

    uint64_t launches;
    uint64_t variants_launched; /* a bit for each row of the table */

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

/* Only while a graph is recorded: see gpu_launch. */
void gpu_launch_on_branch(gpu_device *g, kernel_id kernel, int groups, int threads,
                          const void *args);

/* `more_smem_bytes` comes on top of the variant's own. */
void gpu_launch_variant(gpu_device *g, const gpu_variant *v, grid groups, int threads,
                        int more_smem_bytes, const void *args);

bool gpu_runs_prepare(gpu_device *g, error *err);
void gpu_drop_graphs(device *d);
void gpu_run(device *d, uint32_t key, device_work *work, void *context);
bool gpu_finish(device *d, error *err);
void gpu_profile_scope(device *d, const char *name);

/* scratch.c */
gpu_scratch gpu_lay_out_scratch(const scratch_request *r, bump *c);

static inline const gpu_scratch *scratch_for(const gpu_device *g, bool prefill)
{
    return prefill ? &g->prefill : &g->decode;
}

/* codebooks.c */
bool gpu_load_codebooks(gpu_device *g, error *err);

/* measure.c */
double gpu_read_rate(device *d, const uint8_t *memory, size_t bytes);

/* internal.h - what the files of the GPU device share. */
#pragma once
#include "base/bump.h"
#include "experts/store.h"
#include "gpu/gpu.h"
#include "gpu/miss_server.h"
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
    mailbox draft;    /* of a request, if the handshake is checked */
    int64_t *sums;    /* zero between layers */
    uint8_t *staging; /* one layer's experts as the file has them, or NULL */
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

typedef struct {
    const uint8_t *pages, *on_device; /* the second is NULL unless they are pinned */
    size_t bytes;
} host_range;

/* The experts outside VRAM: where the model has them, or in the slots of a store. */
typedef struct {
    host_range ranges[3 * MAX_LAYERS]; /* the pinned ones come first */
    int n_ranges, n_pinned;

    expert_store *store;
    stored_expert *table; /* shared */
    expert_pack pack;
    char pack_path[PATH_BYTES];
} host_experts;

typedef struct {
    uint8_t *to;
    const uint8_t *from;
    size_t bytes, ring_at;
} upload_piece;

/* Copies from RAM that is not pinned, and the pinned ring that they go through. */
typedef struct {
    uint8_t *ring;
    size_t ring_bytes, ring_used;
    upload_piece *backlog;
    int first, end;
} upload_queue;

/* The slots in VRAM, and the experts on their way to them. */
typedef struct {
    expert_cache cache;
    expert_policy policy;
    uint8_t *block; /* the slots lie from its start; the KV cache, and a loan before that, end it */
    size_t block_bytes, kv_bytes;
    size_t kept_loan; /* what stays free of experts between prompts */
    int opened;       /* the slots from here on have yet to be filled for the first time */
    bool can_miss, share_is_measured;
    bool stages; /* long prompts copy their misses ahead, a layer at a time */

    const uint8_t **table; /* on the device: each expert's slot, or NULL */
    slot_change *changes;  /* shared: what the table has yet to learn */
    int n_changes;
    expert_move *planned, *arriving;
    int n_planned, n_arriving;
    expert_weights *sources; /* of the planned, once their slots are empty */
    int *absent;             /* planned experts that are on the disk */
    bool moving; /* this window found the copies done, so it may choose or start others */
    bool lent;
    uint32_t *demand, *demand_copy;

    int staged_layer, staged_experts[MAX_EXPERTS]; /* the second is what the store was asked for */
} residency;

typedef struct {
    uint8_t *on_device; /* NULL unless it is taken */
    bool of_driver;
} host_page;

enum { MAX_TRACED = 1 << 14, MAX_BLOCKS_HELD = 32 };

typedef struct {
    device base;
    const gpu_runtime *runtime;
    gpu *card;
    gpu_facts facts;
    size_t reserve; /* the VRAM that is to stay free for other programs */
    pool *workers;
    const model *model;
    device_limits limits;
    arena memory;
    struct {
        void *memory;
        bool shared;
    } held[MAX_BLOCKS_HELD];
    int n_held;

    codebook books[TYPE_COUNT];
    gpu_scratch decode, prefill;
    routing_state *routing;
    mailbox mail;
    miss_server *misses;
    residency experts;
    host_experts host;
    upload_queue uploads;
    struct {
        uint8_t *range;
        host_page *pages;
    } host_kv;
    int64_t *kv_fetched;
    device_rates rates;
    device_counters counters;

    recorded_run *graphs, direct, *current;
    int n_graphs;
    uint64_t replays;
    const char *scope;
    size_t scope_bytes; /* that the next launch reads */
    uint64_t *stamps, *stamps_copy;
} gpu_device;

/* device.c */
void *gpu_alloc(device *d, memory_kind kind, size_t bytes, const char *what, error *err);
size_t gpu_spare_vram(const gpu_device *g);            /* by the driver's count, less the reserve */
void gpu_touch_pages(gpu_device *g, host_range range); /* on all workers, before pinning them */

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
void gpu_drop_graphs(gpu_device *g);
void gpu_run(device *d, uint32_t key, device_work *work, void *context);
bool gpu_finish(device *d, error *err);
void gpu_profile_scope(device *d, const char *name);

static inline bool gpu_is_in_graph(const gpu_device *g)
{
    return g->current && g->current != &g->direct;
}

/* scratch.c */
enum {
    ATTEND_TOKENS = 512,    /* a prompt's rows attend this many at a time */
    PREFETCH_TOKENS = 2048, /* from here on, a prompt uses nearly every expert */
};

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

/* load_experts.c */
bool gpu_load_experts(device *d, expert_policy policy, size_t most_lent, progress_report *progress,
                      error *err);

/* residency.c */
void residency_fill(gpu_device *g, progress_report *progress); /* as the cache has dealt them */
size_t gpu_loan_bytes(const gpu_device *g, batch_size size, size_t engine_bytes);
void *gpu_lend(device *d, batch_size size, size_t bytes);
bool gpu_fill(device *d);
void gpu_size_kv(device *d, size_t bytes);
void residency_before_window(gpu_device *g);
void residency_during_window(gpu_device *g);
void gpu_expert_map(device *d, uint8_t *places);
const uint32_t *gpu_demand(device *d);
bool gpu_save_profile(device *d, const char *path, error *err);

/* host_experts.c */
bool host_experts_pin(gpu_device *g, progress_report *progress); /* all of them, in place */
bool host_experts_open_store(gpu_device *g, progress_report *progress, error *err);
void host_experts_release(gpu_device *g);
const uint8_t *host_experts_address(const gpu_device *g, const uint8_t *weights); /* or NULL */
bool host_experts_are_pinned(const gpu_device *g, const expert_set *set);         /* in place */

/* Unpins the coldest range, for the sake of another pin. False if none can be spared. */
bool host_experts_spare_pin(gpu_device *g);

/* uploads.c */
void uploads_prepare(gpu_device *g); /* without it, the driver copies unpinned RAM by itself */

/* Starts a copy on the side queue, or leaves it in the backlog, which borrows `from`. */
void upload(gpu_device *g, uint8_t *to, const uint8_t *from, size_t bytes);
void uploads_start(gpu_device *g, size_t most_bytes); /* of the backlog */
void uploads_finish(gpu_device *g);                   /* starts all, and waits for the side queue */

/* far_pages.c */
bool host_pages_prepare(gpu_device *g, error *err);
void host_pages_free(gpu_device *g);
uint8_t *gpu_take_host_page(device *d, int index, error *err);
void gpu_drop_host_page(device *d, int index);

/* staging.c */
size_t staging_bytes(const model *m);
uint8_t *staging_part(const gpu_device *g, int layer, int part); /* of the layer's first expert */
void staging_start(gpu_device *g, int layer);
void staging_finish(gpu_device *g, int layer); /* later kernels find the layer there */

/* measure.c */
void gpu_measure_misses(gpu_device *g);
device_rates gpu_measure(device *d);

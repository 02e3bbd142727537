/* device.h - what the engine needs of a CPU or a GPU: memory, and the operations of ops.h.
 *
 * Operations run in order, perhaps later. A fault is kept, and reported by the next `finish`. One
 * thread at a time may use a device. */
#pragma once
#include "base/disk.h"
#include "device/ops.h"
#include "model/model.h"

typedef struct device device;

typedef enum {
    MEMORY_DEVICE,
    MEMORY_PINNED, /* RAM that the host and the device can both use in place */
} memory_kind;

/* Kernels may fetch whole aligned pieces around the end of a matrix, so leave this much behind it.
 */
enum { OVERREAD = 256 };

/* The largest work that the engine will ask for. */
typedef struct {
    int tokens, decode_tokens, context;
    size_t kv_bytes;            /* the most that size_kv is given */
    int vram_cells, cell_bytes; /* see kv_store */
    int graphs, graph_layers; /* the keys that `run` may get, and the layers in all their passes */
    int host_pages;
    size_t page_bytes;
} device_limits;

/* A prompt batch, whose last row is the depth-th of its sequence. */
typedef struct {
    int tokens, depth;
} batch_size;

/* The device's own working memory: for good, and on top of a loan for the largest batch. */
typedef struct {
    size_t kept, lent;
} device_needs;

/* Past the first three, zero asks for the default. */
typedef struct {
    int slots;       /* the most experts in VRAM; -1 for as many as fit */
    int swaps;       /* the most that move between two windows */
    float pcie_frac; /* the share of misses that cross PCIe; NaN for the measured best */

    bool stored; /* the others are not read where the file is mapped, but as in experts/store.h */
    size_t ram_bytes; /* the most that the store may hold */
    size_t
        unlent_bytes; /* of the slots that neither prompts nor KV borrow; the store skips those */
    bool no_read_ahead;
    const char *pack;               /* its path, or "none"; by default beside the model */
    progress_report *pack_progress; /* of comparing it with the model; may be NULL */

    bool fills_later; /* if experts can miss, loading leaves the cache empty: see `fill` */
    bool never_lent;  /* prompts have buffers of their own */
    int tail_skip;    /* a window drops a miss that no row ranks among this many; changes answers */
    const char *profile;    /* the path of the scores to start from */
    const char *profile_to; /* and where a scheduler saves them now and then, or NULL */
    double timeout;         /* seconds for which a pass waits for the CPU, and that for the disk */
} expert_policy;

/* Experts that were read from the disk. */
typedef struct {
    uint64_t reads, bytes; /* because they were wanted */
    double seconds;        /* with one of those under way */
    uint64_t ahead_read, ahead_used, ahead_unused;
} disk_counters;

typedef struct {
    uint64_t kernel_launches, overdue_runs;
    uint64_t experts_hit, experts_cpu, experts_copied; /* each counts once a layer and pass */
    uint64_t experts_swapped, experts_skipped;
    uint64_t bytes_hit, bytes_missed;
    uint64_t kv_pages_fetched; /* lines of KV_LINE cells that were chosen and that VRAM lacked */
    double miss_seconds;       /* from plan to join, in the layers that had a miss */
    disk_counters disk;
    size_t vram_in_use; /* by all programs, as the driver counts it */
} device_counters;

/* The time that one named stage has taken while profiling was on. */
typedef struct {
    char name[48];
    double seconds;
    uint64_t calls, bytes;
} scope_time;

/* Rates in bytes a second; 0 where a path does not exist. */
typedef struct {
    double memory, pcie, cpu_experts, disk;
} device_rates;

/* The share of the misses with which the link finishes when the CPU does. */
static inline double pcie_share_of(device_rates rates)
{
    return rates.pcie > 0 ? rates.pcie / (rates.pcie + rates.cpu_experts) : 0;
}

typedef enum {
    EXPERT_IN_VRAM,
    EXPERT_MAPPED, /* in RAM, as long as the system keeps the file's pages there */
    EXPERT_IN_RAM,
    EXPERT_ON_DISK,
} expert_place;

typedef void device_work(void *context);

typedef struct {
    void (*free)(device *d); /* and all memory that came from it */

    /* Zeroed and aligned to 256, or NULL. `what` names it in the error. */
    void *(*alloc)(device *d, memory_kind kind, size_t bytes, const char *what, error *err);
    void (*copy)(device *d, void *to, const void *from, size_t bytes); /* done on return */

    /* Loading is: prepare, with a model that outlives the device; the engine's allocations; and
     * load_experts, which takes whatever VRAM is then left. */
    device_needs (*needs)(device *d, const model *m, device_limits limits);
    bool (*prepare)(device *d, const model *m, device_limits limits, error *err);
    bool (*load_experts)(device *d, expert_policy policy, size_t most_lent,
                         progress_report *progress, error *err);

    /* Working memory for a prompt batch, which experts may have to leave. It holds anything, and
     * is good until the next loan, size_kv or run with a key. */
    void *(*lend)(device *d, batch_size size, size_t bytes);

    /* The KV cache has the `bytes` before d->pool_end. What it gains holds zeros or old cells,
     * since the draft layer reads even those that a reply without drafts has left unwritten. */
    void (*size_kv)(device *d, size_t bytes);

    /* One of limits.host_pages in pinned RAM, which takes RAM only between these two.
     * Both are NULL on a device without VRAM. */
    uint8_t *(*take_host_page)(device *d, int index, error *err);
    void (*drop_host_page)(device *d, int index);

    /* Calls `work`, which issues operations. A key other than 0 promises that the same key always
     * issues the same operations with the same arguments, so a device may replay them instead.
     * A replay does not wait long for a missed expert: `finish` then fails with d->overdue set. All
     * operations have run, on wrong values from that layer on, and may be issued again with key 0.
     */
    void (*run)(device *d, uint32_t key, device_work *work, void *context);
    bool (*finish)(device *d, error *err);

    /* Names the operations that follow, for the profile. `name` is a literal. */
    void (*profile_scope)(device *d, const char *name);

    void (*gather)(device *d, const gather_op *op);
    void (*norm)(device *d, const norm_op *op);
    void (*activate)(device *d, const activate_op *op);
    void (*matmul)(device *d, const matmul_op *op);
    void (*hc_activate)(device *d, const hc_op *op);
    void (*hc_blend)(device *d, const hc_op *op);
    bool (*hc_mix)(device *d, const hc_op *op); /* the whole read, or false; may be NULL */
    void (*ngram)(device *d, const ngram_op *op);
    void (*delta)(device *d, const delta_op *op);
    void (*attend)(device *d, const attend_op *op);
    void (*experts)(device *d, const experts_op *op);
    void (*top_k)(device *d, const top_k_op *op);

    device_counters (*counters)(device *d);
    device_rates (*measure)(device *d);

    /* An expert_place for each routed expert, layer after layer. NULL if all are mapped. */
    void (*expert_map)(device *d, uint8_t *places);

    /* Each expert's uses ever, at layer * model_most_experts + expert. Good until the next run. */
    const uint32_t *(*demand)(device *d);

    /* These two are NULL on a device that has no cache of experts. A cache that loading has left
     * empty fills as windows run, or a little with each call of `fill`: false once it is full. */
    bool (*fill)(device *d);
    bool (*save_profile)(device *d, const char *path, error *err);
} device_ops;

enum { MAX_SCOPES = 96 };

/* All that a plan needs to know of a device. */
typedef struct {
    char name[128];
    char architecture[32]; /* such as sm_90, gfx1100 or xe2; empty on the CPU */
    char driver[96];
    bool has_vram;   /* otherwise its memory is RAM, and it reads weights where they lie */
    bool integrated; /* its VRAM is part of the system's RAM */
    bool drives_screen;
    size_t vram_budget; /* what it may hold, the driver's own share included */
    size_t vram_held;

    /* Settings, which may change before `prepare`. */
    bool graphs;            /* decode steps are replayed */
    bool host_experts;      /* the CPU may compute a miss that the card could read */
    bool checked_handshake; /* card and CPU check that what they read of each other is whole */
} device_facts;

/* Each device's own struct starts with this. */
struct device {
    const device_ops *ops;
    device_facts about;
    const struct cpu_kernels *cpu_kernels; /* for its misses; NULL for the best */
    bool resets;       /* `free` is to end the driver's context too, for the whole process */
    uint8_t *pool_end; /* once loaded */
    int expert_slots;
    size_t experts_pinned; /* the bytes of experts in RAM that the card can read in place */
    char notice[1024];     /* a line for each reason why it runs slower than it could */
    bool overdue;          /* see `run` */
    bool stuck;            /* a thread or a read has not come back, so nothing may be freed */

    bool profiling;
    scope_time scopes[MAX_SCOPES];
};

void device_notice(device *d, const char *format, ...) __attribute__((format(printf, 2, 3)));
void device_record_scope(device *d, const char *name, double seconds, size_t bytes);

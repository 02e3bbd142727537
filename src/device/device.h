/* device.h - what a CPU or a GPU provides: memory, two queues, graphs, and the operations of ops.h.
 *
 * Operations run in order, perhaps later. A fault is kept, and reported by the next `finish`. One
 * thread at a time may use a device, but that another may start copies and wait for them. */
#pragma once
#include "base/bump.h"
#include "device/ops.h"
#include "model/model.h"

typedef struct device device;

typedef enum {
    MEMORY_DEVICE,
    MEMORY_PINNED, /* RAM that the host and the device can both use in place */
    MEMORY_LENT,   /* the caller's own pages, which `pin` has made so */
} memory_kind;

/* Kernels may fetch whole aligned pieces around a matrix's end, so leave this much behind it. */
enum { OVERREAD = 256 };

/* The largest work that the engine will ask for. */
typedef struct {
    int tokens, decode_tokens, context;
    int vram_cells, cell_bytes; /* see kv_store */
    int graphs, graph_layers; /* the keys that `run` may get, and the layers in all their passes */
} device_limits;

/* A prefill batch, whose last token is the depth-th of its sequence. */
typedef struct {
    int tokens, depth;
} batch_size;

/* A device's own working memory: what it keeps, and what it borrows for the largest prefill. */
typedef struct {
    size_t kept, prefill;
} device_needs;

typedef struct {
    uint64_t kernel_launches;
    uint64_t kv_pages_fetched; /* lines of KV_LINE cells that were chosen and that VRAM lacked */
    size_t vram_in_use;        /* by all programs, as the driver counts it */
} device_counters;

/* The time that one named scope has taken while profiling was on. */
typedef struct {
    char name[48];
    double seconds;
    uint64_t calls, bytes;
} scope_time;

typedef void device_work(void *context);

/* Only a device with VRAM has these. */
typedef struct {
    size_t (*spare_vram)(device *d); /* free by the driver's count, less the reserve for others */

    /* Lets kernels use these whole pages in place. Returns their address for that, or NULL. */
    uint8_t *(*pin)(device *d, const uint8_t *pages, size_t bytes, bool writable);
    void (*unpin)(device *d, const uint8_t *pages);

    void (*start_copy)(device *d, void *to, const void *from, size_t bytes); /* on QUEUE_SIDE */
    void (*follow)(device *d, device_queue queue); /* it waits for what the other holds now */
    bool (*idle)(device *d, device_queue queue);
    void (*wait)(device *d, device_queue queue);

    void (*drop_graphs)(device *d); /* once an address in them has gone */
    void (*scatter)(device *d, const scatter_op *op);

    /* How fast a kernel reads this memory, in bytes a second. */
    double (*read_rate)(device *d, const uint8_t *memory, size_t bytes);

    /* A card that only serves another's experts has these in place of `prepare` and the operations.
     * The first returns where the second leaves its sums, in pinned RAM: [token][hidden]. */
    const int64_t *(*prepare_jobs)(device *d, const model *m, int max_tokens, error *err);
    void (*jobs)(device *d, const jobs_op *op);
} card_ops;

typedef struct {
    void (*free)(device *d); /* and all memory that has not been released */

    /* Zeroed and aligned to 256, or NULL. `what` names it in the error. */
    void *(*alloc)(device *d, memory_kind kind, size_t bytes, const char *what, error *err);
    void (*release)(device *d, void *memory); /* which nothing may be using; accepts NULL */
    void (*copy)(device *d, void *to, const void *from, size_t bytes); /* done on return */
    void (*clear)(device *d, void *memory, size_t bytes);              /* in order, like an op */

    /* Comes before any operation. The model, of which it reads the sizes, outlives the device. */
    bool (*prepare)(device *d, const model *m, device_limits limits, error *err);

    /* Cuts the working memory for one prefill batch. If `c` has a block, the next prefill uses it.
     */
    void (*lay_out_prefill)(device *d, bump *c, batch_size size);

    /* Calls `work`, which issues operations. A key other than 0 promises that the same key always
     * issues the same operations with the same arguments, so a device may replay them instead. */
    void (*run)(device *d, uint32_t key, device_work *work, void *context);
    bool (*finish)(device *d, error *err);

    /* Names the operations that follow, for the profile. `name` is a literal. */
    void (*profile_scope)(device *d, const char *name);
    device_counters (*counters)(device *d);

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
    void (*join_experts)(device *d, const experts_op *op);
    void (*top_k)(device *d, const top_k_op *op);

    void (*unpack)(device *d, const unpack_op *op);
    void (*tower_matmul)(device *d, const matmul_op *op); /* of one unpacked matrix */
    void (*layer_norm)(device *d, const layer_norm_op *op);
    void (*gelu)(device *d, const gelu_op *op);
    void (*patch_attend)(device *d, const patch_attend_op *op);
    size_t (*patch_attend_scratch)(device *d, patch_shape shape);
} device_ops;

enum { MAX_SCOPES = 96 };

typedef struct {
    char name[128];
    char id[24];           /* as --device takes it, such as cuda:1; empty on the CPU */
    char architecture[32]; /* such as sm_90, gfx1100 or xe2; empty on the CPU */
    char driver[96];
    bool has_vram;   /* otherwise its memory is RAM, and it reads weights where they lie */
    bool integrated; /* its VRAM is part of the system's RAM */
    bool drives_screen;
    size_t vram_bytes;  /* all that it has, or the budget that was asked for */
    size_t vram_budget; /* what it may hold, the driver's own share included */
    size_t vram_held;

    /* What a card's kernels are chosen and sized by: see gpu/runtime.h. */
    int lanes, processors, smem_bytes;
    uint32_t features;

    /* Settings, which may change before `prepare`. */
    bool graphs;       /* decode steps are replayed */
    bool host_experts; /* the CPU may compute a miss that the card could read */
    bool lookahead;    /* a graph stages the next layer's likely misses: see `predicted_misses` */
    bool checked_handshake; /* card and CPU check that what they read of each other is whole */
} device_facts;

/* One allocation, as the device remembers it. */
typedef struct held_block {
    struct held_block *older;
    void *memory;
    size_t bytes;
    memory_kind kind;
} held_block;

/* Each device's own struct starts with this. */
struct device {
    const device_ops *ops;
    const card_ops *card; /* NULL without VRAM */
    device_facts about;
    held_block *held; /* the newest */
    int siblings;     /* other cards that pin as much, out of the system's one budget */
    bool resets;      /* `free` is to end the driver's context too, for the whole process */

    bool profiling;
    scope_time scopes[MAX_SCOPES];
};

bool devices_share_a_driver(const device_facts *a, const device_facts *b);

/* The largest block that a card can still give, apart from OVERREAD. */
size_t device_vram_left(device *d);

/* ---- For the devices themselves */

bool device_hold(device *d, held_block block); /* false if out of memory */
held_block device_let_go(device *d, const void *memory);
void device_release_all(device *d);
void device_record_scope(device *d, const char *name, double seconds, size_t bytes);

/* runtime.h - what a GPU module provides: memory, two queues, graphs and the compiled kernels.
 *
 * A module is a shared library that exports `hearth_gpu_runtime`. It knows nothing of models. The
 * first fault is kept, later calls may do nothing, and `fault` tells. */
#pragma once
#include "gpu/kernels.h"
#include "gpu/lib/sizes.h"

enum { GPU_RUNTIME_VERSION = 8 << 16 | KERNEL_COUNT, MODULE_MAX_CARDS = 16 };

typedef struct gpu gpu;
typedef struct gpu_graph gpu_graph;

/* What can be known of a card without opening it. */
typedef struct {
    char name[96];
    size_t vram_bytes;
    bool integrated; /* its VRAM is part of the system's RAM */
} gpu_listing;

typedef struct {
    char name[96];
    char architecture[32]; /* such as sm_90, gfx1100 or xe2 */
    char driver[96];       /* its name and version */
    char pci_address[16];  /* such as 0000:01:00.0, or empty */
    bool has_watchdog;     /* the driver says that it ends long kernels, as it does for a screen */
    size_t launch_bytes;   /* the VRAM that the driver took when the kernels first ran */
    int lanes;             /* of a sub-group: 16, 32 or 64 */
    int processors;
    int smem_bytes;    /* the most shared memory that a work-group may have */
    unsigned features; /* the module has the kernels whose needs these cover, and no others */
} gpu_facts;

typedef struct {
    kernel_id kernel;
    int groups[3], threads, smem_bytes;
    const void *args;
    uint64_t *stamp; /* if not NULL, gets the device's clock, in ns, when the inputs are ready */

    /* Only in a recording: later launches need not wait for it, but for others of its kind. */
    bool on_branch;
} gpu_launch;

typedef struct {
    int version;

    /* Returns the count of cards, in the driver's order; with none, `why` has the cause. */
    int (*list)(gpu_listing cards[MODULE_MAX_CARDS], char *why, size_t why_bytes);

    /* One of those; or NULL, and the cause in `why`. Any one thread at a time may use it. */
    gpu *(*open)(int index, gpu_facts *facts, char *why, size_t why_bytes);
    void (*close)(gpu *g, bool resets); /* and with it, the process's context on that card */
    const char *(*fault)(gpu *g);       /* or NULL */
    void (*memory)(gpu *g, size_t *free_bytes, size_t *total_bytes);

    /* Zeroed, or NULL, which is no fault. Pinned memory has one address for host and device. */
    void *(*alloc)(gpu *g, size_t bytes, bool pinned);
    void (*release)(gpu *g, void *memory, bool pinned);

    /* Lets kernels use these whole pages in place. Returns their address for that, or NULL. Copies
     * do not take it, since under Windows the process may have other memory there. */
    const uint8_t *(*pin)(gpu *g, const uint8_t *pages, size_t bytes, bool writable);
    void (*unpin)(gpu *g, const uint8_t *pages);

    /* Each address is one of the host's, or one that this card has given out. */
    void (*copy)(gpu *g, device_queue queue, void *to, const void *from, size_t bytes);
    void (*clear)(gpu *g, void *memory, size_t bytes);
    void (*launch)(gpu *g, const gpu_launch *launch);
    void (*follow)(gpu *g, device_queue queue); /* it waits for what the other queue holds now */
    bool (*idle)(gpu *g, device_queue queue);
    void (*wait)(gpu *g, device_queue queue);

    /* Between the first two, launches are recorded and not run. */
    void (*record)(gpu *g);
    gpu_graph *(*end_record)(gpu *g);
    void (*replay)(gpu *g, gpu_graph *graph);
    void (*drop)(gpu *g, gpu_graph *graph);
} gpu_runtime;

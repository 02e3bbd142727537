/* emu.c - the GPU runtime on the emulator, so that the kernels and the host's handling of a GPU are
 * tested without one. Kernels run at once. The side queue is as late as a real one may be: its
 * copies happen only when someone waits for them or has asked twice whether they are done. Every
 * third kernel on a graph's branch is too late to do anything. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpu/runtime/emu_fibres.h"

#define DECLARE(name, needs) extern const emu_kernel kernel_##name;
#define ADDRESS(name, needs) COVERS(EMU_FEATURES(LANES), needs) ? &kernel_##name : NULL,
KERNELS(DECLARE)
static const emu_kernel *const kernels[] = {KERNELS(ADDRESS)};

static const size_t VRAM_BYTES = 8 * GIB;

/* The widths of AMD's and Intel's cards come with their shared memory. */
enum { SMEM_BYTES = (LANES == 32 ? 99 : 64) << 10 };

/* A recorded launch. */
struct gpu_graph {
    gpu_graph *next;
    gpu_launch launch;
    _Alignas(16) char args[];
};

typedef struct {
    void *to;
    const void *from;
    size_t bytes;
} side_copy;

struct gpu {
    emu_machine *machine;
    gpu_graph *recorded, **recording;
    side_copy side[4096];
    int n_side, side_polls;
    unsigned branches;
    const char *fault;
};

static int emu_list(gpu_listing cards[MODULE_MAX_CARDS], char *why, size_t why_bytes)
{
    (void)why, (void)why_bytes;
    *cards = (gpu_listing){.name = "emulator", .vram_bytes = VRAM_BYTES};
    return 1;
}

static gpu *emu_open(int index, gpu_facts *facts, char *why, size_t why_bytes)
{
    (void)index;
    *facts = (gpu_facts){
        .lanes = LANES, .processors = 2, .smem_bytes = SMEM_BYTES, .features = EMU_FEATURES(LANES)};
    snprintf(facts->name, sizeof facts->name, "emulator (%d lanes)", LANES);
    snprintf(facts->architecture, sizeof facts->architecture, "%s", EMULATOR);
    snprintf(facts->driver, sizeof facts->driver, "none");
    snprintf(why, why_bytes, "out of memory");
    gpu *g = calloc(1, sizeof *g);
    if (g && (g->machine = emu_machine_new()))
        return g;
    free(g);
    return NULL;
}

static void emu_close(gpu *g, bool resets)
{
    (void)resets;
    emu_machine_free(g->machine);
    free(g);
}

static const char *emu_fault(gpu *g)
{
    return g->fault;
}

static void emu_memory(gpu *g, size_t *free_bytes, size_t *total_bytes)
{
    (void)g;
    *free_bytes = *total_bytes = VRAM_BYTES;
}

static void *emu_alloc(gpu *g, size_t bytes, bool pinned)
{
    (void)g, (void)pinned;
    uint8_t *block = calloc(1, bytes + 256); /* untouched pages cost nothing */
    if (!block)
        return NULL;
    uint8_t *memory = block + 256 - (uintptr_t)block % 256;
    ((void **)memory)[-1] = block;
    return memory;
}

static void emu_release(gpu *g, void *memory, bool pinned)
{
    (void)g, (void)pinned;
    free(((void **)memory)[-1]);
}

static const uint8_t *emu_pin(gpu *g, const uint8_t *pages, size_t bytes, bool writable)
{
    (void)g, (void)bytes, (void)writable;
    return pages;
}

static void emu_unpin(gpu *g, const uint8_t *pages)
{
    (void)g, (void)pages;
}

static void emu_wait(gpu *g, device_queue queue)
{
    if (queue == QUEUE_MAIN)
        return;
    for (int i = 0; i < g->n_side; i++)
        memcpy(g->side[i].to, g->side[i].from, g->side[i].bytes);
    g->n_side = g->side_polls = 0;
}

static void emu_copy(gpu *g, device_queue queue, void *to, const void *from, size_t bytes)
{
    if (queue == QUEUE_MAIN) {
        memcpy(to, from, bytes);
        return;
    }
    if (g->n_side == COUNT_OF(g->side))
        emu_wait(g, queue);
    memset(to, 0xff, bytes); /* a copy under way leaves neither the old nor the new */
    g->side[g->n_side++] = (side_copy){to, from, bytes};
}

static void emu_clear(gpu *g, void *memory, size_t bytes)
{
    (void)g;
    memset(memory, 0, bytes);
}

static void emu_launch(gpu *g, const gpu_launch *launch)
{
    const emu_kernel *kernel = kernels[launch->kernel];
    if (launch->smem_bytes > SMEM_BYTES)
        g->fault = "a launch asks for too much shared memory";
    if (!g->recording) {
        emu_run(g->machine, kernel, launch);
        return;
    }
    gpu_graph *node = malloc(sizeof *node + kernel->args_bytes);
    if (!node) {
        g->fault = "out of memory";
        return;
    }
    *node = (gpu_graph){.launch = *launch};
    node->launch.args = memcpy(node->args, launch->args, kernel->args_bytes);
    *g->recording = node;
    g->recording = &node->next;
}

static void emu_follow(gpu *g, device_queue queue)
{
    emu_wait(g, queue == QUEUE_MAIN ? QUEUE_SIDE : QUEUE_MAIN);
}

static bool emu_idle(gpu *g, device_queue queue)
{
    if (queue == QUEUE_SIDE && g->n_side && !g->side_polls++)
        return false;
    emu_wait(g, queue);
    return true;
}

static void emu_record(gpu *g)
{
    g->recorded = NULL;
    g->recording = &g->recorded;
}

static gpu_graph *emu_end_record(gpu *g)
{
    g->recording = NULL;
    return g->recorded;
}

static void emu_replay(gpu *g, gpu_graph *graph)
{
    for (; graph; graph = graph->next)
        if (!graph->launch.on_branch || ++g->branches % 3)
            emu_launch(g, &graph->launch);
}

static void emu_drop(gpu *g, gpu_graph *graph)
{
    (void)g;
    while (graph) {
        gpu_graph *next = graph->next;
        free(graph);
        graph = next;
    }
}

__attribute__((visibility("default"))) const gpu_runtime hearth_gpu_runtime = {
    .version = GPU_RUNTIME_VERSION,
    .list = emu_list,
    .open = emu_open,
    .close = emu_close,
    .fault = emu_fault,
    .memory = emu_memory,
    .alloc = emu_alloc,
    .release = emu_release,
    .pin = emu_pin,
    .unpin = emu_unpin,
    .copy = emu_copy,
    .clear = emu_clear,
    .launch = emu_launch,
    .follow = emu_follow,
    .idle = emu_idle,
    .wait = emu_wait,
    .record = emu_record,
    .end_record = emu_end_record,
    .replay = emu_replay,
    .drop = emu_drop,
};

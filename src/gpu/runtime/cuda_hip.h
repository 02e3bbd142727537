/* cuda_hip.h - the part of a runtime that CUDA and HIP have in common, call for call.
 *
 * cuda.c and hip.c each define API(name), which puts their prefix before a name, CAPTURE_MODE,
 * COMPILES(needs) as their kernels' header has it, and the functions that are declared below. */
#pragma once
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpu/runtime.h"

#define DECLARE(name, needs) extern const void *const kernel_##name;
#define ADDRESS(name, needs) COMPILES(needs) ? &kernel_##name : NULL,
KERNELS(DECLARE)
static const void *const *const kernels[] = {KERNELS(ADDRESS)};

struct gpu {
    int index;
    API(Stream_t) queues[QUEUE_COUNT];
    API(Event_t) mark;
    bool overlaps; /* a kernel may start before the last has finished */
    char fault[256];
};

static const char *why_no_card(API(Error_t) status);
static API(Error_t) describe(int index, gpu_listing *card);
static bool set_up(gpu *g, gpu_facts *facts); /* or leaves a fault */
static API(Error_t) alloc_pinned(void **memory, size_t bytes);
static API(Error_t) free_pinned(void *memory);
static API(Error_t) register_pages(void *pages, size_t bytes, bool writable);
static void runtime_launch(gpu *g, const gpu_launch *l);

static bool check(gpu *g, API(Error_t) status, const char *call)
{
    if (status && !g->fault[0])
        snprintf(g->fault, sizeof g->fault, "%s (%.*s)", API(GetErrorString)(status),
                 (int)strcspn(call, "("), call);
    return !status;
}

/* The driver keeps a current card for each thread, so every call selects its own first. */
#define ON_CARD(call) (API(SetDevice)(g->index), call)
#define SPELLING(call) #call
#define CHECK(call) check(g, ON_CARD(call), SPELLING(call))

/* For calls that may fail without harm. */
static bool attempt(API(Error_t) status)
{
    if (status)
        API(GetLastError)();
    return !status;
}

static int runtime_list(gpu_listing cards[MODULE_MAX_CARDS], char *why, size_t why_bytes)
{
    int count = 0;
    API(Error_t) status = API(GetDeviceCount)(&count);
    count = MIN(count, MODULE_MAX_CARDS);
    for (int i = 0; !status && i < count; i++)
        status = describe(i, &cards[i]);
    if (attempt(status) && count)
        return count;
    snprintf(why, why_bytes, "%s", why_no_card(status));
    return 0;
}

static bool make_queues(gpu *g)
{
    return CHECK(API(StreamCreateWithFlags)(&g->queues[QUEUE_MAIN], API(StreamNonBlocking))) &&
           CHECK(API(StreamCreateWithFlags)(&g->queues[QUEUE_SIDE], API(StreamNonBlocking))) &&
           CHECK(API(EventCreateWithFlags)(&g->mark, API(EventDisableTiming)));
}

static void runtime_close(gpu *g, bool resets)
{
    for (int i = 0; i < QUEUE_COUNT; i++)
        if (g->queues[i])
            CHECK(API(StreamDestroy)(g->queues[i]));
    if (g->mark)
        CHECK(API(EventDestroy)(g->mark));
    if (resets)
        CHECK(API(DeviceReset)());
    free(g);
}

static gpu *runtime_open(int index, gpu_facts *facts, char *why, size_t why_bytes)
{
    gpu *g = calloc(1, sizeof *g);
    if (g)
        g->index = index;
    if (g && CHECK(API(SetDevice)(index)) && make_queues(g) && set_up(g, facts))
        return g;
    snprintf(why, why_bytes, "%s", g ? g->fault : "out of memory");
    if (g)
        runtime_close(g, false);
    return NULL;
}

static const char *runtime_fault(gpu *g)
{
    return g->fault[0] ? g->fault : NULL;
}

static void runtime_memory(gpu *g, size_t *free_bytes, size_t *total_bytes)
{
    *free_bytes = *total_bytes = 0;
    CHECK(API(MemGetInfo)(free_bytes, total_bytes));
}

static void runtime_clear(gpu *g, void *memory, size_t bytes)
{
    CHECK(API(MemsetAsync)(memory, 0, bytes, g->queues[QUEUE_MAIN]));
}

static void runtime_wait(gpu *g, device_queue queue)
{
    CHECK(API(StreamSynchronize)(g->queues[queue]));
}

static void *runtime_alloc(gpu *g, size_t bytes, bool pinned)
{
    void *memory = NULL;
    if (!attempt(ON_CARD(pinned ? alloc_pinned(&memory, bytes) : API(Malloc)(&memory, bytes))))
        return NULL;
    runtime_clear(g, memory, bytes);
    runtime_wait(g, QUEUE_MAIN);
    return memory;
}

static void runtime_release(gpu *g, void *memory, bool pinned)
{
    attempt(ON_CARD(pinned ? free_pinned(memory) : API(Free)(memory)));
}

static const uint8_t *runtime_pin(gpu *g, const uint8_t *pages, size_t bytes, bool writable)
{
    void *address = NULL;
    if (attempt(ON_CARD(register_pages((void *)pages, bytes, writable))))
        CHECK(API(HostGetDevicePointer)(&address, (void *)pages, 0));
    return address;
}

static void runtime_unpin(gpu *g, const uint8_t *pages)
{
    attempt(ON_CARD(API(HostUnregister)((void *)pages)));
}

static void runtime_copy(gpu *g, device_queue queue, void *to, const void *from, size_t bytes)
{
    CHECK(API(MemcpyAsync)(to, from, bytes, API(MemcpyDefault), g->queues[queue]));
}

static void runtime_follow(gpu *g, device_queue queue)
{
    CHECK(API(EventRecord)(g->mark, g->queues[!queue]));
    CHECK(API(StreamWaitEvent)(g->queues[queue], g->mark, 0));
}

static bool runtime_idle(gpu *g, device_queue queue)
{
    API(Error_t) status = ON_CARD(API(StreamQuery)(g->queues[queue]));
    return status != API(ErrorNotReady) && check(g, status, "StreamQuery");
}

static void runtime_record(gpu *g)
{
    CHECK(API(StreamBeginCapture)(g->queues[QUEUE_MAIN], CAPTURE_MODE));
}

static gpu_graph *runtime_end_record(gpu *g)
{
    API(Graph_t) graph;
    API(GraphExec_t) ready = NULL;
    if (CHECK(API(StreamEndCapture)(g->queues[QUEUE_MAIN], &graph))) {
        CHECK(API(GraphInstantiateWithFlags)(&ready, graph, 0));
        API(GraphDestroy)(graph);
    }
    return (gpu_graph *)ready;
}

static void runtime_replay(gpu *g, gpu_graph *graph)
{
    CHECK(API(GraphLaunch)((API(GraphExec_t))graph, g->queues[QUEUE_MAIN]));
}

static void runtime_drop(gpu *g, gpu_graph *graph)
{
    attempt(ON_CARD(API(GraphExecDestroy)((API(GraphExec_t))graph)));
}

__attribute__((visibility("default"))) const gpu_runtime hearth_gpu_runtime = {
    .version = GPU_RUNTIME_VERSION,
    .list = runtime_list,
    .open = runtime_open,
    .close = runtime_close,
    .fault = runtime_fault,
    .memory = runtime_memory,
    .alloc = runtime_alloc,
    .release = runtime_release,
    .pin = runtime_pin,
    .unpin = runtime_unpin,
    .copy = runtime_copy,
    .clear = runtime_clear,
    .launch = runtime_launch,
    .follow = runtime_follow,
    .idle = runtime_idle,
    .wait = runtime_wait,
    .record = runtime_record,
    .end_record = runtime_end_record,
    .replay = runtime_replay,
    .drop = runtime_drop,
};

/* driver.h - the runtime for NVIDIA's and AMD's cards, over the library of their driver.
 *
 * The kernels are images of machine code, one for each source file, that the build embeds. So the
 * runtime is plain C, and needs no toolkit. driver.c has what the two APIs have in common; cuda.c
 * and hip.c each describe the rest as a `card_maker`. */
#pragma once
#include "base/system.h"
#include "gpu/runtime.h"
#include "gpu/runtime/driver_api.h"

enum { MAX_IMAGES = KERNEL_COUNT * 2 };

/* A function of the library, and its place in driver_api. */
typedef struct {
    const char *name;
    size_t offset;
} driver_import;

typedef struct {
    driver_kind library;
    const char *no_library, *no_card; /* what to tell the user */
    const char *architectures;        /* likewise, of a card that the images lack */
    const driver_import *imports;     /* ended by one with no name */
    const char *const *images;        /* ended by NULL */
    card_attribute integrated;
    unsigned host_alloc_flags; /* beside portable and mapped */

    const char *(*explain)(const driver_api *api, driver_status status);

    /* These return false with a fault. The first comes before the kernels are loaded, and gives
     * all facts that do not depend on them. The second follows, and may be NULL. */
    bool (*open)(gpu *g, gpu_facts *facts);
    bool (*prepare_kernels)(gpu *g, gpu_facts *facts);

    void (*close)(gpu *g, bool resets);
    void (*select)(gpu *g); /* makes the card the calling thread's */
} card_maker;

/* VRAM that the card has given out. */
typedef struct {
    const uint8_t *start;
    size_t bytes;
} card_range;

struct gpu {
    const card_maker *maker;
    driver_api api;
    int index, card;        /* in the list, and as the driver knows it */
    driver_context context; /* CUDA's */
    driver_stream queues[QUEUE_COUNT];
    driver_event mark;
    driver_stream branch; /* these three are for recording */
    driver_event fork;
    bool has_forked;
    driver_module modules[MAX_IMAGES];
    driver_function kernels[KERNEL_COUNT];
    bool overlaps; /* a kernel may start before the last has finished */
    card_range *ranges;
    size_t n_ranges;
    char fault[256];
};

/* Keeps the first fault, and returns false. */
__attribute__((format(printf, 2, 3))) bool driver_fail(gpu *g, const char *format, ...);
bool driver_check(gpu *g, driver_status status, const char *call);

/* A driver keeps a current card for each thread, which anyone may change between two calls. */
#define ON_CARD(call, ...) (g->maker->select(g), g->api.call(__VA_ARGS__))
#define CHECK_ON_CARD(call, ...) driver_check(g, ON_CARD(call, __VA_ARGS__), #call)
#define CHECK(call, ...) driver_check(g, g->api.call(__VA_ARGS__), #call)

driver_stream driver_stream_for(gpu *g, const gpu_launch *l); /* once, just before the launch */

/* ---- The calls of gpu/runtime.h */

int driver_list(const card_maker *maker, gpu_listing *cards, char *why, size_t why_bytes);
gpu *driver_open(const card_maker *maker, int index, gpu_facts *facts, char *why, size_t why_bytes);
void driver_close(gpu *g, bool resets);
const char *driver_fault(gpu *g);
void driver_memory(gpu *g, size_t *free_bytes, size_t *total_bytes);
void *driver_alloc(gpu *g, size_t bytes, bool pinned);
void driver_release(gpu *g, void *memory, bool pinned);
const uint8_t *driver_pin(gpu *g, const uint8_t *pages, size_t bytes, bool writable);
void driver_unpin(gpu *g, const uint8_t *pages);
void driver_copy(gpu *g, device_queue queue, void *to, const void *from, size_t bytes);
void driver_clear(gpu *g, void *memory, size_t bytes);
void driver_follow(gpu *g, device_queue queue);
bool driver_idle(gpu *g, device_queue queue);
void driver_wait(gpu *g, device_queue queue);
void driver_record(gpu *g);
gpu_graph *driver_end_record(gpu *g);
void driver_replay(gpu *g, gpu_graph *graph);
void driver_drop(gpu *g, gpu_graph *graph);

/* All of a gpu_runtime but `list`, `open` and `launch`. */
#define DRIVER_RUNTIME                                                                            \
    .version = GPU_RUNTIME_VERSION, .close = driver_close, .fault = driver_fault,                 \
    .memory = driver_memory, .alloc = driver_alloc, .release = driver_release, .pin = driver_pin, \
    .unpin = driver_unpin, .copy = driver_copy, .clear = driver_clear, .follow = driver_follow,   \
    .idle = driver_idle, .wait = driver_wait, .record = driver_record,                            \
    .end_record = driver_end_record, .replay = driver_replay, .drop = driver_drop

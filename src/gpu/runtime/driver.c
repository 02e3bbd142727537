#include "gpu/runtime/driver.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool driver_fail(gpu *g, const char *format, ...)
{
    if (g->fault[0])
        return false;
    va_list values;
    va_start(values, format);
    vsnprintf(g->fault, sizeof g->fault, format, values);
    va_end(values);
    return false;
}

bool driver_check(gpu *g, driver_status status, const char *call)
{
    return !status ||
           driver_fail(g, "%s (error %d of %s)", g->maker->explain(&g->api, status), status, call);
}

const char *driver_fault(gpu *g)
{
    return g->fault[0] ? g->fault : NULL;
}

/* ---- Opening */

static bool start_driver(gpu *g)
{
    void *library = driver_library(g->maker->library);
    if (!library)
        return driver_fail(g, "%s", g->maker->no_library);
    for (const driver_import *import = g->maker->imports; import->name; import++) {
        void *function = driver_symbol(library, import->name);
        if (!function)
            return driver_fail(g, "the driver is too old: it lacks %s", import->name);
        memcpy((char *)&g->api + import->offset, &function, sizeof function);
    }
    assert(g->api.init);
    driver_status status = g->api.init(0);
    return !status ||
           driver_fail(g, "%s (%s)", g->maker->no_card, g->maker->explain(&g->api, status));
}

static bool describe(gpu *g, int index, gpu_listing *listing)
{
    int card, integrated;
    *listing = (gpu_listing){0};
    if (!CHECK(card_at, &card, index) ||
        !CHECK(card_name, listing->name, sizeof listing->name - 1, card) ||
        !CHECK(card_bytes, &listing->vram_bytes, card) ||
        !CHECK(card_value, &integrated, g->maker->integrated, card))
        return false;
    listing->integrated = integrated;
    return true;
}

int driver_list(const card_maker *maker, gpu_listing *cards, char *why, size_t why_bytes)
{
    gpu *g = &(gpu){.maker = maker};
    int count = 0;
    if (start_driver(g) && (g->api.card_count(&count) || !count))
        driver_fail(g, "%s", maker->no_card);
    count = MIN(count, MODULE_MAX_CARDS);
    for (int i = 0; !driver_fault(g) && i < count; i++)
        describe(g, i, &cards[i]);
    snprintf(why, why_bytes, "%s", g->fault);
    return driver_fault(g) ? 0 : count;
}

static bool make_queues(gpu *g)
{
    return CHECK_ON_CARD(stream_create, &g->queues[QUEUE_MAIN], STREAM_NON_BLOCKING) &&
           CHECK_ON_CARD(stream_create, &g->queues[QUEUE_SIDE], STREAM_NON_BLOCKING) &&
           CHECK_ON_CARD(stream_create, &g->branch, STREAM_NON_BLOCKING) &&
           CHECK_ON_CARD(event_create, &g->fork, EVENT_WITHOUT_TIME) &&
           CHECK_ON_CARD(event_create, &g->mark, EVENT_WITHOUT_TIME);
}

/* Takes from the module those kernels that are still missing. */
static driver_status find_kernels(gpu *g, driver_module module)
{
    for (kernel_id kernel = 0; kernel < KERNEL_COUNT; kernel++) {
        char name[64];
        driver_function found;
        if (g->kernels[kernel])
            continue;
        snprintf(name, sizeof name, "hearth_%s", kernel_name(kernel));
        driver_status status = ON_CARD(module_function, &found, module, name);
        if (!status)
            g->kernels[kernel] = found;
        else if (status != STATUS_NOT_FOUND)
            return status;
    }
    return 0;
}

/* An image may hold no kernel for this card, so its failure counts only if one is missing. */
static bool load_kernels(gpu *g, const gpu_facts *facts)
{
    driver_status failure = 0;
    for (int i = 0; g->maker->images[i]; i++) {
        assert(i < MAX_IMAGES);
        driver_module module;
        driver_status status = ON_CARD(module_load, &module, g->maker->images[i]);
        if (!status)
            status = find_kernels(g, g->modules[i] = module);
        failure = failure ? failure : status;
    }
    for (kernel_id kernel = 0; kernel < KERNEL_COUNT; kernel++) {
        if (g->kernels[kernel] || !COVERS(facts->features, kernel_needs(kernel)))
            continue;
        if (failure == STATUS_NO_CODE)
            return driver_fail(g, "this build has no kernels for %s; %s", facts->architecture,
                               g->maker->architectures);
        return driver_fail(g, "cannot load the kernel %s for %s: %s", kernel_name(kernel),
                           facts->architecture,
                           g->maker->explain(&g->api, failure ? failure : STATUS_NOT_FOUND));
    }
    return true;
}

static bool open_card(gpu *g, int index, gpu_facts *facts)
{
    *facts = (gpu_facts){0};
    g->index = index;
    if (!start_driver(g) || !CHECK(card_at, &g->card, index) || !g->maker->open(g, facts))
        return false;
    if (g->api.card_pci_address(facts->pci_address, sizeof facts->pci_address, g->card))
        facts->pci_address[0] = 0;
    return make_queues(g) && load_kernels(g, facts) &&
           (!g->maker->prepare_kernels || g->maker->prepare_kernels(g, facts));
}

gpu *driver_open(const card_maker *maker, int index, gpu_facts *facts, char *why, size_t why_bytes)
{
    gpu *g = calloc(1, sizeof *g);
    if (g)
        g->maker = maker;
    if (g && open_card(g, index, facts))
        return g;
    snprintf(why, why_bytes, "%s", g ? g->fault : "out of memory");
    if (g)
        driver_close(g, false);
    return NULL;
}

void driver_close(gpu *g, bool resets)
{
    for (int i = 0; i < QUEUE_COUNT; i++)
        if (g->queues[i])
            ON_CARD(stream_destroy, g->queues[i]);
    if (g->branch)
        ON_CARD(stream_destroy, g->branch);
    if (g->fork)
        ON_CARD(event_destroy, g->fork);
    if (g->mark)
        ON_CARD(event_destroy, g->mark);
    for (int i = 0; i < MAX_IMAGES; i++)
        if (g->modules[i])
            ON_CARD(module_unload, g->modules[i]);
    g->maker->close(g, resets);
    free(g->ranges);
    free(g);
}

/* ---- Memory */

static bool make_room_for_range(gpu *g)
{
    card_range *ranges = realloc(g->ranges, (g->n_ranges + 1) * sizeof *ranges);
    if (ranges)
        g->ranges = ranges;
    return ranges;
}

static card_range *range_holding(gpu *g, const void *address)
{
    for (size_t i = 0; i < g->n_ranges; i++)
        if ((uintptr_t)address - (uintptr_t)g->ranges[i].start < g->ranges[i].bytes)
            return &g->ranges[i];
    return NULL;
}

void driver_memory(gpu *g, size_t *free_bytes, size_t *total_bytes)
{
    *free_bytes = *total_bytes = 0;
    CHECK_ON_CARD(vram_info, free_bytes, total_bytes);
}

static void *alloc_pinned(gpu *g, size_t bytes)
{
    void *memory;
    unsigned flags = HOST_ALLOC_PORTABLE | HOST_ALLOC_MAPPED | g->maker->host_alloc_flags;
    return ON_CARD(host_alloc, &memory, bytes, flags) ? NULL : memory;
}

static void *alloc_vram(gpu *g, size_t bytes)
{
    card_address memory;
    if (!make_room_for_range(g) || ON_CARD(vram_alloc, &memory, bytes))
        return NULL;
    g->ranges[g->n_ranges++] = (card_range){.start = (uint8_t *)memory, .bytes = bytes};
    return memory;
}

void *driver_alloc(gpu *g, size_t bytes, bool pinned)
{
    void *memory = pinned ? alloc_pinned(g, bytes) : alloc_vram(g, bytes);
    if (memory) {
        driver_clear(g, memory, bytes);
        driver_wait(g, QUEUE_MAIN);
    }
    return memory;
}

void driver_release(gpu *g, void *memory, bool pinned)
{
    if (pinned) {
        ON_CARD(host_free, memory);
        return;
    }
    card_range *range = range_holding(g, memory);
    assert(range);
    *range = g->ranges[--g->n_ranges];
    ON_CARD(vram_free, memory);
}

const uint8_t *driver_pin(gpu *g, const uint8_t *pages, size_t bytes, bool writable)
{
    card_address address;
    unsigned flags = REGISTER_PORTABLE | REGISTER_MAPPED | (writable ? 0 : REGISTER_READ_ONLY);
    if (ON_CARD(host_register, (void *)pages, bytes, flags))
        return NULL;
    if (!ON_CARD(host_address, &address, (void *)pages, 0))
        return (const uint8_t *)address;
    driver_unpin(g, pages);
    return NULL;
}

void driver_unpin(gpu *g, const uint8_t *pages)
{
    ON_CARD(host_unregister, (void *)pages);
}

/* ---- Queues */

bool driver_idle(gpu *g, device_queue queue)
{
    driver_status status = ON_CARD(stream_query, g->queues[queue]);
    return status != STATUS_NOT_READY && driver_check(g, status, "stream_query");
}

/* Windows' driver keeps work back in a batch until someone asks after it. */
static void flush(gpu *g, device_queue queue)
{
    driver_idle(g, queue);
}

void driver_wait(gpu *g, device_queue queue)
{
    CHECK_ON_CARD(stream_synchronize, g->queues[queue]);
}

/* The driver is told the direction, since under Windows an address alone may mislead it. */
void driver_copy(gpu *g, device_queue queue, void *to, const void *from, size_t bytes)
{
    if (!bytes)
        return;
    bool to_host = !range_holding(g, to), from_host = !range_holding(g, from);
    driver_stream stream = g->queues[queue];
    if (to_host && from_host) {
        driver_wait(g, queue);
        memcpy(to, from, bytes);
    } else if (to_host)
        CHECK_ON_CARD(copy_to_host, to, (card_address)from, bytes, stream);
    else if (from_host)
        CHECK_ON_CARD(copy_to_card, to, from, bytes, stream);
    else
        CHECK_ON_CARD(copy_on_card, to, (card_address)from, bytes, stream);
    if (queue == QUEUE_SIDE)
        flush(g, queue);
}

void driver_clear(gpu *g, void *memory, size_t bytes)
{
    if (bytes)
        CHECK_ON_CARD(fill, memory, 0, bytes, g->queues[QUEUE_MAIN]);
}

static void follow(gpu *g, driver_stream follower, driver_stream leader, driver_event event)
{
    CHECK_ON_CARD(event_record, event, leader);
    CHECK_ON_CARD(stream_wait_event, follower, event, 0);
}

void driver_follow(gpu *g, device_queue queue)
{
    follow(g, g->queues[queue], g->queues[!queue], g->mark);
}

/* ---- Graphs */

/* The relaxed mode leaves this thread free to call other queues and cards. HIP 7.0 has no other. */
void driver_record(gpu *g)
{
    CHECK_ON_CARD(begin_capture, g->queues[QUEUE_MAIN], CAPTURE_RELAXED);
}

driver_stream driver_stream_for(gpu *g, const gpu_launch *l)
{
    if (!l->on_branch)
        return g->queues[QUEUE_MAIN];
    follow(g, g->branch, g->queues[QUEUE_MAIN], g->fork);
    g->has_forked = true;
    return g->branch;
}

gpu_graph *driver_end_record(gpu *g)
{
    driver_graph graph;
    driver_executable executable;
    if (g->has_forked)
        follow(g, g->queues[QUEUE_MAIN], g->branch, g->fork);
    g->has_forked = false;
    if (!CHECK_ON_CARD(end_capture, g->queues[QUEUE_MAIN], &graph))
        return NULL;
    bool made = CHECK_ON_CARD(graph_instantiate, &executable, graph, 0);
    ON_CARD(graph_destroy, graph);
    return made ? (gpu_graph *)executable : NULL;
}

void driver_replay(gpu *g, gpu_graph *graph)
{
    CHECK_ON_CARD(graph_launch, (driver_executable)graph, g->queues[QUEUE_MAIN]);
    flush(g, QUEUE_MAIN);
}

void driver_drop(gpu *g, gpu_graph *graph)
{
    ON_CARD(executable_destroy, (driver_executable)graph);
}

/* host_experts.c - the experts' place in RAM, where the CPU and the card both read them.
 *
 * Best are the file's own pages, all pinned. Many drivers will not pin those, or not so many. Then,
 * as when RAM is not to hold every expert, they are read into the slots of a store, and as much of
 * that is pinned as the driver allows, the hottest first. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/system.h"
#include "gpu/internal.h"

enum { PAGE = 4096 };

static int by_address(const void *a, const void *b)
{
    uintptr_t first = (uintptr_t)((const host_range *)a)->pages,
              second = (uintptr_t)((const host_range *)b)->pages;
    return (first > second) - (first < second);
}

/* The pages that hold experts, with those that overlap joined. Returns their count. */
static int list_ranges(const model *m, host_range *ranges)
{
    int count = 0, joined = 0;
    for (const expert_set *set = m->experts; set < m->experts + model_blocks(m); set++)
        for (int part = 0; part < EXPERT_PARTS; part++) {
            expert_part p = expert_part_of(set, part);
            size_t lead = (uintptr_t)p.first.data % PAGE;
            size_t bytes = (size_t)(set->count - 1) * p.step + matrix_bytes(p.first);
            ranges[count++] =
                (host_range){.pages = p.first.data - lead, .bytes = ROUND_UP(lead + bytes, PAGE)};
        }
    qsort(ranges, (size_t)count, sizeof *ranges, by_address);
    for (int i = 1; i < count; i++) {
        size_t apart = (uintptr_t)ranges[i].pages - (uintptr_t)ranges[joined].pages;
        if (apart < ranges[joined].bytes)
            ranges[joined].bytes = MAX(ranges[joined].bytes, apart + ranges[i].bytes);
        else
            ranges[++joined] = ranges[i];
    }
    return joined + 1;
}

static bool holds(const host_range *range, const uint8_t *byte)
{
    return (uintptr_t)byte - (uintptr_t)range->pages < range->bytes;
}

const uint8_t *host_experts_address(const gpu_device *g, const uint8_t *weights)
{
    for (const host_range *r = g->host.ranges; r < g->host.ranges + g->host.n_pinned; r++)
        if (holds(r, weights))
            return r->on_device + (weights - r->pages);
    return NULL;
}

bool host_experts_are_pinned(const gpu_device *g, const expert_set *set)
{
    return host_experts_address(g, set->first.gate.data) &&
           host_experts_address(g, set->first.up.data) &&
           host_experts_address(g, set->first.down.data);
}

/* ---- Pins */

/* Lists the range. Once the driver has refused one, it is not asked again. */
static const uint8_t *add_range(gpu_device *g, host_range range)
{
    host_experts *h = &g->host;
    bool writable =
        !model_file_of(g->model, range.pages); /* not every driver takes read-only pages */
    if (h->n_pinned == h->n_ranges)
        range.on_device = g->runtime->pin(g->card, range.pages, range.bytes, writable);
    h->ranges[h->n_ranges++] = range;
    if (range.on_device) {
        h->n_pinned++;
        g->base.experts_pinned += range.bytes;
    }
    return range.on_device;
}

static void unpin_last(gpu_device *g)
{
    host_range *range = &g->host.ranges[--g->host.n_pinned];
    g->runtime->unpin(g->card, range->pages);
    g->base.experts_pinned -= range->bytes;
    range->on_device = NULL;
}

bool host_experts_spare_pin(gpu_device *g)
{
    host_experts *h = &g->host;
    if (!h->n_pinned || !g->misses)
        return false;
    g->runtime->wait(g->card, QUEUE_SIDE);
    if (h->store)
        store_unpin(h->store, h->ranges[h->n_pinned - 1].pages);
    else
        gpu_drop_graphs(g); /* they hold the addresses */
    unpin_last(g);
    return true;
}

void host_experts_release(gpu_device *g)
{
    host_experts *h = &g->host;
    while (h->n_pinned)
        unpin_last(g);
    store_free(h->store);
    watch_close(&h->pack.file);
    h->store = NULL;
    h->n_ranges = 0;
}

/* ---- In place */

static void read_range(void *ranges, int index, int worker)
{
    (void)worker;
    const host_range *range = (const host_range *)ranges + index;
    mapping_hint(range->pages, range->bytes, ACCESS_NOW);
}

static bool pins_a_page_of(gpu_device *g, host_range range)
{
    bool pins = add_range(g, (host_range){.pages = range.pages, .bytes = PAGE});
    host_experts_release(g);
    return pins;
}

/* A refusal ends the reading early if the experts are to be read again, into a store. */
bool host_experts_pin(gpu_device *g, progress_report *progress)
{
    host_experts *h = &g->host;
    host_range ranges[COUNT_OF(h->ranges)];
    int count = list_ranges(g->model, ranges);
    size_t done = 0, total = 0;
    for (int i = 0; i < count; i++)
        total += ranges[i].bytes;
    bool refused = !pins_a_page_of(g, ranges[0]);
    while (h->n_ranges < count && !(refused && g->experts.can_miss)) {
        int at_once = MIN(pool_workers(g->workers), count - h->n_ranges);
        pool_run(g->workers, at_once, read_range, ranges + h->n_ranges);
        while (at_once--) {
            done += ranges[h->n_ranges].bytes;
            refused = !add_range(g, ranges[h->n_ranges]);
        }
        if (progress)
            progress("reading experts", done, total);
    }
    if (!refused)
        return true;
    for (int i = 0; g->experts.can_miss && i < h->n_ranges; i++)
        model_drop_pages(g->model, ranges[i].pages, ranges[i].bytes);
    host_experts_release(g);
    return false;
}

/* ---- A store */

static const uint8_t *pin_block(void *context, uint8_t *pages, size_t bytes)
{
    gpu_device *g = context;
    host_range range = {.pages = pages, .bytes = bytes};
    gpu_touch_pages(g, range);
    return g->host.n_ranges < (int)COUNT_OF(g->host.ranges) ? add_range(g, range) : NULL;
}

static const expert_pack *open_pack(gpu_device *g)
{
    host_experts *h = &g->host;
    const char *path = g->experts.policy.pack;
    error why;
    if (!path && pack_default_path(g->model, h->pack_path, &why) && file_exists(h->pack_path))
        path = h->pack_path;
    if (!path || !strcmp(path, "none"))
        return NULL;
    if (pack_open(&h->pack, g->model, path, g->experts.policy.pack_progress, &why))
        return &h->pack;
    device_notice(&g->base, "%s; it is not used", why.text);
    return NULL;
}

static void explain_store(gpu_device *g)
{
    const host_experts *h = &g->host;
    size_t bytes = 0, limit = ram_lock_limit();
    char hint[64] = "";
    for (const host_range *r = h->ranges; r < h->ranges + h->n_ranges; r++)
        bytes += r->bytes;
    if (limit < bytes)
        snprintf(hint, sizeof hint, " (`ulimit -l` allows %zu MiB)", limit / MIB);
    if (!g->experts.policy.stored)
        device_notice(&g->base,
                      "the driver would not pin the model's file, so the experts were read "
                      "into hearth's own RAM");
    if (h->n_pinned < h->n_ranges)
        device_notice(&g->base,
                      "the driver pins %zu%% of the experts in RAM, %zu MiB%s; the CPU computes "
                      "the others' misses",
                      100 * g->base.experts_pinned / bytes, g->base.experts_pinned / MIB, hint);
}

bool host_experts_open_store(gpu_device *g, progress_report *progress, error *err)
{
    host_experts *h = &g->host;
    const residency *r = &g->experts;
    size_t experts = (size_t)model_blocks(g->model) * (size_t)r->cache.stride;
    h->table =
        gpu_alloc(&g->base, MEMORY_PINNED, experts * sizeof *h->table, "the expert table", err);
    uploads_prepare(g);
    store_config config = {
        .cache = &r->cache,
        .unlent_slots = expert_cache_slots_within(&r->cache, r->policy.unlent_bytes),
        .ram_bytes = r->policy.ram_bytes,
        .prefers_all = !r->policy.stored,
        .pack = open_pack(g),
        .table = h->table,
        .timeout = r->policy.timeout / 2, /* so that it is the disk that is named */
        .pin = pin_block,
        .context = g};
    h->store = h->table ? store_new(&config, err) : NULL;
    if (!h->store)
        return false;
    if (!store_load(h->store, !r->policy.no_read_ahead || !r->policy.stored, progress, err)) {
        store_check(h->store, &g->base, err); /* a read may be stuck */
        return false;
    }
    if (h->n_pinned < h->n_ranges && h->n_pinned > 1) { /* the driver needs room for its own pins */
        store_unpin(h->store, h->ranges[h->n_pinned - 1].pages);
        unpin_last(g);
    }
    explain_store(g);
    return true;
}

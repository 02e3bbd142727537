/* host_experts.c - the experts' place in RAM, where the CPU and the card both read them.
 *
 * Best are the file's own pages, pinned. A driver that will not pin those gets copies in memory of
 * its own. When RAM is not to hold every expert, the slots of a store are pinned instead. */
#include <stdlib.h>
#include <string.h>

#include "base/reader.h"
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
    for (const host_range *r = g->host.ranges; r < g->host.ranges + g->host.n_ranges; r++)
        if (r->on_device && holds(r, weights))
            return r->on_device + (weights - r->pages);
    return NULL;
}

void host_experts_release(gpu_device *g)
{
    host_experts *h = &g->host;
    store_free(h->store);
    watch_close(&h->pack.file);
    while (h->n_ranges) {
        const host_range *r = &h->ranges[--h->n_ranges];
        if (r->owner == RANGE_OF_DRIVER)
            g->runtime->release(g->card, (void *)r->pages, true);
        else if (r->on_device)
            g->runtime->unpin(g->card, r->pages);
        if (r->owner == RANGE_OF_OURS)
            pages_free((void *)r->pages, r->bytes);
    }
    h->store = NULL;
    h->reachable = false;
    if (g->model && g->model->shape.experts_used)
        memcpy(h->sets, g->model->experts, (size_t)model_blocks(g->model) * sizeof *h->sets);
}

static void explain_refusal(gpu_device *g, const char *consequence)
{
    size_t limit = ram_lock_limit();
    if (limit == SIZE_MAX)
        device_notice(&g->base, "the driver would not pin the experts' RAM, so %s", consequence);
    else
        device_notice(
            &g->base,
            "the driver would not pin the experts' RAM (`ulimit -l` allows %zu MiB), so %s",
            limit / MIB, consequence);
}

/* ---- All experts */

static void read_range(void *ranges, int index, int worker)
{
    (void)worker;
    const host_range *range = (const host_range *)ranges + index;
    mapping_hint(range->pages, range->bytes, ACCESS_NOW);
}

static void read_ranges(gpu_device *g, host_range *ranges, int count, progress_report *progress)
{
    size_t done = 0, total = 0;
    for (int i = 0; i < count; i++)
        total += ranges[i].bytes;
    for (int first = 0, step = pool_workers(g->workers); first < count; first += step) {
        pool_run(g->workers, MIN(step, count - first), read_range, ranges + first);
        for (int i = first; i < MIN(first + step, count); i++)
            done += ranges[i].bytes;
        if (progress)
            progress("reading experts", done, total);
    }
}

static bool pin_range(gpu_device *g, host_range range)
{
    range.on_device = g->runtime->pin(g->card, range.pages, range.bytes, false);
    if (range.on_device)
        g->host.ranges[g->host.n_ranges++] = range;
    return range.on_device;
}

static bool copy_range(gpu_device *g, host_range range)
{
    host_experts *h = &g->host;
    uint8_t *copy = g->runtime->alloc(g->card, range.bytes + OVERREAD, true);
    if (!copy)
        return false;
    for (int layer = 0; layer < model_blocks(g->model); layer++)
        for (int part = 0; part < EXPERT_PARTS; part++) {
            matrix *w = (matrix *)&h->sets[layer].first + part;
            if (!holds(&range, w->data))
                continue;
            const expert_set *set = &h->sets[layer];
            size_t bytes =
                (size_t)(set->count - 1) * expert_part_of(set, part).step + matrix_bytes(*w);
            w->data = memcpy(copy + (w->data - range.pages), w->data, bytes);
        }
    model_drop_pages(g->model, range.pages, range.bytes);
    h->ranges[h->n_ranges++] = (host_range){copy, copy, range.bytes, RANGE_OF_DRIVER};
    return true;
}

void host_experts_pin(gpu_device *g, progress_report *progress)
{
    host_range ranges[COUNT_OF(g->host.ranges)];
    int count = list_ranges(g->model, ranges), done = 0;
    bool can_miss = g->experts.can_miss;
    read_ranges(g, ranges, count, progress);
    while (done < count &&
           (pin_range(g, ranges[done]) || (can_miss && copy_range(g, ranges[done]))))
        done++;
    g->host.reachable = done == count;
    if (done == count)
        return;
    host_experts_release(g);
    if (can_miss)
        explain_refusal(g, "the CPU computes every miss of a window");
}

/* ---- A store */

/* Our own pages come first, since not every driver's can be the target of a direct read. */
static host_block take_block(void *context, size_t bytes, error *err)
{
    gpu_device *g = context;
    host_experts *h = &g->host;
    if (h->n_ranges == COUNT_OF(h->ranges)) {
        error_write(err, "the experts' RAM would come in more than %d pieces", h->n_ranges);
        return (host_block){0};
    }
    uint8_t *pages = pages_alloc(bytes, "the experts in RAM", err), *drivers;
    host_range range = {pages, NULL, bytes, RANGE_OF_OURS};
    if (!pages)
        return (host_block){0};
    gpu_touch_pages(g, range);
    range.on_device = g->runtime->pin(g->card, pages, bytes, false);
    if (!range.on_device && (drivers = g->runtime->alloc(g->card, bytes + DISK_PAGE, true))) {
        pages_free(pages, bytes);
        pages = drivers + -(uintptr_t)drivers % DISK_PAGE;
        range = (host_range){drivers, drivers, bytes, RANGE_OF_DRIVER};
    }
    h->ranges[h->n_ranges++] = range;
    h->reachable |= range.on_device != NULL;
    return (host_block){pages, range.owner == RANGE_OF_DRIVER ? pages : range.on_device};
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

bool host_experts_open_store(gpu_device *g, error *err)
{
    host_experts *h = &g->host;
    const residency *r = &g->experts;
    size_t experts = (size_t)model_blocks(g->model) * (size_t)r->cache.stride;
    h->table =
        gpu_alloc(&g->base, MEMORY_SHARED, experts * sizeof *h->table, "the expert table", err);
    store_config config = {.cache = &r->cache,
                           .unlent_slots = cache_slots_within(&r->cache, r->policy.unlent_bytes),
                           .ram_bytes = r->policy.ram_bytes,
                           .pack = open_pack(g),
                           .table = h->table,
                           .patience =
                               r->policy.patience / 2, /* so that it is the disk that is named */
                           .take_block = take_block,
                           .context = g};
    h->store = h->table ? store_new(&config, err) : NULL;
    if (h->store && !h->ranges[h->n_ranges - 1].on_device)
        explain_refusal(g, "the CPU computes more of the misses");
    return h->store;
}

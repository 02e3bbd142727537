#include "engine/kv_pages.h"

#include "device/op_math.h"
#include "engine/internal.h"

/* A page is about a 64th of the context, within these powers of two. */
enum { PAGES_A_CONTEXT = 64, LEAST_SHIFT = 5, MOST_SHIFT = 10 };

_Static_assert((1 << LEAST_SHIFT) % (KV_LINE * KV_WAYS) == 0, "pages make whole sets");

static size_t sets_bytes(const engine *e)
{
    return (size_t)(e->plan.kv_resident / (KV_LINE * KV_WAYS)) * sizeof(kv_set);
}

static size_t table_bytes(const engine *e)
{
    return (size_t)e->config.slots * (size_t)e->pages.row * sizeof *e->pages.table;
}

/* How many pages of a kind go with so many runs of cells. */
static int pages_for(const engine *e, page_kind kind, int runs)
{
    const kv_pages *k = &e->pages;
    const attention_shape *a = &e->model->shape.attention;
    int near = e->plan.kv_resident / e->plan.kv_page;
    if (kind != PAGES_KEYS)
        return kind == PAGES_NEAR ? MIN(runs, near) : runs > near ? runs : 0;
    int blocks = a->index_heads ? runs * e->plan.kv_page / a->index_block : 0;
    return DIV_UP(blocks, 1 << k->arrays[PAGES_KEYS].shift);
}

/* ---- The plan */

static void shape_pages(engine *e)
{
    kv_pages *k = &e->pages;
    const attention_shape *a = &e->model->shape.attention;
    paged cells = {.shift = LEAST_SHIFT, .item_bytes = kv_cell_bytes(e->config.kv, a)};
    paged keys = {.item_bytes = a->index_size * (int)sizeof(uint16_t)};
    while (cells.shift < MOST_SHIFT && PAGES_A_CONTEXT << cells.shift < e->plan.context)
        cells.shift++;
    while (keys.item_bytes && keys.item_bytes << (keys.shift + 1) <= cells.item_bytes
                                                                         << cells.shift)
        keys.shift++;
    k->arrays[PAGES_NEAR] = k->arrays[PAGES_FAR] = cells;
    k->arrays[PAGES_KEYS] = keys;
    k->layers = k->row = 0;
    for (int i = 0; i < model_blocks(e->model); i++)
        if (e->model->layers[i].attention.q.data)
            e->state[i].kv_layer = k->layers++;
    k->layer_bytes = (size_t)cells.item_bytes << cells.shift;
    k->page_bytes = k->layer_bytes * (size_t)k->layers;
    e->plan.kv_page = 1 << cells.shift;
}

void kv_pages_plan(engine *e, int resident)
{
    kv_pages *k = &e->pages;
    memory_plan *p = &e->plan;
    shape_pages(e);
    p->kv_resident = ROUND_UP(resident ? MIN(resident, p->context) : p->context, p->kv_page);
    for (page_kind kind = 0; kind < PAGE_KINDS; kind++) {
        k->first[kind] = k->row;
        k->row += k->most[kind] = pages_for(e, kind, DIV_UP(p->context, p->kv_page));
    }
    size_t slots = (size_t)e->config.slots;
    p->kv = slots * (size_t)(k->most[PAGES_NEAR] + k->most[PAGES_KEYS]) * k->page_bytes;
    p->far_kv = slots * (size_t)k->most[PAGES_FAR] * k->page_bytes;
}

bool kv_pages_start(engine *e, error *err)
{
    kv_pages *k = &e->pages;
    size_t entries = (size_t)e->config.slots * (size_t)k->row;
    k->table = ARENA_NEW(&e->memory, uint8_t *, entries, err);
    k->entries = ARENA_NEW(&e->memory, int, entries, err);
    k->fresh_sets = arena_alloc(&e->memory, sets_bytes(e), (size_t)k->layers, err);
    return k->table && k->entries && k->fresh_sets;
}

void kv_pages_cut(engine *e, carver *c)
{
    kv_pages *k = &e->pages;
    k->device_table = carve(c, table_bytes(e));
    if (!k->most[PAGES_FAR])
        return;
    k->sets = memory_carve_slots(e, c, sets_bytes(e) * (size_t)k->layers);
    k->wanted = memory_carve_slots(e, c, (size_t)DIV_UP(e->plan.context, KV_LINE));
}

/* ---- Views */

static paged array_of(const kv_pages *k, uint8_t *const *table, page_kind kind, int layer)
{
    paged array = k->arrays[kind];
    array.pages = table + k->first[kind];
    array.step = k->row;
    array.offset = (size_t)layer * k->layer_bytes;
    return array;
}

paged kv_pages_on_host(const engine *e, page_kind kind, int layer)
{
    return array_of(&e->pages, e->pages.table, kind, layer);
}

paged kv_pages_keys(const engine *e, int layer)
{
    return array_of(&e->pages, e->pages.device_table, PAGES_KEYS, layer);
}

kv_store kv_pages_store(const engine *e, int layer, bool streams)
{
    const kv_pages *k = &e->pages;
    kv_store kv = {.type = e->config.kv, .near = array_of(k, k->device_table, PAGES_NEAR, layer)};
    if (!streams)
        return kv;
    kv.streams = true;
    kv.far = array_of(k, k->device_table, PAGES_FAR, layer);
    kv.near_cells = e->plan.kv_resident;
    kv.sets = (per_slot){k->sets.base + (size_t)layer * sets_bytes(e), k->sets.step};
    kv.wanted = k->wanted;
    return kv;
}

bool kv_pages_stream(const engine *e, int slot)
{
    return pages_for(e, PAGES_FAR, e->pages.held[slot]);
}

/* ---- Taking pages and giving them back */

static int entry_of(const kv_pages *k, int slot, page_kind kind, int page)
{
    return slot * k->row + k->first[kind] + page;
}

static void copy_runs(engine *e, int slot, page_kind to, page_kind from, int runs)
{
    const kv_pages *k = &e->pages;
    for (int i = 0; i < runs; i++)
        e->device->ops->copy(e->device, k->table[entry_of(k, slot, to, i)],
                             k->table[entry_of(k, slot, from, i)], k->page_bytes);
}

static void reload(engine *e, int slot, int runs)
{
    const kv_pages *k = &e->pages;
    copy_runs(e, slot, PAGES_NEAR, PAGES_FAR, pages_for(e, PAGES_NEAR, runs));
    e->device->ops->copy(e->device, of_slot(k->sets, slot), k->fresh_sets,
                         sets_bytes(e) * (size_t)k->layers);
}

void kv_pages_reload(engine *e, int slot)
{
    if (kv_pages_stream(e, slot))
        reload(e, slot, e->pages.held[slot]);
}

static void drop_far(engine *e, int slot, int from, int to)
{
    kv_pages *k = &e->pages;
    for (int i = from; i < to; i++) {
        e->device->ops->drop_far_page(e->device, slot * k->most[PAGES_FAR] + i);
        k->table[entry_of(k, slot, PAGES_FAR, i)] = NULL;
    }
}

static bool take_far(engine *e, int slot, int from, int to, error *err)
{
    kv_pages *k = &e->pages;
    for (int i = from; i < to; i++) {
        uint8_t *page =
            e->device->ops->take_far_page(e->device, slot * k->most[PAGES_FAR] + i, err);
        if (!page) {
            drop_far(e, slot, from, i);
            return false;
        }
        k->table[entry_of(k, slot, PAGES_FAR, i)] = page;
    }
    return true;
}

/* The lowest pages move up into the gaps, so that experts get one piece back. */
static void close_gaps(engine *e)
{
    kv_pages *k = &e->pages;
    for (int i = 0; i < k->count; i++) {
        while (k->count > i && !k->table[k->entries[k->count - 1]])
            k->count--;
        if (i == k->count || k->table[k->entries[i]])
            continue;
        uint8_t *gap = e->device->pool_end - (size_t)(i + 1) * k->page_bytes;
        k->entries[i] = k->entries[--k->count];
        e->device->ops->copy(e->device, gap, k->table[k->entries[i]], k->page_bytes);
        k->table[k->entries[i]] = gap;
    }
}

/* Brings a slot's pages on the device to so many runs, and tells the device of all changes. */
static void resize(engine *e, int slot, int runs)
{
    kv_pages *k = &e->pages;
    device *d = e->device;
    for (page_kind kind = 0; kind < PAGES_FAR; kind++) {
        int held = pages_for(e, kind, k->held[slot]), wanted = pages_for(e, kind, runs);
        for (int i = wanted; i < held; i++)
            k->table[entry_of(k, slot, kind, i)] = NULL;
        for (int i = held; i < wanted; i++) {
            k->entries[k->count++] = entry_of(k, slot, kind, i);
            k->table[entry_of(k, slot, kind, i)] = d->pool_end - (size_t)k->count * k->page_bytes;
        }
    }
    close_gaps(e);
    k->held[slot] = runs;
    d->ops->size_kv(d, (size_t)k->count * k->page_bytes);
    d->ops->copy(d, k->device_table, k->table, table_bytes(e));
}

bool kv_pages_grow(engine *e, int slot, int positions, error *err)
{
    int held = e->pages.held[slot], runs = DIV_UP(positions, e->plan.kv_page);
    int far_held = pages_for(e, PAGES_FAR, held), far = pages_for(e, PAGES_FAR, runs);
    if (runs <= held)
        return true;
    if (!take_far(e, slot, far_held, far, err))
        return false;
    if (far && !far_held)
        copy_runs(e, slot, PAGES_FAR, PAGES_NEAR, held);
    resize(e, slot, runs);
    return true;
}

void kv_pages_trim(engine *e, int slot, int positions)
{
    int held = e->pages.held[slot], runs = DIV_UP(positions, e->plan.kv_page);
    int far_held = pages_for(e, PAGES_FAR, held), far = pages_for(e, PAGES_FAR, runs);
    if (runs >= held)
        return;
    if (far_held && !far)
        reload(e, slot, runs);
    drop_far(e, slot, far, far_held);
    resize(e, slot, runs);
}

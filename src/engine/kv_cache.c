#include "engine/kv_cache.h"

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
    return (size_t)e->config.n_seqs * (size_t)e->pages.row * sizeof *e->pages.table;
}

/* How many pages of a kind go with so many runs of cells. */
static int pages_for(const engine *e, page_kind kind, int runs)
{
    const kv_cache *k = &e->pages;
    const attention_shape *a = &e->model->shape.attention;
    int vram = e->plan.kv_resident / e->plan.kv_page;
    if (kind != PAGES_KEYS)
        return kind == PAGES_VRAM ? MIN(runs, vram) : runs > vram ? runs : 0;
    int blocks = a->index_heads ? runs * e->plan.kv_page / a->index_block : 0;
    return DIV_UP(blocks, 1 << k->arrays[PAGES_KEYS].shift);
}

/* ---- The plan */

static void shape_pages(engine *e)
{
    kv_cache *k = &e->pages;
    const attention_shape *a = &e->model->shape.attention;
    paged cells = {.shift = LEAST_SHIFT, .item_bytes = kv_cell_bytes(e->config.kv, a)};
    paged keys = {.item_bytes = a->index_size * (int)sizeof(uint16_t)};
    while (cells.shift < MOST_SHIFT && PAGES_A_CONTEXT << cells.shift < e->plan.context)
        cells.shift++;
    while (keys.item_bytes && keys.item_bytes << (keys.shift + 1) <= cells.item_bytes
                                                                         << cells.shift)
        keys.shift++;
    k->arrays[PAGES_VRAM] = k->arrays[PAGES_HOST] = cells;
    k->arrays[PAGES_KEYS] = keys;
    k->layers = k->row = 0;
    for (int i = 0; i < model_blocks(e->model); i++)
        if (e->model->layers[i].attention.q.data)
            e->state[i].kv_layer = k->layers++;
    k->layer_bytes = (size_t)cells.item_bytes << cells.shift;
    k->page_bytes = k->layer_bytes * (size_t)k->layers;
    e->plan.kv_page = 1 << cells.shift;
}

void kv_cache_plan(engine *e, int resident)
{
    kv_cache *k = &e->pages;
    memory_plan *p = &e->plan;
    shape_pages(e);
    p->kv_resident = ROUND_UP(resident ? MIN(resident, p->context) : p->context, p->kv_page);
    for (page_kind kind = 0; kind < PAGE_KINDS; kind++) {
        k->first[kind] = k->row;
        k->row += k->most[kind] = pages_for(e, kind, DIV_UP(p->context, p->kv_page));
    }
    size_t slots = (size_t)e->config.n_seqs;
    p->kv = slots * (size_t)(k->most[PAGES_VRAM] + k->most[PAGES_KEYS]) * k->page_bytes;
    p->host_kv = slots * (size_t)k->most[PAGES_HOST] * k->page_bytes;
}

bool kv_cache_start(engine *e, error *err)
{
    kv_cache *k = &e->pages;
    size_t entries = (size_t)e->config.n_seqs * (size_t)k->row;
    k->table = ARENA_NEW(&e->memory, uint8_t *, entries, err);
    k->entries = ARENA_NEW(&e->memory, int, entries, err);
    k->fresh_sets = arena_alloc(&e->memory, sets_bytes(e), (size_t)k->layers, err);
    return k->table && k->entries && k->fresh_sets;
}

void kv_cache_lay_out(engine *e, bump *c)
{
    kv_cache *k = &e->pages;
    k->device_table = bump_alloc(c, table_bytes(e));
    if (!k->most[PAGES_HOST])
        return;
    k->sets = lay_out_sequences(e, c, sets_bytes(e) * (size_t)k->layers);
    k->wanted = lay_out_sequences(e, c, (size_t)DIV_UP(e->plan.context, KV_LINE));
}

/* ---- Views */

static paged array_of(const kv_cache *k, uint8_t *const *table, page_kind kind, int layer)
{
    paged array = k->arrays[kind];
    array.pages = table + k->first[kind];
    array.step = k->row;
    array.offset = (size_t)layer * k->layer_bytes;
    return array;
}

paged kv_cache_on_host(const engine *e, page_kind kind, int layer)
{
    return array_of(&e->pages, e->pages.table, kind, layer);
}

paged kv_cache_keys(const engine *e, int layer)
{
    return array_of(&e->pages, e->pages.device_table, PAGES_KEYS, layer);
}

kv_store kv_cache_store(const engine *e, int layer, bool streams)
{
    const kv_cache *k = &e->pages;
    kv_store kv = {.type = e->config.kv, .vram = array_of(k, k->device_table, PAGES_VRAM, layer)};
    if (!streams)
        return kv;
    kv.offloaded = true;
    kv.host = array_of(k, k->device_table, PAGES_HOST, layer);
    kv.vram_cells = e->plan.kv_resident;
    kv.sets = (per_sequence){k->sets.base + (size_t)layer * sets_bytes(e), k->sets.step};
    kv.wanted = k->wanted;
    return kv;
}

bool kv_is_offloaded(const engine *e, int seq_id)
{
    return pages_for(e, PAGES_HOST, e->pages.held[seq_id]);
}

/* ---- Taking pages and giving them back */

static int entry_of(const kv_cache *k, int seq_id, page_kind kind, int page)
{
    return seq_id * k->row + k->first[kind] + page;
}

static void copy_runs(engine *e, int seq_id, page_kind to, page_kind from, int runs)
{
    const kv_cache *k = &e->pages;
    for (int i = 0; i < runs; i++)
        e->device->ops->copy(e->device, k->table[entry_of(k, seq_id, to, i)],
                             k->table[entry_of(k, seq_id, from, i)], k->page_bytes);
}

static void reload(engine *e, int seq_id, int runs)
{
    const kv_cache *k = &e->pages;
    copy_runs(e, seq_id, PAGES_VRAM, PAGES_HOST, pages_for(e, PAGES_VRAM, runs));
    e->device->ops->copy(e->device, of_sequence(k->sets, seq_id), k->fresh_sets,
                         sets_bytes(e) * (size_t)k->layers);
}

void kv_cache_reload(engine *e, int seq_id)
{
    if (kv_is_offloaded(e, seq_id))
        reload(e, seq_id, e->pages.held[seq_id]);
}

static void drop_host(engine *e, int seq_id, int from, int to)
{
    kv_cache *k = &e->pages;
    for (int i = from; i < to; i++) {
        e->device->ops->drop_host_page(e->device, seq_id * k->most[PAGES_HOST] + i);
        k->table[entry_of(k, seq_id, PAGES_HOST, i)] = NULL;
    }
}

static bool take_host(engine *e, int seq_id, int from, int to, error *err)
{
    kv_cache *k = &e->pages;
    for (int i = from; i < to; i++) {
        uint8_t *page =
            e->device->ops->take_host_page(e->device, seq_id * k->most[PAGES_HOST] + i, err);
        if (!page) {
            drop_host(e, seq_id, from, i);
            return false;
        }
        k->table[entry_of(k, seq_id, PAGES_HOST, i)] = page;
    }
    return true;
}

/* The lowest pages move up into the gaps, so that experts get one piece back. */
static void close_gaps(engine *e)
{
    kv_cache *k = &e->pages;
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
static void resize(engine *e, int seq_id, int runs)
{
    kv_cache *k = &e->pages;
    device *d = e->device;
    for (page_kind kind = 0; kind < PAGES_HOST; kind++) {
        int held = pages_for(e, kind, k->held[seq_id]), wanted = pages_for(e, kind, runs);
        for (int i = wanted; i < held; i++)
            k->table[entry_of(k, seq_id, kind, i)] = NULL;
        for (int i = held; i < wanted; i++) {
            k->entries[k->count++] = entry_of(k, seq_id, kind, i);
            k->table[entry_of(k, seq_id, kind, i)] = d->pool_end - (size_t)k->count * k->page_bytes;
        }
    }
    close_gaps(e);
    k->held[seq_id] = runs;
    d->ops->size_kv(d, (size_t)k->count * k->page_bytes);
    d->ops->copy(d, k->device_table, k->table, table_bytes(e));
}

bool kv_cache_grow(engine *e, int seq_id, int positions, error *err)
{
    int held = e->pages.held[seq_id], runs = DIV_UP(positions, e->plan.kv_page);
    int host_held = pages_for(e, PAGES_HOST, held), host = pages_for(e, PAGES_HOST, runs);
    if (runs <= held)
        return true;
    if (!take_host(e, seq_id, host_held, host, err))
        return false;
    if (host && !host_held)
        copy_runs(e, seq_id, PAGES_HOST, PAGES_VRAM, held);
    resize(e, seq_id, runs);
    return true;
}

void kv_cache_trim(engine *e, int seq_id, int positions)
{
    int held = e->pages.held[seq_id], runs = DIV_UP(positions, e->plan.kv_page);
    int host_held = pages_for(e, PAGES_HOST, held), host = pages_for(e, PAGES_HOST, runs);
    if (runs >= held)
        return;
    if (host_held && !host)
        reload(e, seq_id, runs);
    drop_host(e, seq_id, host, host_held);
    resize(e, seq_id, runs);
}

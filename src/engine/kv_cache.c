#include "engine/kv_cache.h"

#include "base/system.h"
#include "device/op_math.h"
#include "engine/layout.h"

/* A page is about a 64th of the context, within these powers of two. */
enum { PAGES_A_CONTEXT = 64, LEAST_SHIFT = 5, MOST_SHIFT = 10 };

_Static_assert((1 << LEAST_SHIFT) % (KV_LINE * KV_WAYS) == 0, "pages make whole sets");

/* ---- Sizes */

static size_t sets_bytes(const kv_shape *s)
{
    return (size_t)(s->resident / (KV_LINE * KV_WAYS)) * sizeof(kv_set);
}

static size_t page_table_bytes(const kv_shape *s)
{
    return (size_t)s->n_seqs * (size_t)s->row * sizeof(uint8_t *);
}

/* How many pages of a kind go with so many runs of cells. */
static int pages_for(const kv_shape *s, page_kind kind, int runs)
{
    int resident_runs = s->resident / s->page;
    if (kind == PAGES_VRAM)
        return MIN(runs, resident_runs);
    if (kind == PAGES_HOST) /* RAM has all of a sequence, or none */
        return runs > resident_runs ? runs : 0;
    int blocks = s->index_block ? runs * s->page / s->index_block : 0;
    return DIV_UP(blocks, 1 << s->arrays[PAGES_KEYS].shift);
}

kv_shape kv_shape_for(const model *m, kv_type type, int n_seqs, int context, int resident)
{
    const attention_shape *a = &m->shape.attention;
    paged cells = {.shift = LEAST_SHIFT, .item_bytes = kv_cell_bytes(type, a)};
    paged keys = {.item_bytes = a->index_size * (int)sizeof(uint16_t)};
    while (cells.shift < MOST_SHIFT && PAGES_A_CONTEXT << cells.shift < context)
        cells.shift++;
    int layer_bytes = cells.item_bytes << cells.shift;
    while (keys.item_bytes && keys.item_bytes << (keys.shift + 1) <= layer_bytes)
        keys.shift++;
    kv_shape s = {.type = type,
                  .n_seqs = n_seqs,
                  .context = context,
                  .page = 1 << cells.shift,
                  .index_block = a->index_heads ? a->index_block : 0,
                  .layer_bytes = (size_t)layer_bytes,
                  .arrays = {[PAGES_VRAM] = cells, [PAGES_KEYS] = keys, [PAGES_HOST] = cells}};
    for (int i = 0; i < model_blocks(m); i++)
        s.layers += m->layers[i].attention.q.data != NULL;
    s.page_bytes = s.layer_bytes * (size_t)s.layers;
    s.resident = ROUND_UP(resident && s.layers ? MIN(resident, context) : context, s.page);
    for (page_kind kind = 0; kind < PAGE_KINDS; kind++) {
        s.first[kind] = s.row;
        s.row += s.most[kind] = pages_for(&s, kind, DIV_UP(context, s.page));
    }
    return s;
}

size_t kv_most_device_bytes(const kv_shape *s)
{
    return (size_t)s->n_seqs * (size_t)(s->most[PAGES_VRAM] + s->most[PAGES_KEYS]) * s->page_bytes;
}

size_t kv_most_host_bytes(const kv_shape *s)
{
    return (size_t)s->n_seqs * (size_t)s->most[PAGES_HOST] * s->page_bytes;
}

static void lay_out_tables(kv_cache *k, bump *c)
{
    const kv_shape *s = &k->shape;
    k->device_table = bump_alloc(c, page_table_bytes(s));
    if (!s->most[PAGES_HOST])
        return;
    k->sets = lay_out_sequences(s->n_seqs, c, sets_bytes(s) * (size_t)s->layers);
    k->wanted = lay_out_sequences(s->n_seqs, c, (size_t)DIV_UP(s->context, KV_LINE));
}

size_t kv_table_bytes(const kv_shape *s)
{
    bump c = {0};
    lay_out_tables(&(kv_cache){.shape = *s}, &c);
    return c.used;
}

/* ---- Views */

static paged array_of(const kv_cache *k, uint8_t *const *table, page_kind kind, int layer)
{
    paged array = k->shape.arrays[kind];
    array.pages = table + k->shape.first[kind];
    array.step = k->shape.row;
    array.offset = (size_t)layer * k->shape.layer_bytes;
    return array;
}

paged kv_cache_on_host(const kv_cache *k, page_kind kind, int layer)
{
    return array_of(k, k->table, kind, layer);
}

paged kv_cache_keys(const kv_cache *k, int layer)
{
    return array_of(k, k->device_table, PAGES_KEYS, layer);
}

kv_store kv_cache_store(const kv_cache *k, int layer, bool offloaded)
{
    kv_store kv = {.type = k->shape.type, .vram = array_of(k, k->device_table, PAGES_VRAM, layer)};
    if (!offloaded)
        return kv;
    kv.offloaded = true;
    kv.host = array_of(k, k->device_table, PAGES_HOST, layer);
    kv.vram_cells = k->shape.resident;
    kv.sets = (per_sequence){k->sets.base + (size_t)layer * sets_bytes(&k->shape), k->sets.step};
    kv.wanted = k->wanted;
    return kv;
}

bool kv_is_offloaded(const kv_cache *k, int seq_id)
{
    return pages_for(&k->shape, PAGES_HOST, k->held[seq_id]);
}

/* ---- Taking pages and giving them back */

static int entry_of(const kv_cache *k, int seq_id, page_kind kind, int page)
{
    return seq_id * k->shape.row + k->shape.first[kind] + page;
}

static void copy_runs(kv_cache *k, int seq_id, page_kind to, page_kind from, int runs)
{
    for (int i = 0; i < runs; i++)
        k->device->ops->copy(k->device, k->table[entry_of(k, seq_id, to, i)],
                             k->table[entry_of(k, seq_id, from, i)], k->shape.page_bytes);
}

static void reload(kv_cache *k, int seq_id, int runs)
{
    copy_runs(k, seq_id, PAGES_VRAM, PAGES_HOST, pages_for(&k->shape, PAGES_VRAM, runs));
    k->device->ops->copy(k->device, of_sequence(k->sets, seq_id), k->fresh_sets,
                         sets_bytes(&k->shape) * (size_t)k->shape.layers);
}

void kv_cache_reload(kv_cache *k, int seq_id)
{
    if (kv_is_offloaded(k, seq_id))
        reload(k, seq_id, k->held[seq_id]);
}

static size_t host_page_step(const kv_shape *s)
{
    return ROUND_UP(s->page_bytes, LARGEST_PAGE);
}

static size_t host_range_bytes(const kv_shape *s)
{
    return (size_t)(s->n_seqs * s->most[PAGES_HOST]) * host_page_step(s);
}

static uint8_t *host_page(const kv_cache *k, int seq_id, int page)
{
    size_t index = (size_t)seq_id * (size_t)k->shape.most[PAGES_HOST] + (size_t)page;
    return k->host_range + index * host_page_step(&k->shape);
}

static void drop_host(kv_cache *k, int seq_id, int from, int to)
{
    device *d = k->device;
    for (int i = from; i < to; i++) {
        int entry = entry_of(k, seq_id, PAGES_HOST, i);
        if (k->pinned[entry].of_driver)
            d->ops->release(d, k->table[entry]);
        else
            d->card->unpin(d, host_page(k, seq_id, i));
        mapping_hint(host_page(k, seq_id, i), host_page_step(&k->shape), ACCESS_DONE);
        k->table[entry] = NULL;
        k->pinned[entry] = (pinned_pages){0};
    }
}

static bool take_host(kv_cache *k, int seq_id, int from, int to, error *err)
{
    size_t bytes = host_page_step(&k->shape);
    for (int i = from; i < to; i++) {
        pinned_pages page =
            store_pin_other(k->pool->experts->store, k->device, host_page(k, seq_id, i), bytes);
        if (!page.on_device) {
            drop_host(k, seq_id, from, i);
            return error_set(err, "cannot have %zu MiB more of pinned RAM for the KV cache",
                             DIV_UP(bytes, MIB));
        }
        int entry = entry_of(k, seq_id, PAGES_HOST, i);
        k->table[entry] = page.of_driver ? page.on_device : host_page(k, seq_id, i);
        k->pinned[entry] = page;
    }
    return true;
}

/* The lowest pages move up into the gaps, so that experts get one piece back. */
static void close_gaps(kv_cache *k)
{
    for (int i = 0; i < k->count; i++) {
        while (k->count > i && !k->table[k->entries[k->count - 1]])
            k->count--;
        if (i == k->count || k->table[k->entries[i]])
            continue;
        uint8_t *gap = vram_pool_end(k->pool) - (size_t)(i + 1) * k->shape.page_bytes;
        k->entries[i] = k->entries[--k->count];
        k->device->ops->copy(k->device, gap, k->table[k->entries[i]], k->shape.page_bytes);
        k->table[k->entries[i]] = gap;
    }
}

/* Brings a sequence's pages on the device to so many runs, and tells the device of all changes. */
static void resize(kv_cache *k, int seq_id, int runs)
{
    device *d = k->device;
    for (page_kind kind = 0; kind < PAGES_HOST; kind++) {
        int held = pages_for(&k->shape, kind, k->held[seq_id]),
            wanted = pages_for(&k->shape, kind, runs);
        for (int i = wanted; i < held; i++)
            k->table[entry_of(k, seq_id, kind, i)] = NULL;
        for (int i = held; i < wanted; i++) {
            k->entries[k->count++] = entry_of(k, seq_id, kind, i);
            k->table[entry_of(k, seq_id, kind, i)] =
                vram_pool_end(k->pool) - (size_t)k->count * k->shape.page_bytes;
        }
    }
    close_gaps(k);
    k->held[seq_id] = runs;
    vram_pool_size_kv(k->pool, (size_t)k->count * k->shape.page_bytes);
    for (int entry = 0; entry < k->shape.n_seqs * k->shape.row; entry++)
        k->sent[entry] = k->pinned[entry].on_device ? k->pinned[entry].on_device : k->table[entry];
    d->ops->copy(d, k->device_table, k->sent, page_table_bytes(&k->shape));
}

bool kv_cache_grow(kv_cache *k, int seq_id, int positions, error *err)
{
    int held = k->held[seq_id], runs = DIV_UP(positions, k->shape.page);
    int host_held = pages_for(&k->shape, PAGES_HOST, held),
        host = pages_for(&k->shape, PAGES_HOST, runs);
    if (runs <= held)
        return true;
    if (!take_host(k, seq_id, host_held, host, err))
        return false;
    if (host && !host_held)
        copy_runs(k, seq_id, PAGES_HOST, PAGES_VRAM, held);
    resize(k, seq_id, runs);
    return true;
}

void kv_cache_trim(kv_cache *k, int seq_id, int positions)
{
    int held = k->held[seq_id], runs = DIV_UP(positions, k->shape.page);
    int host_held = pages_for(&k->shape, PAGES_HOST, held),
        host = pages_for(&k->shape, PAGES_HOST, runs);
    if (runs >= held)
        return;
    if (host_held && !host)
        reload(k, seq_id, runs);
    drop_host(k, seq_id, host, host_held);
    resize(k, seq_id, runs);
}

/* ---- Making one */

bool kv_cache_start(kv_cache *k, kv_shape shape, device *d, vram_pool *lender, arena *memory,
                    error *err)
{
    size_t entries = (size_t)shape.n_seqs * (size_t)shape.row;
    *k = (kv_cache){.shape = shape, .device = d, .pool = lender};
    k->table = ARENA_NEW(memory, uint8_t *, entries, err);
    k->entries = ARENA_NEW(memory, int, entries, err);
    k->sent = ARENA_NEW(memory, uint8_t *, entries, err);
    k->pinned = ARENA_NEW(memory, pinned_pages, entries, err);
    k->fresh_sets = arena_alloc(memory, sets_bytes(&shape), (size_t)shape.layers, err);
    k->host_range = pages_reserve(host_range_bytes(&shape), "the KV cache", err);
    bump c = {.block = d->ops->alloc(d, MEMORY_DEVICE, kv_table_bytes(&shape) + OVERREAD,
                                     "the KV cache's tables", err)};
    lay_out_tables(k, &c);
    return k->table && k->entries && k->sent && k->pinned && k->fresh_sets && k->host_range &&
           c.block;
}

void kv_cache_free(kv_cache *k)
{
    for (int seq_id = 0; seq_id < k->shape.n_seqs; seq_id++)
        drop_host(k, seq_id, 0, pages_for(&k->shape, PAGES_HOST, k->held[seq_id]));
    pages_free(k->host_range, host_range_bytes(&k->shape));
}

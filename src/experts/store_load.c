/* store_load.c - the store's RAM: taking it, filling it at the start, and pinning it.
 *
 * A driver may pin only so much. So the RAM comes in blocks, in the order of their use to a GPU:
 * the transit slots, and then each size class from its hottest experts to its coldest, all classes
 * at one pace. Later blocks are read from the disk while an earlier one is pinned. */
#include <stdlib.h>

#include "base/system.h"
#include "experts/store_internal.h"

enum { BLOCKS = 128, BLOCKS_AHEAD = 3 };

static size_t class_bytes(const slot_class *c)
{
    return (size_t)(c->end - c->first) * c->slot_bytes;
}

static int by_rank(const void *first, const void *second)
{
    const slot_block *a = first, *b = second;
    return a->rank != b->rank ? (a->rank > b->rank) - (a->rank < b->rank) : b->first - a->first;
}

static bool cut_blocks(expert_store *s, error *err)
{
    const slot_class *transit = &s->classes[s->n_classes];
    size_t total = 0;
    for (const slot_class *c = s->classes; c <= transit; c++)
        total += class_bytes(c);
    s->blocks = ARENA_NEW(&s->memory, slot_block, (size_t)(BLOCKS + s->n_classes + 1), err);
    for (const slot_class *c = s->classes; s->blocks && c <= transit; c++) {
        int at_once = (int)DIV_UP(DIV_UP(total, BLOCKS), c->slot_bytes);
        for (int first = c->first; first < c->end; first += at_once) {
            int end = MIN(first + at_once, c->end);
            s->blocks[s->n_blocks++] = (slot_block){
                .bytes = (size_t)(end - first) * c->slot_bytes,
                .first = first,
                .end = end,
                .rank = c == transit ? -1 : (double)(first - c->first) / (c->end - c->first)};
        }
    }
    return s->blocks;
}

bool store_take_blocks(expert_store *s, error *err)
{
    if (!cut_blocks(s, err))
        return false;
    qsort(s->blocks, (size_t)s->n_blocks, sizeof *s->blocks, by_rank);
    for (slot_block *b = s->blocks; b < s->blocks + s->n_blocks; b++) {
        b->pages = pages_alloc(b->bytes, "the experts in RAM", err);
        if (!b->pages)
            return false;
        for (int slot = b->first; slot < b->end; slot++) {
            size_t at = b->bytes / (size_t)(b->end - b->first) * (size_t)(slot - b->first);
            s->slots[slot] =
                (ram_slot){.store = s, .memory = b->pages + at, .block = b, .expert = NOWHERE};
            s->tenants[slot] = NOWHERE;
        }
    }
    return true;
}

/* ---- Who starts where */

typedef struct {
    float heat;
    int index, expert; /* the first is within its layer, so that ties go to all layers in turn */
} candidate_tenant;

static int hottest_first(const void *first, const void *second)
{
    const candidate_tenant *a = first, *b = second;
    if (a->heat != b->heat)
        return a->heat < b->heat ? 1 : -1;
    return a->index != b->index ? a->index - b->index : a->expert - b->expert;
}

/* If every expert has a slot, the very hottest take the last ones: VRAM will hold those. */
static void deal_class(expert_store *s, int size_class, candidate_tenant *list)
{
    const slot_class *c = &s->classes[size_class];
    int count = 0, in_vram = 0;
    for (int layer = 0; layer < model_blocks(s->model); layer++)
        for (int i = 0, e = layer * s->stride; i < s->model->experts[layer].count; i++, e++)
            if (class_of(s, e) == size_class && !s->covered[e])
                list[count++] = (candidate_tenant){.heat = s->heat[e], .index = i, .expert = e};
    qsort(list, (size_t)count, sizeof *list, hottest_first);
    for (int slot = 0; s->holds_all && slot < s->config.unlent_slots; slot++)
        in_vram += s->config.cache->slots[slot].size_class == size_class;
    for (int i = 0; i < MIN(count, c->end - c->first); i++)
        store_move_in(s, c->first + i, list[(in_vram + i) % count].expert);
}

static bool deal(expert_store *s, error *err)
{
    arena scratch = {0};
    candidate_tenant *list =
        ARENA_NEW(&scratch, candidate_tenant, (size_t)(model_blocks(s->model) * s->stride), err);
    bool ok = list;
    for (int size_class = 0; ok && size_class < s->n_classes; size_class++)
        deal_class(s, size_class, list);
    arena_free(&scratch);
    return ok;
}

/* ---- Reading and pinning */

static void start_block(expert_store *s, const slot_block *b)
{
    for (int slot = b->first; slot < b->end; slot++)
        if (s->tenants[slot] != NOWHERE)
            store_start_read(s, slot, s->tenants[slot], true);
}

static void finish_block(expert_store *s, slot_block *b)
{
    for (int slot = b->first; slot < b->end; slot++)
        while (!s->failed && s->slots[slot].reads_left)
            store_await(s, clock_seconds());
    if (s->failed)
        return;
    monitor_leave(&s->lock);
    const uint8_t *on_device = s->config.pin(s->config.context, b->pages, b->bytes);
    monitor_enter(&s->lock);
    b->on_device = on_device;
    for (int slot = b->first; slot < b->end; slot++)
        store_publish(s, slot);
}

/* Threads do the loading, and not a ring, so that new pages are cleared on many processors. */
bool store_load(expert_store *s, bool fills, progress_report *progress, error *err)
{
    size_t done = 0, total = 0;
    for (int i = 0; i < s->n_blocks; i++)
        total += s->blocks[i].bytes;
    s->reader = !fills || deal(s, err) ? reader_new(false, err) : NULL;
    if (!s->reader)
        return false;
    monitor_enter(&s->lock);
    for (int started = 0, i = 0; i < s->n_blocks && !s->failed; i++) {
        while (started < MIN(i + 1 + BLOCKS_AHEAD, s->n_blocks))
            start_block(s, &s->blocks[started++]);
        finish_block(s, &s->blocks[i]);
        done += s->blocks[i].bytes;
        if (progress)
            progress("reading experts", done, total);
    }
    bool failed = s->failed;
    if (failed)
        *err = s->fault;
    monitor_leave(&s->lock);
    if (failed)
        return false;
    reader_free(s->reader);
    s->reader = reader_new(true, err);
    return s->reader;
}

void store_unpin(expert_store *s, const uint8_t *pages)
{
    slot_block *b = s->blocks;
    while (b->pages != pages)
        b++;
    monitor_enter(&s->lock);
    b->on_device = NULL;
    for (int slot = b->first; slot < b->end; slot++)
        if (s->tenants[slot] != NOWHERE)
            __atomic_store_n(&s->config.table[s->tenants[slot]].ready, 0, __ATOMIC_RELEASE);
    monitor_leave(&s->lock);
}

/* store.c - the store's slots, and who lives in them. */
#include <math.h>

#include "base/system.h"
#include "experts/store_internal.h"

int store_free_slot(const expert_store *s, int size_class)
{
    const slot_class *c = &s->classes[size_class];
    for (int slot = c->first; c->n_free && slot < c->end; slot++)
        if (s->tenants[slot] == NOWHERE && !s->slots[slot].fed)
            return slot;
    return NOWHERE;
}

void store_move_in(expert_store *s, int slot, int expert)
{
    s->tenants[slot] = expert;
    s->slot_of[expert] = slot;
    s->classes[class_of(s, expert)].n_free--;
}

void store_move_out(expert_store *s, int slot)
{
    int expert = s->tenants[slot];
    __atomic_store_n(&s->config.table[expert].ready, 0, __ATOMIC_RELEASE);
    s->counted.ahead_unused += s->slots[slot].ahead;
    s->slots[slot].ahead = false;
    s->tenants[slot] = s->slot_of[expert] = NOWHERE;
    s->classes[class_of(s, expert)].n_free++;
}

expert_weights store_weights(const expert_store *s, int slot)
{
    const ram_slot *in = &s->slots[slot];
    const int *offset = in->offsets;
    expert_weights weights = s->model->experts[in->expert / s->stride].first;
    EACH_MATRIX(part, &weights)
        part->data = in->memory + *offset++;
    return weights;
}

/* ---- Keeping up with the cache */

void store_learn(expert_store *s)
{
    const float *scores = s->config.cache->scores;
    monitor_enter(&s->lock);
    for (int e = 0; e < model_blocks(s->model) * s->stride; e++) {
        bool used = scores[e] > s->heat[e]; /* a score only fades otherwise */
        if (used && s->slot_of[e] != NOWHERE && s->slots[s->slot_of[e]].ahead &&
            !s->slots[s->slot_of[e]].reads_left) {
            s->slots[s->slot_of[e]].ahead = false;
            s->counted.ahead_used++;
        }
        s->heat[e] = scores[e];
    }
    monitor_leave(&s->lock);
}

void store_left_vram(expert_store *s, int expert)
{
    monitor_enter(&s->lock);
    s->covered[expert] = false;
    monitor_leave(&s->lock);
}

/* With RAM to spare, an expert in a slot that may be borrowed keeps its copy. */
static bool covers(const expert_store *s, int slot_in_vram)
{
    return !s->holds_rest || (!s->holds_all && slot_in_vram < s->config.unlent_slots);
}

void store_entered_vram(expert_store *s, expert_move move)
{
    monitor_enter(&s->lock);
    int slot = s->slot_of[move.expert];
    s->covered[move.expert] = covers(s, move.slot);
    if (slot != NOWHERE) {
        s->slots[slot].reserved = false;
        if (s->covered[move.expert] && !s->slots[slot].reads_left && !s->slots[slot].fed)
            store_move_out(s, slot);
    }
    store_fill_ahead(s);
    monitor_leave(&s->lock);
}

static bool is_ready(const expert_store *s, int expert)
{
    return s->slot_of[expert] != NOWHERE && !s->slots[s->slot_of[expert]].reads_left;
}

bool store_reserve(expert_store *s, int expert, expert_weights *weights)
{
    monitor_enter(&s->lock);
    bool ready = is_ready(s, expert);
    if (ready) {
        s->slots[s->slot_of[expert]].reserved = true;
        *weights = store_weights(s, s->slot_of[expert]);
    }
    monitor_leave(&s->lock);
    return ready;
}

/* ---- Reports */

bool store_has(expert_store *s, int expert)
{
    monitor_enter(&s->lock);
    bool ready = is_ready(s, expert);
    monitor_leave(&s->lock);
    return ready;
}

void store_count(expert_store *s, device_counters *counters)
{
    monitor_enter(&s->lock);
    counters->disk = s->counted;
    monitor_leave(&s->lock);
}

bool store_check(expert_store *s, device *d, error *err)
{
    monitor_enter(&s->lock);
    if (s->pack_fault.text[0])
        device_notice(d, "%s; it is not used", s->pack_fault.text);
    s->pack_fault.text[0] = 0;
    bool failed = s->failed;
    if (failed)
        *err = s->fault;
    d->stuck |= s->stalled;
    monitor_leave(&s->lock);
    return !failed;
}

/* ---- Making one */

/* Counts in each class's `end` the experts outside the cache's first slots. Returns their bytes. */
static size_t count_outsiders(expert_store *s, int cache_slots)
{
    const expert_cache *cache = s->config.cache;
    size_t bytes = 0;
    for (int i = 0; i < s->n_classes; i++)
        s->classes[i].end = 0;
    for (int layer = 0; layer < model_blocks(s->model); layer++)
        s->classes[cache->class_of_layer[layer]].end += s->model->experts[layer].count;
    for (int slot = 0; slot < cache_slots; slot++)
        s->classes[cache->slots[slot].size_class].end--;
    for (int i = 0; i < s->n_classes; i++)
        bytes += (size_t)s->classes[i].end * s->classes[i].slot_bytes;
    return bytes;
}

/* Each class gets the same share of what it needs. Returns the count of slots. */
static int size_classes(expert_store *s)
{
    const expert_cache *cache = s->config.cache;
    slot_class *transit = &s->classes[s->n_classes];
    for (int layer = 0; layer < model_blocks(s->model); layer++) {
        slot_class *c = &s->classes[cache->class_of_layer[layer]];
        c->slot_bytes = MAX(c->slot_bytes, store_slot_bytes(&s->model->experts[layer]));
        transit->slot_bytes = MAX(transit->slot_bytes, c->slot_bytes);
    }
    s->holds_all = s->config.prefers_all && count_outsiders(s, 0) <= s->config.ram_bytes;
    size_t needed = count_outsiders(s, s->holds_all ? 0 : s->config.unlent_slots);
    s->holds_rest = needed <= s->config.ram_bytes;
    double share = s->holds_rest ? 1 : (double)s->config.ram_bytes / (double)needed;
    int slots = 0;
    for (slot_class *c = s->classes; c <= transit; c++) {
        c->n_free = c == transit ? MIN(MAX(s->stride / 4, 2), MOST_TRANSIT) : (int)(c->end * share);
        c->first = slots;
        c->end = slots += c->n_free;
    }
    return slots;
}

static bool prepare(expert_store *s, error *err)
{
    const expert_cache *cache = s->config.cache;
    size_t experts = (size_t)model_blocks(s->model) * (size_t)s->stride;
    s->classes = ARENA_NEW(&s->memory, slot_class, (size_t)s->n_classes + 1, err);
    size_t slots = s->classes ? (size_t)size_classes(s) : 0;
    s->slots = ARENA_NEW(&s->memory, ram_slot, slots, err);
    s->tenants = ARENA_NEW(&s->memory, int, slots, err);
    s->slot_of = ARENA_NEW(&s->memory, int, experts, err);
    s->heat = ARENA_NEW(&s->memory, float, experts, err);
    s->covered = ARENA_NEW(&s->memory, bool, experts, err);
    s->verified = ARENA_NEW(&s->memory, bool, experts, err);
    if (!s->classes || !s->slots || !s->tenants || !s->slot_of || !s->heat || !s->covered ||
        !s->verified || !store_prepare_feed(s, experts, err))
        return false;
    for (size_t e = 0; e < experts; e++) {
        s->slot_of[e] = NOWHERE;
        s->heat[e] = cache->scores[e];
        s->covered[e] = cache->slot_of[e] != NOWHERE && covers(s, cache->slot_of[e]);
    }
    return store_take_blocks(s, err);
}

expert_store *store_new(const store_config *config, error *err)
{
    arena memory = {0};
    expert_store *s = ARENA_NEW(&memory, expert_store, 1, err);
    if (!s)
        return NULL;
    *s = (expert_store){.config = *config,
                        .model = config->cache->model,
                        .stride = config->cache->stride,
                        .n_classes = config->cache->n_classes,
                        .memory = memory};
    monitor_start(&s->lock);
    if (prepare(s, err))
        return s;
    store_free(s);
    return NULL;
}

void store_free(expert_store *s)
{
    if (!s)
        return;
    monitor_enter(&s->lock);
    s->ahead_limit = 0;
    while (s->wanted_reads + s->ahead_reads)
        monitor_wait(&s->lock, INFINITY);
    monitor_leave(&s->lock);
    reader_free(s->reader);
    for (int i = 0; i < s->n_blocks; i++)
        pages_free(s->blocks[i].pages, s->blocks[i].bytes);
    monitor_end(&s->lock);
    arena memory = s->memory;
    arena_free(&memory);
}

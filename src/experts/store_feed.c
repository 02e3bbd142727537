/* store_feed.c - a list of experts, handed out while the disk is kept busy with the rest of it. */
#include <string.h>

#include "base/system.h"
#include "experts/store_internal.h"

bool store_prepare_feed(expert_store *s, size_t experts, error *err)
{
    feed *f = &s->feed;
    f->experts = ARENA_NEW(&s->memory, int, experts, err);
    f->absent = ARENA_NEW(&s->memory, int, experts, err);
    f->slots = ARENA_NEW(&s->memory, int, experts, err);
    f->waiting = ARENA_NEW(&s->memory, int, experts, err);
    f->batch = ARENA_NEW(&s->memory, fed_expert, experts, err);
    return f->experts && f->absent && f->slots && f->waiting && f->batch;
}

static int transit_slots(const expert_store *s)
{
    return s->classes[s->n_classes].end - s->classes[s->n_classes].first;
}

/* The slot of the coldest expert that may go, if it is colder than `heat`. */
static int coldest_slot(const expert_store *s, const slot_class *c, float heat)
{
    int coldest = NOWHERE;
    for (int i = c->first; i < c->end; i++) {
        int tenant = s->tenants[i];
        float its = s->covered[tenant] ? -1 : s->heat[tenant];
        if (its < heat && tenant / s->stride != s->feed.spared_layer && !s->slots[i].fed &&
            !s->slots[i].reserved && !s->slots[i].reads_left) {
            heat = its;
            coldest = i;
        }
    }
    return coldest;
}

/* A slot that the expert can stay in, or NOWHERE. */
static int find_home(expert_store *s, int expert)
{
    if (s->covered[expert])
        return NOWHERE;
    float heat = s->heat[expert] + 1; /* the use that it is wanted for is not in its score yet */
    int slot = store_free_slot(s, class_of(s, expert));
    if (slot == NOWHERE && s->feed.spared_layer != EVICT_NONE) {
        slot = coldest_slot(s, &s->classes[class_of(s, expert)], heat);
        if (slot != NOWHERE)
            store_move_out(s, slot);
    }
    if (slot != NOWHERE) {
        store_move_in(s, slot, expert);
        s->heat[expert] = heat;
    }
    return slot;
}

static void seat(expert_store *s, int index, int slot)
{
    feed *f = &s->feed;
    s->slots[slot].fed = true;
    f->slots[index] = slot;
    f->waiting[f->n_waiting++] = index;
}

static void start_reads(expert_store *s)
{
    feed *f = &s->feed;
    for (; !s->failed && f->n_started < f->n_absent && s->wanted_reads < MOST_TRANSIT;
         f->n_started++) {
        int index = f->absent[f->n_started], expert = f->experts[index];
        int slot = s->slot_of[expert]; /* it may have been read ahead meanwhile */
        if (slot == NOWHERE) {
            slot = find_home(s, expert);
            slot = slot == NOWHERE ? store_free_slot(s, s->n_classes) : slot;
            if (slot == NOWHERE)
                return;
            store_start_read(s, slot, expert, false);
        }
        seat(s, index, slot);
    }
}

/* Hands out those that have arrived, but leaves half of the transit slots to the disk. */
static void gather(expert_store *s)
{
    feed *f = &s->feed;
    int still = 0, in_transit = 0;
    for (int i = 0; i < f->n_waiting; i++) {
        int index = f->waiting[i], slot = f->slots[index];
        if (s->slots[slot].reads_left ||
            (s->tenants[slot] == NOWHERE && in_transit++ >= transit_slots(s) / 2))
            f->waiting[still++] = index;
        else
            f->batch[f->n_batch++] = (fed_expert){index, store_weights(s, slot)};
    }
    f->n_waiting = still;
}

static void release_batch(expert_store *s)
{
    feed *f = &s->feed;
    while (f->n_batch)
        s->slots[f->slots[f->batch[--f->n_batch].index]].fed = false;
}

static int count_ready(const expert_store *s)
{
    int ready = 0;
    for (int i = 0; i < s->feed.n_waiting; i++)
        ready += !s->slots[s->feed.slots[s->feed.waiting[i]]].reads_left;
    return ready;
}

int store_next(expert_store *s, bool large, const fed_expert **ready)
{
    feed *f = &s->feed;
    monitor_enter(&s->lock);
    release_batch(s);
    start_reads(s);
    int enough = MIN(large ? transit_slots(s) / 2 : 1, f->n_waiting);
    for (double since = clock_seconds(); !s->failed && count_ready(s) < enough;)
        if (large)
            store_await(s, since);
        else
            store_await_eagerly(s, since);
    if (!s->failed)
        gather(s);
    monitor_leave(&s->lock);
    *ready = f->batch;
    return f->n_batch;
}

void store_feed(expert_store *s, const int *experts, int count, int spared_layer)
{
    feed *f = &s->feed;
    const fed_expert *unwanted;
    f->n_absent = f->n_started;
    while (store_next(s, false, &unwanted)) /* of a feed that was abandoned */
        continue;

    monitor_enter(&s->lock);
    memcpy(f->experts, experts, (size_t)count * sizeof *experts);
    f->spared_layer = spared_layer;
    f->n_absent = f->n_started = f->n_waiting = 0;
    for (int index = 0; index < count; index++)
        if (s->slot_of[experts[index]] == NOWHERE)
            f->absent[f->n_absent++] = index;
        else
            seat(s, index, s->slot_of[experts[index]]);
    start_reads(s);
    monitor_leave(&s->lock);
}

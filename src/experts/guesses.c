#include "experts/guesses.h"

#include <math.h>
#include <string.h>

#include "experts/prefetch.h"

enum { AT_ONCE = 3 }; /* experts; the card may have to wait for so many */

/* The experts that a batch uses grow about as the root of its tokens. One in which the average
 * expert has less than one use is not worth the VRAM. */
void guesses_lay_out(guesser *g, bump *c, int tokens, int n_buffers)
{
    const model *m = g->uploads->store->model;
    device *d = g->uploads->device;
    double share = fmin(sqrt((double)tokens / PREFETCH_TOKENS), n_buffers / 2.0);
    bool worth_it = n_buffers && tokens * m->shape.experts_used >= model_most_experts(m);
    g->buffer_bytes = (size_t)(share * (double)prefetch_buffer_bytes(m)) / 256 * 256;
    g->buffers = worth_it ? bump_alloc(c, 2 * g->buffer_bytes) : NULL;
    g->layer = NOWHERE;
    if (g->buffers)
        d->card->follow(d, QUEUE_SIDE);
}

/* A quarter of the rooms are left for the misses that nobody has guessed. */
static void start_layer(guesser *g, int layer)
{
    const expert_cache *c = g->cache;
    const expert_set *set = &c->model->experts[layer];
    int first = layer * c->stride;
    size_t offsets[4];
    vram_slot_layout(set, offsets);
    size_t room_bytes = offsets[3] + EXPERT_PARTS * ROOM_SLACK;
    g->layer = layer;
    g->rooms = (miss_rooms){.guesses = g->rooms_of + first,
                            .first = g->buffers + (size_t)layer % 2 * g->buffer_bytes,
                            .room_bytes = (int)room_bytes,
                            .count = (int)MIN(g->buffer_bytes / room_bytes, MAX_EXPERTS)};
    g->n_hottest = g->n_tried = 0;
    memset(g->rooms_of + first, 0, (size_t)c->stride * sizeof *g->rooms_of);
    for (int e = first; e < first + set->count; e++)
        if (c->slot_of[e] == NOWHERE)
            g->n_hottest = keep_lowest(g->hottest, g->n_hottest, (g->rooms.count * 3 + 1) / 4,
                                       (expert_rank){-c->scores[e], e});
}

/* One that is on the disk is left there: it would hold up those that are really wanted. */
static void copy_some(guesser *g)
{
    const expert_cache *c = g->cache;
    ram_cache *ram = g->uploads->store->ram;
    int experts[AT_ONCE], count = 0;
    while (count < AT_ONCE && g->n_tried < g->n_hottest) {
        int e = g->hottest[g->n_tried++].index;
        expert_weights from = expert_at(&c->model->experts[g->layer], e % c->stride);
        if (ram && !ram_cache_reserve(ram, e, &from))
            continue;
        upload_expert(g->uploads,
                      g->rooms.first + (size_t)g->rooms.guessed * (size_t)g->rooms.room_bytes,
                      from);
        g->rooms_of[e] = (uint16_t)++g->rooms.guessed;
        experts[count++] = e;
    }
    uploads_finish(g->uploads);
    while (ram && count)
        ram_cache_release(ram, experts[--count]);
}

miss_rooms guesses_copy(guesser *g, int layer)
{
    device *d = g->uploads->device;
    if (g->layer != layer) {
        start_layer(g, layer);
        copy_some(g);
    }
    while (g->n_tried < g->n_hottest && !d->card->idle(d, QUEUE_MAIN))
        copy_some(g);
    return g->rooms;
}

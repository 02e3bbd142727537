/* staging.c - a long prompt's misses, copied to VRAM a layer ahead.
 *
 * They keep the file's spacing there, so that a run of missing experts is one copy for each part.
 */
#include "gpu/internal.h"

static bool up_lies_between_gates(const expert_set *set)
{
    return set->gate_step > matrix_bytes(set->first.gate);
}

static size_t staged_offset(const expert_set *set, int part)
{
    size_t gates = ROUND_UP(set->gate_step * (size_t)set->count, 256);
    if (part == UP && up_lies_between_gates(set))
        return matrix_bytes(set->first.gate);
    size_t ups = up_lies_between_gates(set) ? 0 : ROUND_UP(set->up_step * (size_t)set->count, 256);
    return part == GATE ? 0 : part == UP ? gates : gates + ups;
}

size_t staging_bytes(const model *m)
{
    size_t most = 0;
    for (const expert_set *set = m->experts; set < m->experts + m->shape.layers; set++)
        most = MAX(most, staged_offset(set, DOWN) + set->down_step * (size_t)set->count + 16);
    return most;
}

uint8_t *staging_part(const gpu_device *g, int layer, int part)
{
    return g->prefill.staging + staged_offset(&g->model->experts[layer], part);
}

static void copy_runs(gpu_device *g, int layer, const int *slot_of)
{
    const expert_set *set = &g->model->experts[layer];
    for (int first = 0, end; first < set->count; first = end + 1) {
        for (end = first; end < set->count && slot_of[end] == NOWHERE;)
            end++;
        for (int part = 0; end > first && part < EXPERT_PARTS; part++) {
            expert_part p = expert_part_of(set, part);
            size_t at = (size_t)first * p.step;
            if (part != UP || !up_lies_between_gates(set))
                upload(g, staging_part(g, layer, part) + at, p.first.data + at,
                       (size_t)(end - first) * p.step);
        }
    }
}

/* Starts to copy what the store has ready. False when it has no more. */
static bool copy_batch(gpu_device *g, int layer, bool large)
{
    const fed_expert *ready;
    int count = store_next(g->host.store, large, &ready);
    for (const fed_expert *fed = ready; fed < ready + count; fed++) {
        size_t index = (size_t)(g->experts.staged_experts[fed->index] % g->experts.cache.stride);
        const matrix parts[] = {fed->weights.gate, fed->weights.up, fed->weights.down};
        for (int part = 0; part < EXPERT_PARTS; part++) {
            size_t at = index * expert_part_of(&g->model->experts[layer], part).step;
            upload(g, staging_part(g, layer, part) + at, parts[part].data,
                   matrix_bytes(parts[part]));
        }
    }
    return count;
}

/* The copies wait for the kernels issued so far, which may still read the layer before. */
void staging_start(gpu_device *g, int layer)
{
    residency *r = &g->experts;
    int first = layer * r->cache.stride, count = 0;
    if (r->staged_layer == layer)
        return;
    r->staged_layer = layer;
    g->runtime->follow(g->card, QUEUE_SIDE);
    if (!g->host.store) {
        copy_runs(g, layer, r->cache.slot_of + first);
        return;
    }
    for (int e = first; e < first + g->model->experts[layer].count; e++)
        if (r->cache.slot_of[e] == NOWHERE)
            r->staged_experts[count++] = e;
    store_feed(g->host.store, r->staged_experts, count, EVICT_NONE);
    copy_batch(g, layer, false);
    uploads_start(g, g->uploads.ring_bytes / 2); /* about as long as those kernels take */
}

/* By now the layer's other kernels are issued, so they run while the host waits for the disk. */
void staging_finish(gpu_device *g, int layer)
{
    staging_start(g, layer);
    if (g->host.store)
        do
            uploads_finish(g);
        while (copy_batch(g, layer, true));
    g->runtime->follow(g->card, QUEUE_MAIN);
}

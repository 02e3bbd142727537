/* residency.c - filling the slots, keeping the device's table of them true, and lending them to
 * prompts and to the KV cache.
 *
 * The policy runs while the card works, and nothing waits for it. A swap takes three windows.
 * During the first it is chosen. Before the second the slot leaves the table, and during it the
 * copy starts. Before the first window that finds the copy done, the newcomer enters the table. */
#include <math.h>

#include "experts/profile.h"
#include "gpu/internal.h"

/* An empty cache is filled in this many steps, so that none holds up a request for long. */
enum { FILL_STEPS = 64 };

static void note_change(gpu_device *g, int expert, int slot)
{
    residency *r = &g->experts;
    r->changes[r->n_changes++] = (slot_change){
        (uint32_t)expert, slot == NOWHERE ? NULL : r->block + r->cache.slots[slot].offset};
}

/* Changes are written in parallel, so one call must not name an expert twice. */
static void send_changes(gpu_device *g, int *sent)
{
    residency *r = &g->experts;
    scatter_op args = {r->table, r->changes + *sent, r->n_changes - *sent};
    if (args.count)
        gpu_launch_kernel(g, KERNEL_scatter, (grid){.x = DIV_UP(args.count, THREADS)}, THREADS, 0,
                          &args);
    *sent = r->n_changes;
}

static void start_copy(gpu_device *g, expert_move move, expert_weights from)
{
    residency *r = &g->experts;
    const matrix parts[] = {from.gate, from.up, from.down};
    size_t offsets[4];
    vram_slot_layout(&g->model->experts[move.expert / r->cache.stride], offsets);
    for (int part = 0; part < EXPERT_PARTS; part++)
        upload(g, r->block + r->cache.slots[move.slot].offset + offsets[part], parts[part].data,
               matrix_bytes(parts[part]));
    r->arriving[r->n_arriving++] = move;
}

static void copy_from_disk(gpu_device *g, int count, progress_report *progress)
{
    residency *r = &g->experts;
    const fed_expert *ready;
    store_feed(g->host.store, r->absent, count, EVICT_NONE);
    for (int done = 0, n; (n = store_next(g->host.store, true, &ready)); done += n) {
        for (const fed_expert *fed = ready; fed < ready + n; fed++) {
            int expert = r->absent[fed->index];
            start_copy(g, (expert_move){r->cache.slot_of[expert], expert}, fed->weights);
        }
        uploads_finish(g);
        if (progress)
            progress("loading experts", (size_t)done * r->cache.bytes / (size_t)count,
                     r->cache.bytes);
    }
}

/* The planned slots must be empty. Newcomers from the disk are waited for, and leave the plan: each
 * costs no more than the one miss that it is about to be. */
static void find_sources(gpu_device *g, progress_report *progress)
{
    residency *r = &g->experts;
    int in_ram = 0, absent = 0, stride = r->cache.stride;
    for (int i = 0; i < r->n_planned; i++) {
        int expert = r->planned[i].expert;
        r->sources[in_ram] = expert_at(&g->model->experts[expert / stride], expert % stride);
        if (!g->host.store || store_reserve(g->host.store, expert, &r->sources[in_ram]))
            r->planned[in_ram++] = r->planned[i];
        else
            r->absent[absent++] = expert;
    }
    r->n_planned = in_ram;
    if (absent)
        copy_from_disk(g, absent, progress);
}

static void copy_plan(gpu_device *g, progress_report *progress)
{
    enum { REPORT_EVERY = 512 };
    residency *r = &g->experts;
    for (int i = 0; i < r->n_planned; i++) {
        start_copy(g, r->planned[i], r->sources[i]);
        if (progress && i % REPORT_EVERY == REPORT_EVERY - 1)
            progress("loading experts", r->cache.slots[r->planned[i].slot].offset, r->cache.bytes);
    }
    uploads_start(g, SIZE_MAX);
    r->n_planned = 0;
}

/* The side queue must be idle, and the main one done with earlier changes. Returns their count. */
static int admit_arrivals(gpu_device *g)
{
    residency *r = &g->experts;
    int sent = r->n_changes = 0;
    for (int i = 0; i < r->n_arriving; i++) {
        note_change(g, r->arriving[i].expert, r->arriving[i].slot);
        if (g->host.store)
            store_entered_vram(g->host.store, r->arriving[i]);
    }
    r->n_arriving = 0;
    send_changes(g, &sent);
    return sent;
}

static void evict(gpu_device *g, int slot)
{
    int expert = g->experts.cache.slots[slot].expert;
    if (expert != NOWHERE)
        note_change(g, expert, NOWHERE);
    if (expert != NOWHERE && g->host.store)
        store_left_vram(g->host.store, expert);
    expert_cache_assign(&g->experts.cache, (expert_move){slot, NOWHERE});
}

const uint32_t *gpu_demand(device *d)
{
    gpu_device *g = (gpu_device *)d;
    residency *r = &g->experts;
    size_t bytes = (size_t)model_blocks(g->model) * r->cache.stride * sizeof *r->demand;
    g->runtime->copy(g->card, QUEUE_SIDE, r->demand_copy, r->demand, bytes);
    g->runtime->wait(g->card, QUEUE_SIDE);
    return r->demand_copy;
}

bool gpu_save_profile(device *d, const char *path, error *err)
{
    expert_cache *cache = &((gpu_device *)d)->experts.cache;
    expert_cache_learn(cache, gpu_demand(d));
    return profile_save(cache, path, err);
}

static int unclaimed_slots(const residency *r)
{
    return expert_cache_slots_within(&r->cache, r->block_bytes - r->kv_bytes - r->kept_loan);
}

static void choose_moves(gpu_device *g)
{
    residency *r = &g->experts;
    r->opened = MIN(r->opened + DIV_UP(r->cache.n_slots, FILL_STEPS), r->cache.n_slots);
    r->cache.usable = MIN(r->opened, unclaimed_slots(r));
    float windows = expert_cache_learn(&r->cache, gpu_demand(&g->base)) / MAX_WINDOW;
    float swaps = fminf((float)r->policy.swaps * fmaxf(windows, 1), (float)r->cache.n_slots);
    r->n_planned = expert_cache_choose(&r->cache, (int)swaps, r->planned);
    if (g->host.store)
        store_learn(g->host.store);
}

static void evict_for_plan(gpu_device *g, int sent)
{
    residency *r = &g->experts;
    for (int i = 0; i < r->n_planned; i++) {
        evict(g, r->planned[i].slot);
        expert_cache_assign(&r->cache, r->planned[i]);
    }
    send_changes(g, &sent);
    g->counters.experts_swapped += (uint64_t)r->n_planned;
    find_sources(g, NULL);
}

void residency_fill(gpu_device *g, progress_report *progress)
{
    residency *r = &g->experts;
    for (int slot = 0; slot < r->opened; slot++)
        r->planned[r->n_planned++] = (expert_move){slot, r->cache.slots[slot].expert};
    find_sources(g, progress);
    copy_plan(g, progress);
    g->runtime->wait(g->card, QUEUE_SIDE);
    admit_arrivals(g);
    g->runtime->wait(g->card, QUEUE_MAIN);
}

/* After a prompt, the lent slots and what the prompt taught are worth waiting for, since a copy
 * costs no more than one miss of the same expert. Not so where the CPU is far faster than the link.
 */
static void refill(gpu_device *g)
{
    const float NARROW_PCIE_SHARE = 0.25f;
    residency *r = &g->experts;
    r->n_changes = 0;
    choose_moves(g);
    evict_for_plan(g, 0);
    copy_plan(g, NULL);
    if (r->policy.pcie_frac >= NARROW_PCIE_SHARE)
        g->runtime->wait(g->card, QUEUE_SIDE);
    g->runtime->wait(g->card, QUEUE_MAIN);
}

void residency_before_window(gpu_device *g)
{
    residency *r = &g->experts;
    if (!r->can_miss)
        return;
    if (r->lent)
        refill(g);
    r->lent = false;
    r->moving = g->runtime->idle(g->card, QUEUE_SIDE);
    if (r->moving)
        evict_for_plan(g, admit_arrivals(g));
}

void residency_during_window(gpu_device *g)
{
    residency *r = &g->experts;
    if (r->moving && r->n_planned)
        copy_plan(g, NULL);
    else if (r->moving && !r->n_arriving)
        choose_moves(g);
}

size_t gpu_loan_bytes(const gpu_device *g, batch_size size, size_t engine_bytes)
{
    bump c = {0};
    bump_alloc(&c, engine_bytes);
    gpu_lay_out_scratch(g, &c, size, true);
    return c.used;
}

/* Leaves experts only in the first `kept` slots. */
static void vacate(gpu_device *g, int kept)
{
    residency *r = &g->experts;
    uploads_finish(g);
    int sent = admit_arrivals(g);
    while (r->cache.usable > kept)
        evict(g, --r->cache.usable);
    send_changes(g, &sent);
    r->n_planned = 0;
}

/* Returns with no copy and no change of the table under way. */
static void settle(gpu_device *g)
{
    vacate(g, g->experts.cache.n_slots);
    g->runtime->wait(g->card, QUEUE_MAIN);
}

bool gpu_fill(device *d)
{
    gpu_device *g = (gpu_device *)d;
    if (g->experts.opened == g->experts.cache.n_slots)
        return false;
    settle(g);
    refill(g);
    settle(g);
    return true;
}

/* What the KV cache gives back is filled like any free slot. */
void gpu_size_kv(device *d, size_t bytes)
{
    gpu_device *g = (gpu_device *)d;
    residency *r = &g->experts;
    size_t before = r->kv_bytes;
    r->kv_bytes = bytes;
    vacate(g, unclaimed_slots(r));
    if (bytes > before)
        g->runtime->clear(g->card, d->pool_end - bytes, bytes - before);
    g->runtime->wait(g->card, QUEUE_MAIN);
}

void *gpu_lend(device *d, batch_size size, size_t bytes)
{
    gpu_device *g = (gpu_device *)d;
    residency *r = &g->experts;
    size_t start = r->block_bytes - r->kv_bytes - gpu_loan_bytes(g, size, bytes);
    vacate(g, expert_cache_slots_within(&r->cache, start));
    r->lent = true;

    bump c = {.block = r->block + start};
    void *loan = bump_alloc(&c, bytes);
    g->prefill = gpu_lay_out_scratch(g, &c, size, true);
    r->staged_layer = NOWHERE;
    if (g->prefill.sums)
        g->runtime->clear(g->card, g->prefill.sums,
                          (size_t)size.tokens * (size_t)g->model->shape.hidden * sizeof(int64_t));
    if (g->prefill.staging && r->stages)
        staging_start(g, 0);
    return loan;
}

static expert_place place_of(const gpu_device *g, int expert)
{
    if (g->experts.cache.slot_of[expert] != NOWHERE)
        return EXPERT_IN_VRAM;
    if (g->host.store)
        return store_has(g->host.store, expert) ? EXPERT_IN_RAM : EXPERT_ON_DISK;
    const expert_set *set = &g->model->experts[expert / g->experts.cache.stride];
    return host_experts_are_pinned(g, set) ? EXPERT_IN_RAM : EXPERT_MAPPED;
}

void gpu_expert_map(device *d, uint8_t *places)
{
    const gpu_device *g = (gpu_device *)d;
    const expert_cache *c = &g->experts.cache;
    for (int layer = 0; c->model && layer < model_blocks(c->model); layer++)
        for (int e = 0; e < c->model->experts[layer].count; e++)
            *places++ = (uint8_t)place_of(g, layer * c->stride + e);
}

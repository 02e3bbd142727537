/* load_experts.c - giving every expert a place when the model is loaded. */
#include <math.h>
#include <string.h>

#include "experts/profile.h"
#include "gpu/internal.h"

/* A prompt batch on a slow CPU and a cold disk needs seconds. */
static const double DEFAULT_PATIENCE_SECONDS = 120;

/* The longest context and the largest prompt batch take the block's end. */
static bool take_block(gpu_device *g, size_t most_lent, error *err)
{
    enum { DRIVER_STEP = 2 << 20 };
    residency *r = &g->experts;
    batch_size largest = {g->limits.rows, g->limits.context};
    size_t room = g->base.vram_budget - MIN(g->base.vram_held, g->base.vram_budget);
    size_t slots = cache_bytes_for(g->model, r->policy.slots);
    room = MAX(room / DRIVER_STEP * DRIVER_STEP, (size_t)OVERREAD) - OVERREAD;
    r->can_miss = false; /* first try without the staging that misses need */
    r->can_miss = g->model->shape.experts_used &&
                  (slots < cache_bytes_for(g->model, -1) ||
                   slots + gpu_loan_bytes(g, largest, most_lent) + g->limits.kv_bytes > room);
    size_t loan = gpu_loan_bytes(g, largest, most_lent), claimed = loan + g->limits.kv_bytes;
    r->kept_loan = r->policy.never_lent ? loan : 0;
    r->block_bytes = MAX(MIN(slots + claimed, room), claimed);
    r->block = gpu_alloc(&g->base, MEMORY_DEVICE, r->block_bytes + OVERREAD,
                         "experts, the KV cache and prompt buffers", err);
    if (r->block)
        g->base.pool_end = r->block + r->block_bytes;
    return r->block;
}

static bool prepare_moves(gpu_device *g, size_t bytes, error *err)
{
    residency *r = &g->experts;
    if (!cache_start(&r->cache, g->model, bytes, r->policy.slots, &g->memory, err))
        return false;
    size_t slots = (size_t)r->cache.n_slots,
           experts = (size_t)model_blocks(g->model) * r->cache.stride;
    g->base.expert_slots = r->opened = r->cache.n_slots;
    r->planned = ARENA_NEW(&g->memory, cache_move, slots, err);
    r->arriving = ARENA_NEW(&g->memory, cache_move, slots, err);
    r->sources = ARENA_NEW(&g->memory, expert_weights, slots, err);
    r->absent = ARENA_NEW(&g->memory, int, slots, err);
    r->changes =
        gpu_alloc(&g->base, MEMORY_SHARED, 2 * slots * sizeof *r->changes, "the expert table", err);
    r->demand_copy =
        gpu_alloc(&g->base, MEMORY_SHARED, experts * sizeof *r->demand, "the expert table", err);
    return r->planned && r->arriving && r->sources && r->absent && r->changes && r->demand_copy;
}

static void deal_by_profile(gpu_device *g)
{
    residency *r = &g->experts;
    error why;
    if (!profile_load(&r->cache, r->policy.profile, &why))
        device_notice(&g->base, "%s; it is not used", why.text);
    else if (r->can_miss)
        cache_deal_hottest(&r->cache, r->planned);
}

static void leave_empty(residency *r)
{
    while (r->opened)
        cache_assign(&r->cache, (cache_move){--r->opened, NOWHERE});
    r->cache.usable = 0;
}

static bool open_mailbox(gpu_device *g, error *err)
{
    mail_shape most = {g->experts.stages ? MIN(g->limits.rows, STAGED_ROWS) : g->limits.rows,
                       g->model->shape.experts_used, g->model->shape.hidden};
    carver c = {0};
    for (int pass = 0; pass < 2; pass++) {
        c = (carver){.block = pass ? gpu_alloc(&g->base, MEMORY_SHARED, c.used, "the mailbox", err)
                                   : NULL};
        g->mail = mailbox_carve(&c, most, g->base.checked_handshake);
    }
    miss_config config = {.model = g->model,
                          .sets = g->host.sets,
                          .store = g->host.store,
                          .workers = g->workers,
                          .kernels = g->base.cpu_kernels,
                          .mail = g->mail,
                          .max_rows = most.rows};
    g->misses = c.block ? miss_server_new(&config, err) : NULL;
    return g->misses;
}

static bool place_in_ram(gpu_device *g, progress_report *progress, error *err)
{
    const residency *r = &g->experts;
    if (!r->policy.stored)
        host_experts_pin(g, progress);
    if (!r->can_miss)
        return true;
    if (!g->base.host_experts)
        return g->host.reachable ||
               error_set(
                   err,
                   "with --host-experts off the card must read every missed expert itself, but %s",
                   r->policy.stored ? "RAM is not to hold them all"
                                    : "the driver would not pin them");
    return (!r->policy.stored || host_experts_open_store(g, err)) && open_mailbox(g, err);
}

static void split_misses(gpu_device *g)
{
    float *share = &g->experts.policy.pcie_frac;
    if (g->host.store || (g->misses && isnan(*share)))
        gpu_measure_misses(g);
    if (!g->misses || !g->host.reachable)
        *share = g->misses ? 0 : 1;
    g->experts.share_is_measured = isnan(*share);
    if (isnan(*share))
        *share = (float)link_share(g->rates);
}

bool gpu_load_experts(device *d, expert_policy policy, size_t most_lent, progress_report *progress,
                      error *err)
{
    gpu_device *g = (gpu_device *)d;
    residency *r = &g->experts;
    r->policy = policy;
    r->policy.patience = policy.patience > 0 ? policy.patience : DEFAULT_PATIENCE_SECONDS;
    r->stages = policy.pcie_frac != 0 || !d->host_experts;
    if (!take_block(g, most_lent, err))
        return false;
    if (!g->model->shape.experts_used)
        return true;
    memcpy(g->host.sets, g->model->experts, (size_t)model_blocks(g->model) * sizeof(expert_set));
    if (!prepare_moves(g, r->block_bytes - r->kept_loan, err))
        return false;
    if (policy.profile)
        deal_by_profile(g);
    if (policy.fills_later && r->can_miss)
        leave_empty(r);
    if (!place_in_ram(g, progress, err))
        return false;
    split_misses(g);
    residency_fill(g, progress);
    if (!r->can_miss)
        host_experts_release(g);
    return true;
}

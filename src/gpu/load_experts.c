/* load_experts.c - giving every expert a place when the model is loaded. */
#include <math.h>

#include "experts/profile.h"
#include "gpu/internal.h"

/* A prompt batch on a slow CPU and a cold disk needs seconds. */
static const double DEFAULT_TIMEOUT_SECONDS = 120;

/* The longest context and the largest prompt batch take the block's end. */
static bool take_block(gpu_device *g, size_t most_lent, error *err)
{
    enum { DRIVER_STEP = 2 << 20 };
    residency *r = &g->experts;
    batch_size largest = {g->limits.tokens, g->limits.context};
    size_t room =
        g->base.about.vram_budget - MIN(g->base.about.vram_held, g->base.about.vram_budget);
    size_t slots = expert_cache_bytes_for(g->model, r->policy.slots);
    room = MIN(room, gpu_spare_vram(g)); /* the driver or another program may have taken more */
    room = MAX(room / DRIVER_STEP * DRIVER_STEP, (size_t)OVERREAD) - OVERREAD;
    r->can_miss = false; /* first try without the staging that misses need */
    r->can_miss = g->model->shape.experts_used &&
                  (slots < expert_cache_bytes_for(g->model, -1) ||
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
    if (!expert_cache_start(&r->cache, g->model, bytes, r->policy.slots, &g->memory, err))
        return false;
    size_t slots = (size_t)r->cache.n_slots,
           experts = (size_t)model_blocks(g->model) * r->cache.stride;
    g->base.expert_slots = r->opened = r->cache.n_slots;
    r->planned = ARENA_NEW(&g->memory, expert_move, slots, err);
    r->arriving = ARENA_NEW(&g->memory, expert_move, slots, err);
    r->sources = ARENA_NEW(&g->memory, expert_weights, slots, err);
    r->absent = ARENA_NEW(&g->memory, int, slots, err);
    r->changes =
        gpu_alloc(&g->base, MEMORY_PINNED, 2 * slots * sizeof *r->changes, "the expert table", err);
    r->demand_copy =
        gpu_alloc(&g->base, MEMORY_PINNED, experts * sizeof *r->demand, "the expert table", err);
    return r->planned && r->arriving && r->sources && r->absent && r->changes && r->demand_copy;
}

static void deal_by_profile(gpu_device *g)
{
    residency *r = &g->experts;
    error why;
    if (!profile_load(&r->cache, r->policy.profile, &why))
        device_notice(&g->base, "%s; it is not used", why.text);
    else if (r->can_miss)
        expert_cache_deal_hottest(&r->cache, r->planned);
}

static void leave_empty(residency *r)
{
    while (r->opened)
        expert_cache_assign(&r->cache, (expert_move){--r->opened, NOWHERE});
    r->cache.usable = 0;
}

static mail_shape largest_request(const gpu_device *g)
{
    return (mail_shape){g->experts.stages ? MIN(g->limits.tokens, PREFETCH_TOKENS)
                                          : g->limits.tokens,
                        g->model->shape.experts_used, g->model->shape.hidden};
}

static bool open_mailbox(gpu_device *g, error *err)
{
    bump c = {0};
    mailbox_lay_out(&c, largest_request(g), g->base.about.checked_handshake);
    c = (bump){.block = gpu_alloc(&g->base, MEMORY_PINNED, c.used, "the mailbox", err)};
    g->mail = mailbox_lay_out(&c, largest_request(g), g->base.about.checked_handshake);
    return c.block;
}

static bool start_miss_server(gpu_device *g, error *err)
{
    miss_config config = {.model = g->model,
                          .store = g->host.store,
                          .workers = g->workers,
                          .kernels = g->base.cpu_kernels,
                          .mail = g->mail,
                          .max_rows = largest_request(g).n_tokens};
    g->misses = miss_server_new(&config, err);
    return g->misses;
}

/* The mailbox comes before the experts, which take all the pinned RAM that is left. */
static bool place_in_ram(gpu_device *g, progress_report *progress, error *err)
{
    const residency *r = &g->experts;
    if (r->can_miss && !open_mailbox(g, err))
        return false;
    bool in_place = !r->policy.stored && host_experts_pin(g, progress);
    if (!r->can_miss || (in_place && !g->base.about.host_experts))
        return true;
    if (!in_place && model_file_of(g->model, g->model->experts->first.gate.data) &&
        !host_experts_open_store(g, progress, err))
        return false;
    if (!g->base.about.host_experts) {
        g->base.about.graphs = false;
        device_notice(&g->base, "the CPU computes any miss that the card cannot read; with "
                                "--host-experts off the host waits for it, so there are no graphs");
    }
    return start_miss_server(g, err);
}

static void split_misses(gpu_device *g)
{
    float *share = &g->experts.policy.pcie_frac;
    if (g->host.store || (g->misses && isnan(*share)))
        gpu_measure_misses(g);
    if (!g->misses || !g->base.about.host_experts)
        *share = 1;
    g->experts.share_is_measured = isnan(*share);
    if (isnan(*share))
        *share = (float)pcie_share_of(g->rates);
}

bool gpu_load_experts(device *d, expert_policy policy, size_t most_lent, progress_report *progress,
                      error *err)
{
    gpu_device *g = (gpu_device *)d;
    residency *r = &g->experts;
    r->policy = policy;
    r->policy.timeout = policy.timeout > 0 ? policy.timeout : DEFAULT_TIMEOUT_SECONDS;
    r->stages = policy.pcie_frac != 0 || !d->about.host_experts;
    if (!take_block(g, most_lent, err))
        return false;
    if (!g->model->shape.experts_used)
        return true;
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

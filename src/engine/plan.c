#include "engine/plan.h"

#include "cpu/cpu.h"
#include "engine/kv_cache.h"
#include "engine/layout.h"
#include "engine/weights.h"
#include "gpu/gpu.h"

enum {
    AGENT_CONTEXT = 131072, /* a coding agent wants this much */
    PLAIN_CONTEXT = 32768,  /* is taken if it fits at all */
    LEAST_AUTO_CONTEXT = 4096,
    LEAST_AUTO_RESIDENT = 8192,
    CPU_DENSE_CHUNK = 256,
    CPU_CHUNK = 1024, /* a batch reads nearly every expert, however few rows it has */
    LEAST_AUTO_CHUNK = 64,
};

static const size_t VRAM_SLACK = 16 * MIB; /* the driver rounds allocations up */

typedef struct {
    const model *model;
    const plan_facts *facts;
    const device_facts *device;
    const engine_config *config;
    layout_basis basis;
    int chunk; /* the largest to try */
    kv_shape kv;
    memory_plan *plan;
} planner;

/* ---- Sizes */

/* The shapes of decode step, each of which a card records: see `run` in forward.c. With more than
 * four sequences there are thousands, and only those that ran last are kept. */
static void count_graphs(const planner *p, device_limits *limits)
{
    enum { MOST_GRAPHS = 384 };
    int n_seqs = p->config->n_seqs;
    int steps = 0, drafts = 0, kinds = p->plan->host_kv && n_seqs == 1 ? 2 : 1;
    for (int spans = 1; spans <= n_seqs; spans++) {
        int token_counts = most_outputs(spans) - spans + 1;
        steps += kinds * token_counts;
        drafts += p->model->has_draft ? kinds * (token_counts * (spans + 1) + 1) : 0;
    }
    limits->graphs = MIN(steps + drafts, MOST_GRAPHS);
    limits->graph_layers = MIN(steps, MOST_GRAPHS) * p->model->shape.layers + 2 * limits->graphs;
}

static void size_batches(planner *p, int chunk)
{
    memory_plan *plan = p->plan;
    plan->chunk = MIN(chunk, plan->context);
    plan->limits = (device_limits){.tokens = MAX(plan->chunk, MAX_STEP_TOKENS),
                                   .decode_tokens = most_outputs(p->config->n_seqs),
                                   .context = plan->context,
                                   .vram_cells = plan->kv_resident,
                                   .cell_bytes = p->kv.arrays[PAGES_VRAM].item_bytes};
    count_graphs(p, &plan->limits);
    device_needs own = p->device->has_vram ? gpu_needs(p->device, p->model, plan->limits)
                                           : cpu_needs(p->model, plan->limits);
    bool prefetches = p->device->has_vram && plan->chunk >= PREFETCH_TOKENS;
    bump decode = {0}, prefill = {0}, io = {0};
    lay_out_decode(&p->basis, &decode);
    lay_out_workspace(&p->basis, &prefill, plan->chunk);
    lay_out_io(&p->basis, &io, plan->limits.tokens);
    plan->prefetch_buffers = prefetches;
    bump_alloc(&prefill, prefetches ? prefetch_buffer_bytes(p->model) : 0);
    plan->buffers =
        decode.used + kv_table_bytes(&p->kv) + dispatch_bytes(p->device, p->model) + own.kept;
    plan->prefill_scratch = prefill.used + own.prefill;
    plan->inputs = io.used;
}

static void size_context(planner *p, int context, int kv_resident)
{
    memory_plan *plan = p->plan;
    p->kv = kv_shape_for(p->model, p->config->kv, p->config->n_seqs, context, kv_resident);
    plan->context = context;
    plan->kv_page = p->kv.page;
    plan->kv_resident = p->kv.resident;
    plan->kv = kv_most_device_bytes(&p->kv);
    plan->host_kv = kv_most_host_bytes(&p->kv);
    size_batches(p, p->chunk);
}

/* ---- Choices */

static size_t kept_bytes(const memory_plan *plan)
{
    return plan->weights + plan->state + plan->kv + plan->buffers;
}

static size_t vram_room(const planner *p)
{
    size_t budget = p->plan->vram_budget;
    return budget - MIN(budget, p->device->vram_held + VRAM_SLACK);
}

/* What experts and the KV cache share. */
static size_t pool_room(const planner *p)
{
    size_t room = vram_room(p);
    return room - MIN(room, kept_bytes(p->plan) - p->plan->kv);
}

static bool kv_displaces_experts(const planner *p)
{
    return p->plan->kv + p->plan->prefill_scratch + model_count_bytes(p->model).experts >
           pool_room(p);
}

static int power_of_two_below(int count)
{
    int power = 1;
    while (power < DIV_UP(count, 2))
        power *= 2;
    return power;
}

/* An indexer picks so few cells that VRAM can be a cache of them. So KV gets an eighth of the room,
 * and the experts, which make more of it, keep the rest. */
static void limit_resident_kv(planner *p)
{
    const memory_plan *plan = p->plan;
    while (p->model->shape.attention.index_heads && kv_displaces_experts(p) &&
           plan->kv > pool_room(p) / 8 && plan->kv_resident > LEAST_AUTO_RESIDENT)
        size_context(p, plan->context, power_of_two_below(plan->kv_resident));
}

/* It must take no experts' room for good, and leave a prompt as much of that as it takes. */
static void add_prefetch_buffer(planner *p)
{
    memory_plan *plan = p->plan;
    size_t bytes = ROUND_UP(prefetch_buffer_bytes(p->model), 256);
    if (!plan->prefetch_buffers || p->config->experts.never_lent ||
        kept_bytes(plan) + plan->prefill_scratch + 2 * bytes > vram_room(p))
        return;
    plan->prefetch_buffers++;
    plan->prefill_scratch += bytes;
}

static bool fit_vram(planner *p, error *err)
{
    memory_plan *plan = p->plan;
    size_t room = vram_room(p);
    while (kept_bytes(plan) + plan->prefill_scratch > room && plan->chunk > LEAST_AUTO_CHUNK)
        size_batches(p, MAX(plan->chunk * 3 / 4 / LEAST_AUTO_CHUNK, 1) * LEAST_AUTO_CHUNK);
    if (kept_bytes(plan) + plan->prefill_scratch > room)
        return error_set(
            err,
            "%s needs %zu MiB of VRAM before any expert (weights %zu, KV cache %zu), "
            "but may have %zu MiB; lower --max-context or --kv-resident, or use "
            "--device cpu",
            p->model->file->path,
            DIV_UP(kept_bytes(plan) + plan->prefill_scratch + p->device->vram_held + VRAM_SLACK,
                   MIB),
            plan->weights / MIB, plan->kv / MIB, plan->vram_budget / MIB);
    add_prefetch_buffer(p);
    const expert_settings *policy = &p->config->experts;
    size_t most =
        MIN(expert_cache_bytes_for(p->model, policy->slots), model_count_bytes(p->model).experts);
    most -= MIN(most, p->facts->remote_experts);
    plan->unlent_experts = MIN(room - kept_bytes(plan) - plan->prefill_scratch, most);
    room -= kept_bytes(plan) + (policy->never_lent ? plan->prefill_scratch : 0);
    plan->least_experts = MIN(room, most);
    plan->experts = MIN(room + plan->kv, most);
    return true;
}

/* The system cannot take pinned RAM back, so some is left over. */
static size_t less_spare_ram(const planner *p, size_t bytes)
{
    return bytes - MIN(bytes / 4, (size_t)(p->facts->share * (double)(3 * GIB)));
}

/* If RAM cannot hold every expert, it holds those that VRAM lacks during a prompt, or the
 * hottest of them. */
static void place_other_experts(planner *p, size_t room)
{
    memory_plan *plan = p->plan;
    const expert_settings *policy = &p->config->experts;
    size_t all = model_count_bytes(p->model).experts, others = all - plan->unlent_experts;
    plan->ram_for_experts = policy->stored ? MIN(policy->ram_bytes, room) : room;
    plan->stored = policy->stored || all > room || p->device->integrated;
    plan->experts_in_ram = plan->stored ? MIN(others, plan->ram_for_experts) : others ? all : 0;
    plan->experts_on_disk =
        all - MIN(all, plan->least_experts + p->facts->remote_experts + plan->experts_in_ram);
}

/* Weights that are read in place do not count: the system can read their pages again. */
static bool fit_ram(planner *p, size_t available, error *err)
{
    const memory_plan *plan = p->plan;
    size_t needed = plan->host_kv + plan->inputs;
    if (!p->device->has_vram)
        needed += kept_bytes(plan) + plan->prefill_scratch;
    if (p->device->integrated)
        needed +=
            MIN(plan->vram_budget, kept_bytes(plan) + plan->prefill_scratch + plan->least_experts);
    if (needed > available)
        return error_set(err,
                         "%s needs %zu MiB of RAM for a context of %d tokens, but %zu MiB are "
                         "available; lower --max-context",
                         p->model->file->path, DIV_UP(needed, MIB), plan->context, available / MIB);
    if (p->device->has_vram)
        place_other_experts(p, less_spare_ram(p, available - needed));
    return true;
}

static bool plan_context(planner *p, int context, size_t ram, error *err)
{
    bool has_vram = p->device->has_vram;
    size_context(p, context, has_vram ? MAX(p->config->kv_resident, 0) : 0);
    if (has_vram && p->config->kv_resident == KV_RESIDENT_AUTO)
        limit_resident_kv(p);
    return (!has_vram || fit_vram(p, err)) && fit_ram(p, ram, err);
}

/* Whether a context that fits leaves the experts enough. An agent's may push some out of RAM, and a
 * longer one may not. */
static bool is_affordable(const planner *p, size_t ram)
{
    const memory_plan *plan = p->plan;
    size_t experts = model_count_bytes(p->model).experts;
    if (plan->context <= PLAIN_CONTEXT)
        return true;
    if (!p->device->has_vram)
        return plan->kv <= ram / 4;
    if (experts && kv_displaces_experts(p) && plan->kv > pool_room(p) / 2)
        return false;
    bool holds_all =
        !plan->experts_on_disk && experts <= less_spare_ram(p, ram - plan->host_kv - plan->inputs);
    return !plan->host_kv || holds_all ||
           (plan->context <= AGENT_CONTEXT && plan->host_kv <= ram / 4);
}

/* The model's own context, or the largest power of two that this machine can afford. */
static bool plan_largest_context(planner *p, size_t ram, error *err)
{
    for (int context = p->model->shape.context;; context = power_of_two_below(context)) {
        bool fits = plan_context(p, context, ram, err);
        if (context <= LEAST_AUTO_CONTEXT || (fits && is_affordable(p, ram)))
            return fits;
    }
}

bool plan_make(const plan_facts *facts, const engine_config *config, memory_plan *plan, error *err)
{
    const model *m = facts->model;
    bool has_vram = facts->device.has_vram;
    int usual_chunk = has_vram ? facts->chunk : m->shape.experts_used ? CPU_CHUNK : CPU_DENSE_CHUNK;
    size_t ram = (size_t)(facts->share * (double)facts->ram);
    planner p = {.model = m,
                 .facts = facts,
                 .device = &facts->device,
                 .config = config,
                 .basis = {.model = m, .n_seqs = config->n_seqs, .has_vram = has_vram},
                 .chunk = config->chunk ? config->chunk : usual_chunk,
                 .plan = plan};
    derivations derived = {.hc_q8 = config->hc_q8,
                           .draft_q4 = config->draft_vocab && m->has_draft,
                           .n_draft_tokens = facts->draft_tokens};
    recurrent_state unplaced;
    bump state = {0};
    lay_out_recurrent(&p.basis, &state, &unplaced);
    *plan = (memory_plan){.vram_budget = facts->device.vram_budget,
                          .weights = weights_bytes(m, &derived, has_vram),
                          .state = state.used,
                          .hc_saved = config->hc_q8 ? weights_saved_by_hc_q8(m) : 0,
                          .draft_tokens = facts->draft_tokens};
    if (facts->device.integrated)
        plan->vram_budget = MIN(plan->vram_budget, less_spare_ram(&p, less_spare_ram(&p, ram)));
    return config->context ? plan_context(&p, MIN(config->context, m->shape.context), ram, err)
                           : plan_largest_context(&p, ram, err);
}

#include "engine/engine.h"

#include <string.h>

#include "base/machine.h"
#include "base/system.h"
#include "base/topology.h"
#include "cpu/cpu.h"
#include "cpu/kernels.h"
#include "device/card_defaults.h"
#include "engine/internal.h"
#include "gpu/gpu.h"

/* ---- Opening and planning */

/* Without a name, it is the best card that opens, or else none. */
static bool open_card(engine *e, const engine_config *c, error *err)
{
    const char *name = c->device ? c->device : "auto";
    bool named = strcmp(name, "auto") != 0;
    if (!strcmp(name, "cpu"))
        return true;
    device *d = gpu_device_new(name, &e->notices, c->vram_budget, c->vram_reserve, err);
    if (d)
        d->resets = c->owns_card;
    if (!named && c->only_plans && (d ? d->about.vram_budget : 0) < c->vram_budget) {
        if (d)
            d->ops->free(d);
        e->card = gpu_typical_card(c->vram_budget);
    } else if (d) {
        e->card = d->about;
        e->shards[e->n_shards++].device = d;
    } else if (!named) {
        notice(&e->notices, "no GPU is used (%.200s); `hearth doctor` tells more", err->text);
    }
    return d || !named;
}

static bool switched(engine_switch given, bool otherwise)
{
    return given == SWITCH_AUTO ? otherwise : given == SWITCH_ON;
}

static void set_up_card(engine *e, plan_facts *facts)
{
    const engine_config *c = &e->config;
    const card_defaults *row = card_defaults_for(e->card.architecture, system_name());
    facts->device = e->card;
    facts->device.graphs = switched(c->graphs, row->decode.graphs);
    facts->device.host_experts = switched(c->host_experts, row->decode.host_experts);
    facts->device.checked_handshake = switched(c->checked_handshake, row->decode.checked_handshake);
    facts->chunk = row->prompt.chunk;
}

static bool set_up_cpu(engine *e, const cpu_kernels *kernels, plan_facts *facts, error *err)
{
    while (e->n_shards)
        shard_free(&e->shards[--e->n_shards]);
    device *d = cpu_device_new(e->workers, kernels, err);
    if (!d)
        return false;
    e->shards[e->n_shards++].device = d;
    facts->device = d->about;
    return true;
}

/* While the CPU computes a card's misses, the engine's own thread spins until the card is done. */
static bool start_workers(engine *e, error *err)
{
    const engine_config *c = &e->config;
    bool spares_a_core = e->card.has_vram && !c->workers;
    pool_free(e->workers);
    e->workers = pool_new(spares_a_core ? topology_workers_for_card(c->affinity) : c->workers,
                          c->affinity, err);
    return e->workers;
}

static bool choose_derivations(engine *e, error *err)
{
    e->derived = (derivations){.hc_q8 = e->config.hc_q8,
                               .draft_q4 = e->config.draft_vocab && e->model->has_draft};
    return short_head_plan(e, err);
}

bool engine_replan(engine *e, const engine_config *config, error *err)
{
    e->config = *config;
    e->config.n_seqs = MAX(config->n_seqs, 1);
    e->store.kernels = cpu_kernels_named(config->cpu_kernels, err);
    if (!e->store.kernels || !start_workers(e, err) || !choose_derivations(e, err))
        return false;
    plan_facts facts = {.model = e->model,
                        .ram = config->ram ? config->ram : ram_available(),
                        .draft_tokens = e->derived.n_draft_tokens};
    if (e->card.has_vram)
        set_up_card(e, &facts);
    else if (!set_up_cpu(e, e->store.kernels, &facts, err))
        return false;
    if (!plan_make(&facts, &e->config, &e->plan, err))
        return false;
    e->about = facts.device;
    e->about.vram_budget = e->plan.vram_budget;
    EACH_SHARD(s, e) {
        s->device->about = e->about;
        s->device->profiling = config->profile;
    }
    return true;
}

engine *engine_new(const model *m, const tokenizer *t, const engine_config *config, error *err)
{
    if (config->n_seqs > MAX_STEP_TOKENS) {
        error_write(err, "%d sequences at once; the limit is %d", config->n_seqs, MAX_STEP_TOKENS);
        return NULL;
    }
    arena memory = {0};
    engine *e = ARENA_NEW(&memory, engine, 1, err);
    if (!e)
        return NULL;
    *e = (engine){.model = m, .tokenizer = t, .memory = memory};
    cost_model_start(&e->costs);
    if (open_card(e, config, err) && engine_replan(e, config, err))
        return e;
    engine_free(e);
    return NULL;
}

/* ---- Loading and freeing */

static void prepare_store(engine *e)
{
    expert_store *s = &e->store;
    s->model = e->model;
    s->policy = e->config.experts;
    s->policy.stored = e->plan.stored;
    s->policy.ram_bytes = e->plan.ram_for_experts;
    s->unlent_vram = e->plan.unlent_experts;
    s->workers = e->workers;
    s->notices = &e->notices;
    s->progress = e->config.progress;
}

bool engine_load(engine *e, error *err)
{
    const model *m = e->model;
    const char *log = e->config.routing_log;
    size_t vocabulary = (size_t)m->shape.vocabulary;
    e->host_logits = ARENA_NEW(&e->memory, float, vocabulary, err);
    e->candidates = ARENA_NEW(&e->memory, candidate, MAX(vocabulary, TOP_K), err);
    if (!e->host_logits || !e->candidates ||
        (log && !routing_log_open(&e->routing_log, log, m, &e->memory, err)))
        return false;
    if (m->ngram_table.data &&
        !(e->hints = ngram_hints_new(m, HINTED_BATCHES * e->plan.chunk, err)))
        return false;
    prepare_store(e);
    EACH_SHARD(s, e)
        if (!shard_load(s, &e->config, &e->plan, &e->derived, &e->store, err))
            return false;
    return short_head_load(e, err);
}

void engine_free(engine *e)
{
    if (!e)
        return;
    ngram_hints_free(e->hints);
    if (e->store.stuck)
        return;
    routing_log_close(&e->routing_log);
    store_close(&e->store);
    EACH_SHARD(s, e)
        shard_free(s);
    pool_free(e->workers);
    arena memory = e->memory;
    arena_free(&memory);
}

/* ---- What it is */

const memory_plan *engine_plan(const engine *e)
{
    return &e->plan;
}

const device_facts *engine_device_facts(const engine *e)
{
    return e->n_shards ? &e->shards->device->about : &e->about;
}

const engine_config *engine_settings(const engine *e)
{
    return &e->config;
}

const model *engine_model(const engine *e)
{
    return e->model;
}

int engine_workers(const engine *e)
{
    return pool_workers(e->workers);
}

char *engine_notices(engine *e)
{
    return e->notices.text;
}

bool engine_is_stuck(const engine *e)
{
    return e->store.stuck;
}

/* ---- Once it is loaded */

bool engine_check(engine *e, error *err)
{
    EACH_SHARD(s, e)
        if (!dispatch_check(&s->experts, err))
            return false;
    return true;
}

engine_counters engine_count(engine *e)
{
    engine_counters sum = {.disk =
                               e->store.ram ? ram_cache_count(e->store.ram) : (disk_counters){0}};
    EACH_SHARD(s, e) {
        device_counters own = s->device->ops->counters(s->device);
        routing_state routed = dispatch_count(&s->experts);
        sum.kernel_launches += own.kernel_launches;
        sum.kv_pages_fetched += own.kv_pages_fetched;
        sum.vram_in_use += own.vram_in_use;
        sum.overdue_runs += s->experts.overdue_runs;
        sum.experts_swapped += s->experts.cache.swapped;
        sum.experts_landed += s->experts.cache.landed;
        sum.experts_hit += routed.hit;
        sum.experts_copied += routed.copied;
        sum.experts_cpu += routed.on_cpu;
        sum.experts_skipped += routed.skipped;
        sum.bytes_hit += routed.bytes_hit;
        sum.bytes_missed += routed.bytes_missed;
        sum.miss_seconds += 1e-9 * (double)routed.miss_ns;
    }
    return sum;
}

machine_rates engine_measure(engine *e)
{
    shard *s = first_shard(e);
    device *d = s->device;
    machine_rates *rates = &e->store.rates;
    store_measure_misses(&e->store);
    store_measure_disk(&e->store);
    if (rates->memory == 0)
        rates->memory = d->card ? d->card->read_rate(d, s->pool.block, MIN(s->pool.bytes, 4 * GIB))
                                : cpu_read_rate(e->workers);
    return *rates;
}

scope_time *engine_profile(engine *e)
{
    return first_shard(e)->device->scopes;
}

bool engine_test_handshake(engine *e, error *err)
{
    return gpu_test_handshake(first_shard(e)->device, &(double){0}, err);
}

bool engine_fill_experts(engine *e)
{
    bool more = false;
    EACH_SHARD(s, e)
        more |= s->experts.has_cache && vram_cache_fill_more(&s->experts.cache);
    return more;
}

bool engine_caches_experts(const engine *e)
{
    return e->shards->experts.cache.policy.n_slots;
}

bool engine_save_profile(engine *e, const char *path, error *err)
{
    return vram_cache_save_profile(&first_shard(e)->experts.cache, path, err);
}

void engine_expert_map(engine *e, uint8_t *places)
{
    dispatch_map(&first_shard(e)->experts, places);
}

void engine_expert_uses(engine *e, uint32_t *uses)
{
    dispatch_uses(&first_shard(e)->experts, uses);
}

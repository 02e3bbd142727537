#include "engine/engine.h"

#include <string.h>

#include "base/machine.h"
#include "base/topology.h"
#include "cpu/cpu.h"
#include "cpu/kernels.h"
#include "device/card_defaults.h"
#include "engine/internal.h"
#include "gpu/gpu.h"

/* While the CPU computes a card's misses, the engine's own thread spins until the card is done. */
static bool start_workers(engine *e, bool for_card, error *err)
{
    const engine_config *c = &e->config;
    int count = for_card && !c->workers ? topology_workers_for_card(c->affinity) : c->workers;
    pool_free(e->workers);
    e->workers = pool_new(count, c->affinity, err);
    return e->workers;
}

static device *open_cpu(engine *e, const cpu_kernels *kernels, error *err)
{
    return start_workers(e, false, err) ? cpu_device_new(e->workers, kernels, err) : NULL;
}

/* The best card that opens, or else the CPU. */
static device *find_device(engine *e, const cpu_kernels *kernels, error *err)
{
    const engine_config *c = &e->config;
    error why_not;
    device *card = gpu_device_new("auto", e->workers, c->vram_budget, c->vram_reserve, &why_not);
    if (card)
        return card;
    device *cpu = open_cpu(e, kernels, err);
    if (cpu)
        device_notice(cpu, "no GPU is used (%.200s); `hearth doctor` tells more", why_not.text);
    return cpu;
}

static device *find_or_suppose_device(engine *e, const cpu_kernels *kernels, error *err)
{
    device *d = find_device(e, kernels, err);
    if (!d || !e->config.only_plans || d->about.vram_budget >= e->config.vram_budget)
        return d;
    d->ops->free(d);
    return gpu_device_supposed(e->config.vram_budget, err);
}

static device *open_device(engine *e, const cpu_kernels *kernels, error *err)
{
    const engine_config *c = &e->config;
    if (c->device && !strcmp(c->device, "cpu"))
        return open_cpu(e, kernels, err);
    if (!start_workers(e, true, err))
        return NULL;
    if (!c->device || !strcmp(c->device, "auto"))
        return find_or_suppose_device(e, kernels, err);
    return gpu_device_new(c->device, e->workers, c->vram_budget, c->vram_reserve, err);
}

static bool switched(engine_switch given, bool otherwise)
{
    return given == SWITCH_AUTO ? otherwise : given == SWITCH_ON;
}

static void apply_card_defaults(engine *e)
{
    engine_config *c = &e->config;
    device *d = e->device;
    const card_defaults *row = card_defaults_for(d->about.architecture, system_name());
    c->chunk = c->chunk ? c->chunk : row->prompt.chunk;
    d->about.graphs = switched(c->graphs, d->about.graphs && row->decode.graphs);
    d->about.host_experts =
        switched(c->host_experts, d->about.host_experts && row->decode.host_experts);
    d->about.checked_handshake = switched(c->checked_handshake, row->decode.checked_handshake);
}

static bool open_and_plan(engine *e, const engine_config *config, error *err)
{
    e->config = *config;
    e->config.n_seqs = MAX(config->n_seqs, 1);
    const cpu_kernels *kernels = cpu_kernels_named(config->cpu_kernels, err);
    e->device = kernels ? open_device(e, kernels, err) : NULL;
    if (!e->device)
        return false;
    if (e->device->about.has_vram)
        apply_card_defaults(e);
    e->device->profiling = config->profile;
    e->device->cpu_kernels = kernels;
    return memory_plan_make(e, err);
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
    if (open_and_plan(e, config, err))
        return e;
    engine_free(e);
    return NULL;
}

bool engine_load(engine *e, error *err)
{
    if (e->model->ngram_table.data &&
        !(e->hints = ngram_hints_new(e->model, HINTED_BATCHES * e->plan.chunk, err)))
        return false;
    return routing_log_open(e, err) && memory_load(e, err);
}

void engine_free(engine *e)
{
    if (!e)
        return;
    ngram_hints_free(e->hints);
    if (e->device && e->device->stuck)
        return;
    routing_log_close(e);
    if (e->device)
        e->device->ops->free(e->device);
    pool_free(e->workers);
    arena memory = e->memory;
    arena_free(&memory);
}

const memory_plan *engine_plan(const engine *e)
{
    return &e->plan;
}

const device_facts *engine_device_facts(const engine *e)
{
    return &e->device->about;
}

const engine_config *engine_settings(const engine *e)
{
    return &e->config;
}

const model *engine_model(const engine *e)
{
    return e->model;
}

void engine_free_card(engine *e)
{
    if (e)
        e->device->resets = true;
    engine_free(e);
}

bool engine_replan(engine *e, const engine_config *config, error *err)
{
    e->device->ops->free(e->device);
    e->device = NULL;
    return open_and_plan(e, config, err);
}

char *engine_notices(engine *e)
{
    return e->device->notice;
}

bool engine_is_stuck(const engine *e)
{
    return e->device->stuck;
}

bool engine_check(const engine *e, error *err)
{
    return e->device->ops->finish(e->device, err);
}

engine_counters engine_count(engine *e)
{
    return e->device->ops->counters(e->device);
}

machine_rates engine_measure(engine *e)
{
    return e->device->ops->measure(e->device);
}

scope_time *engine_profile(engine *e)
{
    return e->device->scopes;
}

bool engine_test_handshake(engine *e, error *err)
{
    return gpu_test_handshake(e->device, &(double){0}, err);
}

bool engine_fill_experts(engine *e)
{
    return e->device->ops->fill && e->device->ops->fill(e->device);
}

bool engine_caches_experts(const engine *e)
{
    return e->device->ops->save_profile && e->device->expert_slots;
}

bool engine_save_profile(engine *e, const char *path, error *err)
{
    return e->device->ops->save_profile(e->device, path, err);
}

void engine_expert_map(engine *e, uint8_t *places)
{
    if (e->device->ops->expert_map)
        e->device->ops->expert_map(e->device, places);
}

int engine_workers(const engine *e)
{
    return pool_workers(e->workers);
}

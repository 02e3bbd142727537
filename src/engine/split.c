#include "engine/split.h"

#include <math.h>

#include "experts/prefetch.h"

/* ---- Layers */

/* Unlike cards round differently, so their shares must not depend on what happens to be free. */
static double room_for_layers(const split_plan *split, int index, const model *m, bool alike)
{
    const device_facts *d = &split->devices[index].about;
    size_t vram = alike ? d->vram_budget : d->vram_bytes, fixed = 2 * GIB; /* driver and buffers */
    if (index == split->n_shards - 1)
        fixed += matrix_bytes(m->outer.output);
    return (double)(vram - MIN(fixed, vram * 3 / 4));
}

/* So that every card holds about the same share of its experts. */
static void cut_layers(const split_plan *split, const model *m, bool alike, int *firsts)
{
    double all = 0, before = 0;
    for (int i = 0; i < split->n_shards; i++)
        all += room_for_layers(split, i, m, alike);
    for (int i = 1; i < split->n_shards; i++) {
        before += room_for_layers(split, i - 1, m, alike);
        int even = (int)lround(model_blocks(m) * before / fmax(all, 1));
        firsts[i] = MIN(MAX(even, firsts[i - 1] + 1), m->shape.layers - (split->n_shards - i));
    }
}

static bool take_cuts(const split_plan *split, const int *asked, int layers, int *firsts,
                      error *err)
{
    for (int i = 1; i < MAX_ENGINE_CARDS; i++) {
        bool is_right = i < split->n_shards ? asked[i - 1] > firsts[i - 1] && asked[i - 1] < layers
                                            : !asked[i - 1];
        if (!is_right)
            return error_set(
                err,
                "--layer-split needs a first layer for each card but the first, rising "
                "and below %d; %d have layers",
                layers, split->n_shards);
        firsts[i] = asked[i - 1];
    }
    return true;
}

static int part_of(int all, const model *part)
{
    int64_t blocks = model_blocks(part->whole), end = part->first_layer + model_blocks(part);
    return all <= 0 ? all : (int)(all * end / blocks - (int64_t)all * part->first_layer / blocks);
}

static double share_of(const model *part)
{
    size_t all = model_count_bytes(part->whole).experts;
    return all ? (double)model_count_bytes(part).experts / (double)all
               : (double)model_blocks(part) / model_blocks(part->whole);
}

static bool slice_model(split_plan *split, const model *m, bool alike, const engine_config *config,
                        error *err)
{
    int firsts[MAX_ENGINE_CARDS + 1] = {0}, layers = m->shape.layers;
    if (split->n_shards > layers)
        return error_set(err, "%s has only %d layers, for %d cards", m->file->path, layers,
                         split->n_shards);
    if (!*config->layer_split)
        cut_layers(split, m, alike, firsts);
    else if (!take_cuts(split, config->layer_split, layers, firsts, err))
        return false;
    firsts[split->n_shards] = layers;
    for (int i = 0; i < split->n_shards; i++) {
        device_plan *d = &split->devices[i];
        d->model = model_slice(m, firsts[i], firsts[i + 1]);
        d->experts = config->experts;
        d->experts.slots = part_of(d->experts.slots, &d->model);
        d->experts.swaps = MAX(part_of(d->experts.swaps, &d->model), d->experts.swaps > 0);
        if (d->experts.ram_bytes != SIZE_MAX)
            d->experts.ram_bytes = (size_t)((double)d->experts.ram_bytes * share_of(&d->model));
    }
    return true;
}

static bool plan_shard(split_plan *split, device_plan *d, plan_facts facts, engine_config config,
                       error *err)
{
    facts.model = &d->model;
    facts.device = d->about;
    facts.share = share_of(&d->model);
    facts.draft_tokens = d->model.has_draft ? facts.draft_tokens : 0;
    config.experts = d->experts;
    return plan_make(&facts, &config, &d->memory, err) ||
           (split->n_devices > 1 && error_prefix(err, "device %s, %s", d->about.id, d->about.name));
}

/* Until they agree on the least context of any, and then on the least chunk. */
static bool plan_shards(split_plan *split, plan_facts facts, engine_config config, error *err)
{
    for (;;) {
        memory_plan least = {.context = INT32_MAX, .chunk = INT32_MAX}, most = {0};
        for (device_plan *d = split->devices; d < split->devices + split->n_shards; d++) {
            if (!plan_shard(split, d, facts, config, err))
                return false;
            least.context = MIN(least.context, d->memory.context);
            least.chunk = MIN(least.chunk, d->memory.chunk);
            most.context = MAX(most.context, d->memory.context);
            most.chunk = MAX(most.chunk, d->memory.chunk);
        }
        if (least.context < most.context)
            config.context = least.context;
        else if (least.chunk < most.chunk)
            config.context = least.context, config.chunk = least.chunk;
        else
            return true;
    }
}

/* ---- Expert cards */

/* Hits go by the slots, so a slow card gets no more than it computes in twice the main one's time,
 * which is about what that card's misses take. */
static bool find_room(device_plan *d, const device_plan *main, double speed, error *err)
{
    int tokens = MIN(main->memory.limits.tokens, PREFETCH_TOKENS);
    size_t budget = d->about.vram_budget, buffers = gpu_jobs_bytes(&main->model, tokens);
    size_t needed = d->about.vram_held + buffers + expert_cache_bytes_for(&main->model, 1);
    if (needed > budget)
        return error_set(
            err, "device %s, %s, needs %zu MiB of VRAM to hold experts, but may have %zu MiB",
            d->about.id, d->about.name, DIV_UP(needed, MIB), budget / MIB);
    double room = (double)(budget - d->about.vram_held - buffers);
    d->memory =
        (memory_plan){.vram_budget = budget,
                      .buffers = buffers,
                      .experts = (size_t)fmin(room, 2 * speed * (double)main->about.vram_budget)};
    return true;
}

/* If there is more room than is wanted, every card gives up the same share of its own. */
static bool plan_expert_cards(split_plan *split, const card_set *cards, size_t *bytes, error *err)
{
    const device_plan *main = split->devices;
    const memory_plan *p = &main->memory;
    size_t wanted = expert_cache_bytes_for(&main->model, main->experts.slots);
    size_t taken = main->about.vram_held + p->weights + p->state + p->buffers;
    double room = (double)(p->vram_budget - taken), main_rate = cards->at->rates.memory;
    for (int i = 1; i < split->n_devices; i++) {
        double speed = main_rate > 0 ? cards->at[i].rates.memory / main_rate : INFINITY;
        if (!find_room(&split->devices[i], main, speed, err))
            return false;
        room += (double)split->devices[i].memory.experts;
    }
    for (int i = 1; i < split->n_devices; i++) {
        memory_plan *own = &split->devices[i].memory;
        size_t end = *bytes + (size_t)((double)own->experts * fmin((double)wanted / room, 1));
        end = expert_cache_bytes_within(&main->model, end, main->experts.slots);
        own->least_experts = own->experts = end - *bytes;
        *bytes = end;
    }
    return true;
}

/* ---- All together */

memory_plan split_sum(const split_plan *split)
{
    memory_plan sum = split->devices->memory;
    for (const device_plan *d = split->devices + 1; d < split->devices + split->n_devices; d++) {
        const memory_plan *p = &d->memory;
        sum.kv_resident = p->host_kv ? MIN(sum.kv_resident, p->kv_resident) : sum.kv_resident;
        sum.vram_budget += p->vram_budget;
        sum.weights += p->weights;
        sum.state += p->state;
        sum.buffers += p->buffers;
        sum.kv += p->kv;
        sum.prefill_scratch += p->prefill_scratch;
        sum.experts += p->experts;
        sum.least_experts += p->least_experts;
        sum.experts_in_ram += p->experts_in_ram;
        sum.experts_on_disk += p->experts_on_disk;
        sum.stored |= p->stored;
        sum.host_kv += p->host_kv;
        sum.inputs += p->inputs;
        sum.hc_saved += p->hc_saved;
        sum.draft_tokens += p->draft_tokens;
    }
    return sum;
}

bool split_make(split_plan *split, plan_facts facts, const card_set *cards,
                const engine_config *config, error *err)
{
    split->n_shards = cards->way == SPLIT_LAYERS ? split->n_devices : 1;
    if (split->n_shards > 1) /* a prompt fills the pipeline sooner */
        facts.chunk = MAX(facts.chunk / 2, MIN(facts.chunk, PREFETCH_TOKENS));
    if (!slice_model(split, facts.model, cards_are_alike(cards, cards->count), config, err) ||
        !plan_shards(split, facts, *config, err))
        return false;
    return split->n_shards == split->n_devices ||
           (plan_expert_cards(split, cards, &facts.remote_experts, err) &&
            plan_shards(split, facts, *config, err));
}

/* memory.c - where everything lies: the plan, made before anything is taken, and the loading. */
#include "base/system.h"
#include "engine/internal.h"
#include "experts/cache.h"

enum {
    DEFAULT_CONTEXT = 32768,
    CPU_DENSE_CHUNK = 256,
    CPU_CHUNK = 1024, /* a batch reads nearly every expert, however few rows it has */
    LEAST_AUTO_CHUNK = 64,
};

static activation carve_activation(const engine *e, carver *c, size_t count)
{
    activation a = {.x = CARVE(c, float, count)};
    if (e->device->has_vram) {
        a.q = CARVE(c, int8_t, count);
        a.scale = CARVE(c, float, count / GROUP);
    }
    return a;
}

static workspace carve_workspace(const engine *e, carver *c, size_t rows)
{
    const model_shape *s = &e->model->shape;
    const attention_shape *a = &s->attention;
    size_t wide = (size_t)s->streams * (size_t)s->hidden;
    int queries = a->heads * a->head_size, keys = a->kv_heads * a->head_size;
    int values = s->delta.value_heads * DELTA_SIZE, dense = s->experts_used ? 0 : s->dense_width;
    int ngrams = (int)e->model->outer.ngram.key.cols;

    /* Each is as wide as its widest use in forward.c. */
    const int projected[MAX_PRODUCTS] = {
        MAX(MAX(queries << a->gated, values + 2 * s->delta.key_heads * DELTA_SIZE),
            MAX(MAX(dense, MAX_EXPERTS), s->hidden)),
        MAX(MAX(keys, values), MAX(dense, s->hidden)),
        MAX(keys, s->delta.value_heads),
        MAX(a->index_heads * a->index_size, s->delta.value_heads),
        a->index_size,
    };
    workspace w;
    w.places = CARVE(c, row_place, rows);
    w.turns = CARVE(c, float, rows * 2 * (size_t)a->rope_span);
    w.residual = CARVE(c, float, rows *wide);
    w.wide = carve_activation(e, c, rows * 2 * wide);
    w.low = carve_activation(e, c, rows * (size_t)s->mixer_rank);
    w.x = carve_activation(e, c, rows * (size_t)s->hidden);
    w.gain = CARVE(c, float, rows *(size_t)s->streams);
    for (int i = 0; i < MAX_PRODUCTS; i++)
        w.projected[i] = CARVE(c, float, rows *(size_t)projected[i]);
    w.mixed = carve_activation(e, c, rows * (size_t)MAX(MAX(queries, values), MAX(dense, ngrams)));
    return w;
}

static size_t workspace_bytes(const engine *e, int rows)
{
    carver c = {0};
    carve_workspace(e, &c, (size_t)rows);
    return c.used;
}

void memory_borrow_prompt(engine *e, batch_size size)
{
    carver c = {.block = e->device->ops->lend(e->device, size, workspace_bytes(e, size.rows))};
    e->prompt = carve_workspace(e, &c, (size_t)size.rows);
}

static device_limits limits_of(const engine *e)
{
    const memory_plan *p = &e->plan;
    return (device_limits){.rows = MAX(p->chunk, MAX_STEP_ROWS),
                           .window_rows = e->logit_rows,
                           .context = p->context,
                           .kv_bytes = p->kv,
                           .near_cells = p->kv_resident,
                           .cell_bytes = e->pages.arrays[PAGES_NEAR].item_bytes,
                           .far_pages = e->config.slots * e->pages.most[PAGES_FAR],
                           .page_bytes = e->pages.page_bytes};
}

/* ---- The regions. Each function cuts one. */

typedef void region(engine *e, carver *c);

static void cut_buffers(engine *e, carver *c)
{
    const model_shape *s = &e->model->shape;
    e->window = carve_workspace(e, c, MAX_STEP_ROWS);
    e->picked = CARVE(c, float, MAX_STEP_ROWS * s->streams * s->hidden);
    e->logits = CARVE(c, float, e->logit_rows * s->vocabulary);
    kv_pages_cut(e, c);
}

static void cut_exchange(engine *e, carver *c)
{
    const model_shape *s = &e->model->shape;
    size_t rows = (size_t)limits_of(e).rows;
    e->io.places = CARVE(c, row_place, rows);
    e->io.turns = CARVE(c, float, rows * 2 * (size_t)s->attention.rope_span);
    e->io.embeddings = CARVE(c, float, rows *(size_t)s->hidden);
    e->io.ngrams = CARVE(c, float, rows *(size_t)e->model->outer.ngram.key.cols);
    e->io.sources = CARVE(c, int32_t, rows);
    e->io.picks = CARVE(c, int32_t, MAX_STEP_ROWS);
    e->io.shortlists = CARVE(c, candidate, MAX_STEP_ROWS * SHORTLIST);
}

static bool attends(const engine *e, int layer)
{
    return e->model->layers[layer].attention.q.data;
}

/* A slot's carried state is one run of bytes, so that it can be saved in one copy. */
static void cut_carried_slot(engine *e, carver *c, size_t step)
{
    const model_shape *s = &e->model->shape;
    size_t history = s->ngram.layer < 0 ? 0 : (size_t)NGRAM_RING(s->ngram.longest);
    e->ngram_history =
        (per_slot){carve(c, history * (size_t)(s->streams * s->hidden) * sizeof(float)), step};
    for (int i = 0; i < model_blocks(e->model); i++) {
        size_t heads = attends(e, i) ? 0 : (size_t)s->delta.value_heads;
        size_t keys = attends(e, i) ? INDEX_RING * (size_t)s->attention.index_size : 0;
        e->state[i].delta_heads = (per_slot){carve(c, heads * sizeof(delta_head)), step};
        e->state[i].open_keys = (per_slot){carve(c, keys * sizeof(float)), step};
    }
}

per_slot memory_carve_slots(const engine *e, carver *c, size_t bytes)
{
    size_t step = ROUND_UP(bytes, 256);
    return (per_slot){carve(c, step * (size_t)e->config.slots), step};
}

static void cut_carried(engine *e, carver *c)
{
    carver slot = {0};
    cut_carried_slot(e, &slot, 0);
    e->carried = memory_carve_slots(e, c, slot.used);
    slot = (carver){.block = e->carried.base};
    cut_carried_slot(e, &slot, e->carried.step);
}

static void place(engine *e, carver *c, matrix *w)
{
    if (!w->data && w->rows) { /* derived, and filled later */
        w->data = carve(c, matrix_bytes(*w));
        return;
    }
    if (!w->data || !e->device->has_vram)
        return;
    uint8_t *copy = carve(c, matrix_bytes(*w));
    if (copy) {
        mapping_hint(w->data, matrix_bytes(*w), ACCESS_NOW);
        e->device->ops->copy(e->device, copy, w->data, matrix_bytes(*w));
        model_drop_pages(e->model, w->data, matrix_bytes(*w));
        w->data = copy;
    }
}

static void cut_weights(engine *e, carver *c)
{
    e->outer = e->model->outer;
    for (int i = 0; i < model_blocks(e->model); i++)
        e->layers[i] = e->model->layers[i];
    derived_shape(e);
    EACH_MATRIX(w, &e->outer)
        place(e, c, w);
    for (int i = 0; i < model_blocks(e->model); i++)
        EACH_MATRIX(w, &e->layers[i])
            place(e, c, w);
}

static size_t measure(engine *e, region *cut)
{
    carver c = {0};
    cut(e, &c);
    return c.used;
}

static bool take(engine *e, region *cut, memory_kind kind, const char *what, error *err)
{
    carver c = {.block =
                    e->device->ops->alloc(e->device, kind, measure(e, cut) + OVERREAD, what, err)};
    if (c.block)
        cut(e, &c);
    return c.block;
}

/* ---- The plan */

static size_t kept_bytes(const memory_plan *p)
{
    return p->weights + p->state + p->kv + p->buffers;
}

static void size_batches(engine *e, int chunk)
{
    memory_plan *p = &e->plan;
    p->chunk = MIN(chunk, p->context);
    device_needs own = e->device->ops->needs(e->device, e->model, limits_of(e));
    p->buffers = measure(e, cut_buffers) + own.kept;
    p->prompt_buffers = workspace_bytes(e, p->chunk) + own.lent;
    p->inputs = measure(e, cut_exchange);
}

static bool fit_vram(engine *e, error *err)
{
    memory_plan *p = &e->plan;
    const device *d = e->device;
    size_t slack = 16 * MIB; /* the driver rounds allocations up */
    size_t room = d->vram_budget - MIN(d->vram_budget, d->vram_held + slack);
    while (kept_bytes(p) + p->prompt_buffers > room && p->chunk > LEAST_AUTO_CHUNK)
        size_batches(e, MAX(p->chunk * 3 / 4 / LEAST_AUTO_CHUNK, 1) * LEAST_AUTO_CHUNK);
    if (kept_bytes(p) + p->prompt_buffers > room)
        return error_set(err,
                         "%s needs %zu MiB of VRAM before any expert (weights %zu, KV cache %zu), "
                         "but may have %zu MiB; lower --max-context or --kv-resident, or use "
                         "--device cpu",
                         e->model->file->path,
                         DIV_UP(kept_bytes(p) + p->prompt_buffers + d->vram_held + slack, MIB),
                         p->weights / MIB, p->kv / MIB, d->vram_budget / MIB);
    expert_policy *policy = &e->config.experts;
    size_t most =
        MIN(cache_bytes_for(e->model, policy->slots), model_count_bytes(e->model).experts);
    policy->unlent_bytes = MIN(room - kept_bytes(p) - p->prompt_buffers, most);
    room -= kept_bytes(p) + (policy->never_lent ? p->prompt_buffers : 0);
    p->least_experts = MIN(room, most);
    p->experts = MIN(room + p->kv, most);
    return true;
}

/* The card's misses come from pinned RAM, which the system cannot take back, so some is left over.
 * If the rest cannot hold every expert, it holds those that VRAM lacks during a prompt, or the
 * hottest of them. */
static void place_other_experts(engine *e, size_t room)
{
    memory_plan *p = &e->plan;
    expert_policy *policy = &e->config.experts;
    size_t all = model_count_bytes(e->model).experts, others = all - policy->unlent_bytes;
    room -= MIN(room / 4, 3 * GIB);
    policy->ram_bytes = policy->stored ? MIN(policy->ram_bytes, room) : room;
    p->stored = policy->stored = policy->stored || all > room;
    p->experts_in_ram = p->stored ? MIN(others, policy->ram_bytes) : others ? all : 0;
    p->experts_on_disk = all - MIN(all, p->least_experts + p->experts_in_ram);
}

/* Weights that are read in place do not count: the system can read their pages again. */
static bool fit_ram(engine *e, error *err)
{
    const memory_plan *p = &e->plan;
    size_t needed = p->far_kv + p->inputs, available = ram_available();
    if (!e->device->has_vram)
        needed += kept_bytes(p) + p->prompt_buffers;
    if (needed > available)
        return error_set(err,
                         "%s needs %zu MiB of RAM for a context of %d tokens, but %zu MiB are "
                         "available; lower --max-context",
                         e->model->file->path, DIV_UP(needed, MIB), p->context, available / MIB);
    if (e->device->has_vram)
        place_other_experts(e, available - needed);
    return true;
}

bool memory_plan_make(engine *e, error *err)
{
    const engine_config *config = &e->config;
    memory_plan *p = &e->plan;
    bool has_vram = e->device->has_vram;
    size_t blocks = (size_t)model_blocks(e->model);
    e->layers = ARENA_NEW(&e->memory, layer_weights, blocks, err);
    e->state = ARENA_NEW(&e->memory, layer_state, blocks, err);
    if (!e->layers || !e->state || !derived_choose_tokens(e, err))
        return false;

    p->context = MIN(config->context ? config->context : DEFAULT_CONTEXT, e->model->shape.context);
    if (!kv_pages_plan(e, err))
        return false;
    e->logit_rows = MIN(config->slots * MAX_WINDOW, MAX_STEP_ROWS);
    p->weights = measure(e, cut_weights);
    p->state = measure(e, cut_carried);
    int cpu_chunk = e->model->shape.experts_used ? CPU_CHUNK : CPU_DENSE_CHUNK;
    size_batches(e, config->chunk ? config->chunk : cpu_chunk);
    return (!has_vram || fit_vram(e, err)) && fit_ram(e, err);
}

bool memory_load(engine *e, error *err)
{
    device *d = e->device;
    size_t vocabulary = (size_t)e->model->shape.vocabulary;
    e->host_logits = ARENA_NEW(&e->memory, float, vocabulary, err);
    e->candidates = ARENA_NEW(&e->memory, candidate, MAX(vocabulary, SHORTLIST), err);
    return e->host_logits && e->candidates && d->ops->prepare(d, e->model, limits_of(e), err) &&
           take(e, cut_weights, MEMORY_DEVICE, "the dense weights", err) && derived_fill(e, err) &&
           take(e, cut_carried, MEMORY_DEVICE, "the recurrent state", err) &&
           take(e, cut_buffers, MEMORY_DEVICE, "buffers", err) &&
           take(e, cut_exchange, MEMORY_SHARED, "inputs", err) &&
           d->ops->load_experts(d, e->config.experts, workspace_bytes(e, e->plan.chunk),
                                e->config.progress, err) &&
           d->ops->finish(d, err);
}

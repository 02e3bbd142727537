/* memory.c - where everything lies: the plan, made before anything is taken, and the loading. */
#include "base/system.h"
#include "engine/internal.h"
#include "experts/policy.h"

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

static activation lay_out_activation(const engine *e, bump *c, size_t count)
{
    activation a = {.x = BUMP_NEW(c, float, count)};
    if (e->device->about.has_vram) {
        a.q = BUMP_NEW(c, int8_t, count);
        a.scale = BUMP_NEW(c, float, count / GROUP);
    }
    return a;
}

static workspace lay_out_workspace(const engine *e, bump *c, size_t rows)
{
    const model_shape *s = &e->model->shape;
    const attention_shape *a = &s->attention;
    size_t wide = (size_t)s->n_hc * (size_t)s->hidden;
    int queries = a->heads * a->head_size, keys = a->kv_heads * a->head_size;
    int values = s->delta.value_heads * DELTA_SIZE, dense = s->experts_used ? 0 : s->dense_width;
    int ngrams = (int)e->model->outer.ngram.key.cols;

    /* Each is as wide as its widest use in forward.c. */
    const int projected[MAX_MATMULS] = {
        MAX(MAX(queries << a->gated, values + 2 * s->delta.key_heads * DELTA_SIZE),
            MAX(MAX(dense, MAX_EXPERTS), s->hidden)),
        MAX(MAX(keys, values), MAX(dense, s->hidden)),
        MAX(keys, s->delta.value_heads),
        MAX(a->index_heads * a->index_size, s->delta.value_heads),
        a->index_size,
    };
    workspace w;
    w.places = BUMP_NEW(c, token_place, rows);
    w.rope_cos_sin = BUMP_NEW(c, float, rows * 2 * (size_t)a->rope_span);
    w.residual = BUMP_NEW(c, float, rows *wide);
    w.wide = lay_out_activation(e, c, rows * 2 * wide);
    w.low = lay_out_activation(e, c, rows * (size_t)s->hc_rank);
    w.x = lay_out_activation(e, c, rows * (size_t)s->hidden);
    w.gain = BUMP_NEW(c, float, rows *(size_t)s->n_hc);
    for (int i = 0; i < MAX_MATMULS; i++)
        w.projected[i] = BUMP_NEW(c, float, rows *(size_t)projected[i]);
    w.mixed =
        lay_out_activation(e, c, rows * (size_t)MAX(MAX(queries, values), MAX(dense, ngrams)));
    return w;
}

static size_t workspace_bytes(const engine *e, int rows)
{
    bump c = {0};
    lay_out_workspace(e, &c, (size_t)rows);
    return c.used;
}

void memory_borrow_prefill(engine *e, batch_size size)
{
    bump c = {.block = e->device->ops->lend(e->device, size, workspace_bytes(e, size.tokens))};
    e->prefill = lay_out_workspace(e, &c, (size_t)size.tokens);
}

/* The shapes of window, each of which a card records: see `run` in forward.c. With more than four
 * sequences there are thousands, and only those that ran last are kept. */
static void count_graphs(const engine *e, device_limits *limits)
{
    enum { MOST_GRAPHS = 384 };
    int windows = 0, drafts = 0, kinds = e->plan.host_kv && e->config.n_seqs == 1 ? 2 : 1;
    for (int spans = 1; spans <= e->config.n_seqs; spans++) {
        int row_counts = MIN(spans * MAX_WINDOW, MAX_STEP_TOKENS) - spans + 1;
        windows += kinds * row_counts;
        drafts += e->model->has_draft ? kinds * (row_counts * (spans + 1) + 1) : 0;
    }
    limits->graphs = MIN(windows + drafts, MOST_GRAPHS);
    limits->graph_layers = MIN(windows, MOST_GRAPHS) * e->model->shape.layers + 2 * limits->graphs;
}

static device_limits limits_of(const engine *e)
{
    const memory_plan *p = &e->plan;
    device_limits limits = {.tokens = MAX(p->chunk, MAX_STEP_TOKENS),
                            .decode_tokens = e->max_outputs,
                            .context = p->context,
                            .kv_bytes = p->kv,
                            .vram_cells = p->kv_resident,
                            .cell_bytes = e->pages.arrays[PAGES_VRAM].item_bytes,
                            .host_pages = e->config.n_seqs * e->pages.most[PAGES_HOST],
                            .page_bytes = e->pages.page_bytes};
    count_graphs(e, &limits);
    return limits;
}

/* ---- The regions. Each function cuts one. */

typedef void region(engine *e, bump *c);

static void lay_out_buffers(engine *e, bump *c)
{
    const model_shape *s = &e->model->shape;
    e->decode = lay_out_workspace(e, c, MAX_STEP_TOKENS);
    e->output_residuals = BUMP_NEW(c, float, MAX_STEP_TOKENS * s->n_hc * s->hidden);
    e->logits = BUMP_NEW(c, float, e->max_outputs * s->vocabulary);
    kv_cache_lay_out(e, c);
}

static void lay_out_io(engine *e, bump *c)
{
    const model_shape *s = &e->model->shape;
    size_t rows = (size_t)limits_of(e).tokens;
    e->io.places = BUMP_NEW(c, token_place, rows);
    e->io.rope_cos_sin = BUMP_NEW(c, float, rows * 2 * (size_t)s->attention.rope_span);
    e->io.embeddings = BUMP_NEW(c, float, rows *(size_t)s->hidden);
    e->io.ngrams = BUMP_NEW(c, float, rows *(size_t)e->model->outer.ngram.key.cols);
    e->io.sources = BUMP_NEW(c, int32_t, rows);
    e->io.outputs = BUMP_NEW(c, int32_t, MAX_STEP_TOKENS);
    e->io.top_k_lists = BUMP_NEW(c, candidate, MAX_STEP_TOKENS * TOP_K);
}

static bool attends(const engine *e, int layer)
{
    return e->model->layers[layer].attention.q.data;
}

/* A slot's carried state is one run of bytes, so that it can be saved in one copy. */
static void lay_out_one_recurrent(engine *e, bump *c, size_t step)
{
    const model_shape *s = &e->model->shape;
    size_t history = s->ngram.layer < 0 ? 0 : (size_t)NGRAM_RING(s->ngram.longest);
    e->ngram_history = (per_sequence){
        bump_alloc(c, history * (size_t)(s->n_hc * s->hidden) * sizeof(float)), step};
    for (int i = 0; i < model_blocks(e->model); i++) {
        size_t heads = attends(e, i) ? 0 : (size_t)s->delta.value_heads;
        size_t keys = attends(e, i) ? INDEX_RING * (size_t)s->attention.index_size : 0;
        e->state[i].delta_heads = (per_sequence){bump_alloc(c, heads * sizeof(delta_head)), step};
        e->state[i].open_keys = (per_sequence){bump_alloc(c, keys * sizeof(float)), step};
    }
}

per_sequence lay_out_sequences(const engine *e, bump *c, size_t bytes)
{
    size_t step = ROUND_UP(bytes, 256);
    return (per_sequence){bump_alloc(c, step * (size_t)e->config.n_seqs), step};
}

static void lay_out_recurrent(engine *e, bump *c)
{
    bump seq_id = {0};
    lay_out_one_recurrent(e, &seq_id, 0);
    e->recurrent = lay_out_sequences(e, c, seq_id.used);
    seq_id = (bump){.block = e->recurrent.base};
    lay_out_one_recurrent(e, &seq_id, e->recurrent.step);
}

static void place(engine *e, bump *c, matrix *w)
{
    if (!w->data && w->rows) { /* derived, and filled later */
        w->data = bump_alloc(c, matrix_bytes(*w));
        return;
    }
    if (!w->data || !e->device->about.has_vram)
        return;
    uint8_t *copy = bump_alloc(c, matrix_bytes(*w));
    if (copy) {
        mapping_hint(w->data, matrix_bytes(*w), ACCESS_NOW);
        e->device->ops->copy(e->device, copy, w->data, matrix_bytes(*w));
        model_drop_pages(e->model, w->data, matrix_bytes(*w));
        w->data = copy;
    }
}

static void lay_out_weights(engine *e, bump *c)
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
    bump c = {0};
    cut(e, &c);
    return c.used;
}

static bool take(engine *e, region *cut, memory_kind kind, const char *what, error *err)
{
    bump c = {.block =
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
    p->buffers = measure(e, lay_out_buffers) + own.kept;
    p->prefill_scratch = workspace_bytes(e, p->chunk) + own.lent;
    p->inputs = measure(e, lay_out_io);
}

static void size_context(engine *e, int context, int kv_resident)
{
    int cpu_chunk = e->model->shape.experts_used ? CPU_CHUNK : CPU_DENSE_CHUNK;
    e->plan.context = context;
    kv_cache_plan(e, kv_resident);
    size_batches(e, e->config.chunk ? e->config.chunk : cpu_chunk);
}

static size_t vram_room(const device *d)
{
    return d->about.vram_budget - MIN(d->about.vram_budget, d->about.vram_held + VRAM_SLACK);
}

/* What experts and the KV cache share. */
static size_t pool_room(const engine *e)
{
    size_t room = vram_room(e->device);
    return room - MIN(room, kept_bytes(&e->plan) - e->plan.kv);
}

static bool kv_displaces_experts(const engine *e)
{
    return e->plan.kv + e->plan.prefill_scratch + model_count_bytes(e->model).experts >
           pool_room(e);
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
static void limit_resident_kv(engine *e)
{
    const memory_plan *p = &e->plan;
    while (e->model->shape.attention.index_heads && kv_displaces_experts(e) &&
           p->kv > pool_room(e) / 8 && p->kv_resident > LEAST_AUTO_RESIDENT)
        size_context(e, p->context, power_of_two_below(p->kv_resident));
}

static bool fit_vram(engine *e, error *err)
{
    memory_plan *p = &e->plan;
    const device *d = e->device;
    size_t room = vram_room(d);
    while (kept_bytes(p) + p->prefill_scratch > room && p->chunk > LEAST_AUTO_CHUNK)
        size_batches(e, MAX(p->chunk * 3 / 4 / LEAST_AUTO_CHUNK, 1) * LEAST_AUTO_CHUNK);
    if (kept_bytes(p) + p->prefill_scratch > room)
        return error_set(
            err,
            "%s needs %zu MiB of VRAM before any expert (weights %zu, KV cache %zu), "
            "but may have %zu MiB; lower --max-context or --kv-resident, or use "
            "--device cpu",
            e->model->file->path,
            DIV_UP(kept_bytes(p) + p->prefill_scratch + d->about.vram_held + VRAM_SLACK, MIB),
            p->weights / MIB, p->kv / MIB, d->about.vram_budget / MIB);
    expert_policy *policy = &e->config.experts;
    size_t most =
        MIN(expert_cache_bytes_for(e->model, policy->slots), model_count_bytes(e->model).experts);
    policy->unlent_bytes = MIN(room - kept_bytes(p) - p->prefill_scratch, most);
    room -= kept_bytes(p) + (policy->never_lent ? p->prefill_scratch : 0);
    p->least_experts = MIN(room, most);
    p->experts = MIN(room + p->kv, most);
    return true;
}

/* The system cannot take pinned RAM back, so some is left over. */
static size_t less_spare_ram(size_t bytes)
{
    return bytes - MIN(bytes / 4, 3 * GIB);
}

/* If RAM cannot hold every expert, it holds those that VRAM lacks during a prompt, or the
 * hottest of them. */
static void place_other_experts(engine *e, size_t room)
{
    memory_plan *p = &e->plan;
    expert_policy *policy = &e->config.experts;
    size_t all = model_count_bytes(e->model).experts, others = all - policy->unlent_bytes;
    policy->ram_bytes = policy->stored ? MIN(policy->ram_bytes, room) : room;
    p->stored = policy->stored = policy->stored || all > room || e->device->about.integrated;
    p->experts_in_ram = p->stored ? MIN(others, policy->ram_bytes) : others ? all : 0;
    p->experts_on_disk = all - MIN(all, p->least_experts + p->experts_in_ram);
}

/* Weights that are read in place do not count: the system can read their pages again. */
static bool fit_ram(engine *e, size_t available, error *err)
{
    const memory_plan *p = &e->plan;
    const device *d = e->device;
    size_t needed = p->host_kv + p->inputs;
    if (!d->about.has_vram)
        needed += kept_bytes(p) + p->prefill_scratch;
    if (d->about.integrated)
        needed += MIN(d->about.vram_budget, kept_bytes(p) + p->prefill_scratch + p->least_experts);
    if (needed > available)
        return error_set(err,
                         "%s needs %zu MiB of RAM for a context of %d tokens, but %zu MiB are "
                         "available; lower --max-context",
                         e->model->file->path, DIV_UP(needed, MIB), p->context, available / MIB);
    if (e->device->about.has_vram)
        place_other_experts(e, less_spare_ram(available - needed));
    return true;
}

static bool plan_context(engine *e, int context, size_t ram, error *err)
{
    bool has_vram = e->device->about.has_vram;
    size_context(e, context, has_vram ? MAX(e->config.kv_resident, 0) : 0);
    if (has_vram && e->config.kv_resident == KV_RESIDENT_AUTO)
        limit_resident_kv(e);
    return (!has_vram || fit_vram(e, err)) && fit_ram(e, ram, err);
}

/* Whether a context that fits leaves the experts enough. An agent's may push some out of RAM, and a
 * longer one may not. */
static bool is_affordable(const engine *e, size_t ram)
{
    const memory_plan *p = &e->plan;
    size_t experts = model_count_bytes(e->model).experts;
    if (p->context <= PLAIN_CONTEXT)
        return true;
    if (!e->device->about.has_vram)
        return p->kv <= ram / 4;
    if (experts && kv_displaces_experts(e) && p->kv > pool_room(e) / 2)
        return false;
    bool holds_all = !p->experts_on_disk && experts <= less_spare_ram(ram - p->host_kv - p->inputs);
    return !p->host_kv || holds_all || (p->context <= AGENT_CONTEXT && p->host_kv <= ram / 4);
}

/* The model's own context, or the largest power of two that this machine can afford. */
static bool plan_largest_context(engine *e, size_t ram, error *err)
{
    expert_policy asked = e->config.experts;
    for (int context = e->model->shape.context;; context = power_of_two_below(context)) {
        e->config.experts = asked;
        bool fits = plan_context(e, context, ram, err);
        if (context <= LEAST_AUTO_CONTEXT || (fits && is_affordable(e, ram)))
            return fits;
    }
}

bool memory_plan_make(engine *e, error *err)
{
    const engine_config *config = &e->config;
    device *d = e->device;
    size_t blocks = (size_t)model_blocks(e->model),
           ram = config->ram ? config->ram : ram_available();
    e->layers = ARENA_NEW(&e->memory, layer_weights, blocks, err);
    e->state = ARENA_NEW(&e->memory, layer_state, blocks, err);
    if (!e->layers || !e->state || !derived_choose_tokens(e, err))
        return false;

    if (d->about.integrated)
        d->about.vram_budget = MIN(d->about.vram_budget, less_spare_ram(less_spare_ram(ram)));
    e->max_outputs = MIN(config->n_seqs * MAX_WINDOW, MAX_STEP_TOKENS);
    e->plan.weights = measure(e, lay_out_weights);
    e->plan.state = measure(e, lay_out_recurrent);
    bool fits = config->context
                    ? plan_context(e, MIN(config->context, e->model->shape.context), ram, err)
                    : plan_largest_context(e, ram, err);
    return fits && kv_cache_start(e, err);
}

bool memory_load(engine *e, error *err)
{
    device *d = e->device;
    size_t vocabulary = (size_t)e->model->shape.vocabulary;
    e->host_logits = ARENA_NEW(&e->memory, float, vocabulary, err);
    e->candidates = ARENA_NEW(&e->memory, candidate, MAX(vocabulary, TOP_K), err);
    return e->host_logits && e->candidates && d->ops->prepare(d, e->model, limits_of(e), err) &&
           take(e, lay_out_weights, MEMORY_DEVICE, "the dense weights", err) &&
           derived_fill(e, err) &&
           take(e, lay_out_recurrent, MEMORY_DEVICE, "the recurrent state", err) &&
           take(e, lay_out_buffers, MEMORY_DEVICE, "buffers", err) &&
           take(e, lay_out_io, MEMORY_PINNED, "inputs", err) &&
           d->ops->load_experts(d, e->config.experts, workspace_bytes(e, e->plan.chunk),
                                e->config.progress, err) &&
           d->ops->finish(d, err);
}

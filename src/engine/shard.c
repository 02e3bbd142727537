#include "engine/shard.h"

static size_t workspace_bytes(const shard *s, int tokens)
{
    bump c = {0};
    lay_out_workspace(&s->basis, &c, tokens);
    return c.used;
}

void shard_borrow_prefill(shard *s, batch_size size)
{
    bump c = {.block = vram_pool_lend(&s->pool, size, workspace_bytes(s, size.tokens))};
    s->prefill = lay_out_workspace(&s->basis, &c, size.tokens);
}

static bool take(shard *s, bump *c, memory_kind kind, size_t bytes, const char *what, error *err)
{
    *c = (bump){.block = s->device->ops->alloc(s->device, kind, bytes + OVERREAD, what, err)};
    return c->block;
}

static bool take_buffers(shard *s, const memory_plan *plan, error *err)
{
    bump state, io, decode = {0};
    lay_out_decode(&s->basis, &decode);
    if (!take(s, &state, MEMORY_DEVICE, plan->state, "the recurrent state", err) ||
        !take(s, &decode, MEMORY_DEVICE, decode.used, "buffers", err) ||
        !take(s, &io, MEMORY_PINNED, plan->inputs, "inputs", err))
        return false;
    lay_out_recurrent(&s->basis, &state, &s->recurrent);
    s->decode = lay_out_decode(&s->basis, &decode);
    s->io = lay_out_io(&s->basis, &io, plan->limits.tokens);
    return true;
}

bool shard_load(shard *s, const engine_config *config, derivations derived, error *err)
{
    device *d = s->device;
    const memory_plan *plan = &s->plan->memory;
    const model *m = s->model;
    derived.n_draft_tokens = plan->draft_tokens;
    s->basis = (layout_basis){.model = m, .n_seqs = config->n_seqs, .has_vram = d->about.has_vram};
    for (int i = 1; i < model_blocks(m); i++)
        s->kv_layer[i] = s->kv_layer[i - 1] + (m->layers[i - 1].attention.q.data != NULL);
    kv_shape kv = kv_shape_for(m, config->kv, config->n_seqs, plan->context, plan->kv_resident);
    pool_claims claims = {.kv_bytes = plan->kv,
                          .prefetch_buffers = plan->prefetch_buffers,
                          .batch = {.tokens = plan->limits.tokens, .depth = plan->context},
                          .batch_bytes = workspace_bytes(s, plan->chunk)};
    return d->ops->prepare(d, m, plan->limits, err) &&
           weights_load(&s->weights, d, m, &derived, &s->memory, err) &&
           take_buffers(s, plan, err) && kv_cache_start(&s->kv, kv, d, &s->pool, &s->memory, err) &&
           dispatch_start(&s->experts, d, &s->store, err) &&
           dispatch_start_cards(&s->experts, plan->limits.tokens, err) &&
           vram_pool_open(&s->pool, &s->experts, claims, err);
}

void shard_free(shard *s)
{
    kv_cache_free(&s->kv);
    dispatch_free(&s->experts);
    arena_free(&s->memory);
}

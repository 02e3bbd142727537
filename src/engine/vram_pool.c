#include "engine/vram_pool.h"

#include "base/system.h"

/* Returns the caller's part. */
static void *lay_out_scratch(const vram_pool *p, bump *c, batch_size size, size_t bytes,
                             bool can_miss)
{
    device *d = p->experts->device;
    void *own = bump_alloc(c, bytes);
    d->ops->lay_out_prefill(d, c, size);
    if (can_miss)
        dispatch_lay_out_prefill(p->experts, c, size.tokens, p->prefetch_buffers);
    return own;
}

static size_t scratch_bytes(const vram_pool *p, batch_size size, size_t bytes, bool can_miss)
{
    bump c = {0};
    lay_out_scratch(p, &c, size, bytes, can_miss);
    return c.used;
}

bool vram_pool_open(vram_pool *p, expert_dispatch *experts, pool_claims claims, error *err)
{
    device *d = experts->device;
    const model *m = experts->store->model;
    const expert_settings *policy = &experts->store->policy;
    *p = (vram_pool){.experts = experts, .prefetch_buffers = claims.prefetch_buffers};

    size_t left = d->card ? device_vram_left(d) : 0;
    size_t slots = d->card ? expert_cache_bytes_for(m, policy->slots) : 0;
    slots -= expert_cards_bytes(&experts->store->cards);
    size_t plain_scratch = scratch_bytes(p, claims.batch, claims.batch_bytes, false);
    bool all_fit = !experts->store->cards.count && slots == expert_cache_bytes_for(m, -1) &&
                   slots + plain_scratch + claims.kv_bytes <= left;
    bool can_miss = d->card && m->shape.experts_used && !all_fit;
    size_t scratch = scratch_bytes(p, claims.batch, claims.batch_bytes, can_miss);
    size_t claimed = scratch + claims.kv_bytes;

    p->kept_scratch = policy->never_lent ? scratch : 0;
    p->bytes = MAX(MIN(slots + claimed, left), claimed);
    p->kept_slots = can_miss ? 0 : ROUND_UP(slots, 256);
    p->block = d->ops->alloc(d, MEMORY_DEVICE, p->bytes + OVERREAD,
                             "experts, the KV cache and prompt buffers", err);
    expert_room room = {.block = p->block,
                        .bytes = p->bytes - p->kept_scratch,
                        .can_miss = can_miss,
                        .max_tokens = claims.batch.tokens};
    return p->block && dispatch_take(experts, room, err);
}

void vram_pool_size_kv(vram_pool *p, size_t bytes)
{
    device *d = p->experts->device;
    size_t before = p->kv_bytes;
    p->kv_bytes = bytes;
    if (p->experts->has_cache)
        vram_cache_resize(&p->experts->cache, p->bytes - bytes - p->kept_scratch);
    if (bytes > before)
        d->ops->clear(d, vram_pool_end(p) - bytes, bytes - before);
    if (d->card)
        d->card->wait(d, QUEUE_MAIN);
    else if (bytes < before)
        mapping_hint(p->block, (p->bytes - bytes) / LARGEST_PAGE * LARGEST_PAGE, ACCESS_DONE);
}

void *vram_pool_lend(vram_pool *p, batch_size size, size_t bytes)
{
    expert_dispatch *experts = p->experts;
    dispatch_expect_prefill(experts);
    size_t start = p->bytes - p->kv_bytes - scratch_bytes(p, size, bytes, experts->can_miss);
    if (experts->has_cache)
        vram_cache_lend(&experts->cache, start);
    return lay_out_scratch(p, &(bump){.block = p->block + start}, size, bytes, experts->can_miss);
}

void *vram_pool_lend_alone(vram_pool *p, size_t bytes)
{
    device *d = p->experts->device;
    if (!d->card || p->kept_slots + bytes > p->bytes - p->kv_bytes)
        return NULL;
    size_t start = (p->bytes - p->kv_bytes - bytes) / 256 * 256;
    if (p->experts->has_cache)
        vram_cache_lend(&p->experts->cache, start);
    d->card->wait(d, QUEUE_SIDE); /* a cancelled prefill may have left copies under way */
    d->card->wait(d, QUEUE_MAIN);
    return p->block + start;
}

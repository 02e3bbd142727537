/* shard.h - one device, and all that an engine keeps on it. */
#pragma once
#include "engine/kv_cache.h"
#include "engine/layout.h"
#include "engine/plan.h"
#include "engine/weights.h"

typedef struct {
    device *device; /* the shard's own; all the rest is set by loading */
    layout_basis basis;
    arena memory;

    dense_weights weights;
    recurrent_state recurrent;
    int kv_layer[MAX_LAYERS + 1]; /* for each layer, how many attend before it */
    kv_cache kv;
    decode_buffers decode;
    workspace prefill;
    pass_io io;
    uint16_t *traced_picks; /* or NULL; see traced_routing.h */

    expert_dispatch experts;
    vram_pool pool;
} shard;

/* Borrows the store, and loads it too. The shard must not move afterwards. */
bool shard_load(shard *s, const engine_config *config, const memory_plan *plan,
                const derivations *derived, expert_store *store, error *err);
void shard_free(shard *s); /* once the store is closed */

void shard_borrow_prefill(shard *s, batch_size size); /* sets s->prefill */

/* shard.h - one device with a slice of the model, and all that an engine keeps on it. */
#pragma once
#include "engine/kv_cache.h"
#include "engine/layout.h"
#include "engine/split.h"
#include "engine/weights.h"

typedef struct {
    device *device; /* these two are borrowed; all the rest is set by loading */
    const device_plan *plan;
    const model *model; /* the plan's slice, by which the shard numbers its layers */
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

    expert_store store;
    expert_dispatch experts;
    vram_pool pool;
    notice_list notices;
} shard;

/* Takes its memory and loads all but the experts. The caller has set the store's first group. The
 * shard must not move afterwards. */
bool shard_load(shard *s, const engine_config *config, derivations derived, error *err);
void shard_free(shard *s); /* once the store is closed, and before the device is freed */

void shard_borrow_prefill(shard *s, batch_size size); /* sets s->prefill */

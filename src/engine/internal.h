/* internal.h - the inside of an engine, for the files that run it. */
#pragma once
#include "engine/draft/cost_model.h"
#include "engine/draft/short_head.h"
#include "engine/engine.h"
#include "engine/ngram_hints.h"
#include "engine/routing_log.h"
#include "engine/shard.h"
#include "engine/traced_routing.h"

/* The disk works on the next batch's n-grams while the device computes this one. */
enum { HINTED_BATCHES = 2 };

struct engine {
    const model *model;
    const tokenizer *tokenizer;
    engine_config config;
    card_set cards;
    device *cpu;        /* if there are none */
    device_facts about; /* of all devices together */
    split_plan split;
    memory_plan plan; /* their sum */
    notice_list notices;
    arena memory;

    pool *workers;
    const cpu_kernels *kernels;
    miss_thread misses;
    shard shards[MAX_ENGINE_CARDS];
    int n_shards;
    work_queue *stages; /* threads for the shards that read a prompt ahead, or NULL */
    uint32_t *demand;   /* scratch: a count for each expert of the whole model */

    derivations derived;
    shortlist shortlist;
    bool seq_taken[MAX_STEP_TOKENS];
    float *host_logits;    /* one row */
    candidate *candidates; /* the sampler's scratch: one for each token */
    cost_model costs;
    ngram_hints *hints; /* NULL without a table */
    routing_log routing_log;
    traced_routing traced;
};

#define EACH_SHARD(s, e) for (shard *s = (e)->shards; s < (e)->shards + (e)->n_shards; s++)

/* The first shard is further ahead by a batch for each of the others. */
static inline int hinted_batches(const engine *e)
{
    return HINTED_BATCHES + e->n_shards - 1;
}

/* A pass's inputs go to the first shard, and its logits come from the last. */
static inline shard *first_shard(engine *e)
{
    return e->shards;
}

static inline shard *last_shard(engine *e)
{
    return &e->shards[e->n_shards - 1];
}

/* Gives back a sequence's KV pages past so many positions. */
static inline void engine_trim_kv(engine *e, int seq_id, int positions)
{
    EACH_SHARD(s, e)
        kv_cache_trim(&s->kv, seq_id, positions);
}

static inline bool engine_grow_kv(engine *e, int seq_id, int positions, error *err)
{
    EACH_SHARD(s, e)
        if (!kv_cache_grow(&s->kv, seq_id, positions, err))
            return false;
    return true;
}

const uint32_t *engine_demand(engine *e); /* each expert's uses ever; good until the next call */

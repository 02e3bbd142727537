/* scheduler.h - runs many requests on one engine.
 *
 * Each request waits for a sequence, resumes from the prefix cache, reads the rest of its prompt in
 * batches, and then shares decode steps with the others. One thread calls scheduler_run, and all
 * hooks are called there. Any thread may submit, cancel, stop or ask for stats.
 *
 * The scheduler decides when the model sleeps and wakes, and its owner does both. The queue, the
 * prefix cache and the counters outlive each engine. */
#pragma once
#include <stdatomic.h>

#include "scheduler/prefix_cache.h"

typedef enum {
    WANTS_REPLY,
    WANTS_SLEEP, /* once earlier requests have ended; later ones wait, and wake the model */
    WANTS_WAKE,
} request_kind;

typedef enum {
    REQUEST_DONE, /* on_token ended the reply, or the context is full */
    REQUEST_CANCELLED,
    REQUEST_FAILED,
    REQUEST_STOPPED, /* by scheduler_stop */
    REQUEST_ASLEEP,  /* the model could not wake; see `fault` */
} request_outcome;

/* One request. It and all that it points to must stay until on_end. To ask for sleep or waking, it
 * needs only its kind, on_end and the hooks' context. */
typedef struct engine_request {
    request_kind kind;
    engine_prompt prompt; /* of one token or more, up to the context */
    int system_end;       /* where other conversations may part from this one, or 0 */
    int turn_start; /* before the last token: what a retry or the next turn is sure to repeat */
    reply_settings settings;
    void (*on_end)(void *context); /* called once, with the hooks' context */

    /* Results, for on_end. */
    request_outcome outcome;
    error fault;
    int cached, known; /* as `position` and `known` of a resumption */
    reply_stats stats;

    atomic_int read; /* how far into the prompt the work has come; any thread may look */
    atomic_bool cancelled;
    uint64_t ticket; /* of the replies that have yielded, the lowest goes on first */
    struct engine_request *next;
} engine_request;

typedef enum { MODEL_AWAKE, MODEL_ASLEEP, MODEL_WAKING } wakefulness;

/* The first group counts from the start. Requests that share a step share its seconds. */
typedef struct {
    uint64_t prompt_tokens, cached_tokens, output_tokens, drafted, accepted;
    double prompt_seconds, decode_seconds;
    uint64_t experts_hit, experts_missed, sleeps, yields;

    wakefulness state;
    size_t vram_in_use;                    /* by all programs; 0 while the model sleeps */
    card_counters cards[MAX_ENGINE_CARDS]; /* since the model last woke */
    int queued, running;                   /* a reply that has yielded counts as running */
    prefix_cache_stats cache;
} scheduler_stats;

typedef struct {
    double idle_seconds; /* without a request, after which the model sleeps; may be INFINITY */
    void (*sleep)(void *context); /* frees the engine, which has no sequences by then */
    engine *(*wake)(void *context, error *err); /* a loaded one, with the first one's numerics */
    void *context;
} sleep_config;

typedef struct scheduler scheduler;

/* Borrows a loaded engine, and takes `n_seqs` of its sequences. A reply yields its sequence to a
 * short request once it has had it for `yield_seconds`, which may be INFINITY. */
scheduler *scheduler_new(engine *e, int n_seqs, double yield_seconds,
                         const prefix_cache_config *cache, const sleep_config *sleep, error *err);
void scheduler_free(scheduler *s); /* saves the cache; accepts NULL */

/* Works and waits until it is stopped, or fails because the device is lost. By then, every request
 * has ended. */
bool scheduler_run(scheduler *s, error *err);
void scheduler_stop(scheduler *s);

/* Each of these calls on_end itself if the request will never reach the engine. */
void scheduler_submit(scheduler *s, engine_request *t);
void scheduler_cancel(scheduler *s, engine_request *t); /* a long batch under way is given up */

scheduler_stats scheduler_report(scheduler *s);

/* An expert_place and a count of uses for each routed expert, layer after layer, as of a moment
 * ago. */
void scheduler_expert_map(scheduler *s, uint8_t *places, uint32_t *uses);

static inline size_t routed_experts(const model *m)
{
    size_t count = 0;
    for (int layer = 0; layer < model_blocks(m); layer++)
        count += (size_t)m->experts[layer].count;
    return count;
}

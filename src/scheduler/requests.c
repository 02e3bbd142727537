/* requests.c - a request's way from the queue into a sequence and out again, and what other threads
 * see of it. */
#include <string.h>

#include "base/system.h"
#include "scheduler/internal.h"

enum { WORTH_A_COPY = 64 }; /* tokens that a checkpoint must save where a request ends */

static const double SAMPLE_SECONDS = 0.5;

/* A batch that is given up takes the state with it, back to the last checkpoint. So one that is
 * nearly done is finished. */
static const double WORTH_FINISHING_SECONDS = 0.3;

bool scheduler_take_sequences(scheduler *s, error *err)
{
    for (int i = 0; i < s->n_seqs; i++)
        if (!(s->sequences[i] = sequence_new(s->engine, err)))
            return false;
    return true;
}

void scheduler_free_sequences(scheduler *s)
{
    for (int i = 0; i < s->n_seqs; i++) {
        sequence_free(s->sequences[i]);
        s->sequences[i] = NULL;
        s->states[i] = (seq_state){0};
    }
}

/* ---- For other threads */

void request_end(engine_request *t, request_outcome outcome)
{
    t->outcome = outcome;
    t->on_end(t->settings.hooks.context);
}

static engine_request **link_to(scheduler *s, const engine_request *t)
{
    engine_request **link = &s->queue;
    while (*link && *link != t)
        link = &(*link)->next;
    return link;
}

void scheduler_submit(scheduler *s, engine_request *t)
{
    t->next = NULL;
    mutex_lock(&s->lock);
    bool is_taken = !s->stopping;
    if (is_taken)
        *link_to(s, NULL) = t;
    mutex_notify(&s->lock);
    mutex_unlock(&s->lock);
    if (!is_taken)
        request_end(t, REQUEST_STOPPED);
}

void scheduler_cancel(scheduler *s, engine_request *t)
{
    t->cancelled = true;
    mutex_lock(&s->lock);
    engine_request **link = link_to(s, t);
    bool was_queued = *link;
    if (was_queued)
        *link = t->next;
    mutex_unlock(&s->lock);
    if (was_queued)
        request_end(t, REQUEST_CANCELLED);
}

void scheduler_stop(scheduler *s)
{
    mutex_lock(&s->lock);
    s->stopping = true;
    mutex_notify(&s->lock);
    mutex_unlock(&s->lock);
}

scheduler_stats scheduler_report(scheduler *s)
{
    mutex_lock(&s->lock);
    scheduler_stats stats = s->published;
    for (const engine_request *t = s->queue; t; t = t->next)
        stats.queued += t->kind == WANTS_REPLY;
    mutex_unlock(&s->lock);
    return stats;
}

void scheduler_expert_map(scheduler *s, uint8_t *places, uint32_t *uses)
{
    mutex_lock(&s->lock);
    memcpy(places, s->expert_map, s->n_experts);
    memcpy(uses, s->expert_uses, s->n_experts * sizeof *uses);
    mutex_unlock(&s->lock);
}

void scheduler_sample(scheduler *s)
{
    engine_counters c = s->engine ? engine_count(s->engine) : (engine_counters){0};
    s->stats.experts_hit = s->earlier_hits + c.experts_hit;
    s->stats.experts_missed = s->earlier_misses + c.experts_cpu + c.experts_copied;
    s->stats.vram_in_use = c.vram_in_use;
    memcpy(s->stats.cards, c.cards, sizeof c.cards);
    s->stats.cache = prefix_cache_usage(s->cache);
    s->sampled = clock_seconds();
}

void scheduler_publish(scheduler *s)
{
    bool samples = !s->stats.running || clock_seconds() > s->sampled + SAMPLE_SECONDS;
    if (samples)
        scheduler_sample(s);
    mutex_lock(&s->lock);
    s->published = s->stats;
    if (!s->engine) {
        memset(s->expert_map, EXPERT_MAPPED, s->n_experts);
    } else if (samples) {
        engine_expert_map(s->engine, s->expert_map);
        engine_expert_uses(s->engine, s->expert_uses);
    }
    mutex_unlock(&s->lock);
}

/* ---- A request's start and end */

int request_unread(const scheduler *s, int i)
{
    const engine_request *t = s->states[i].request;
    return t ? MAX(t->prompt.length - sequence_position(s->sequences[i]), 0) : 0;
}

void request_count_work(scheduler *s, int i)
{
    const reply_stats *now = sequence_stats(s->sequences[i]);
    reply_stats *counted = &s->states[i].counted;
    s->stats.prompt_tokens += (uint64_t)(now->prompt_tokens - counted->prompt_tokens);
    s->stats.output_tokens += (uint64_t)(now->generated - counted->generated);
    s->stats.drafted += (uint64_t)(now->drafted - counted->drafted);
    s->stats.accepted += (uint64_t)(now->accepted - counted->accepted);
    *counted = *now;
}

/* The client has its answer before the checkpoint is copied. */
void request_conclude(scheduler *s, int i, request_outcome outcome)
{
    engine_request *t = s->states[i].request;
    checkpoint_kind kind = request_unread(s, i) ? CHECKPOINT_PROMPT : CHECKPOINT_REPLY;
    int cached = t->cached;
    t->stats = *sequence_stats(s->sequences[i]);
    s->states[i].request = NULL;
    s->states[i].ended_as = kind;
    s->stats.running--;
    s->last_busy = clock_seconds();
    scheduler_publish(s);
    request_end(t, outcome);
    if (outcome == REQUEST_FAILED)
        prefix_cache_discard(s->cache, i, cached);
    else if (sequence_position(s->sequences[i]) >= s->states[i].saved + WORTH_A_COPY)
        prefix_cache_save(s->cache, i, kind);
}

void request_fail(scheduler *s, int i, const error *fault)
{
    s->states[i].request->fault = *fault;
    s->lost |= !engine_check(s->engine, &s->loss);
    request_conclude(s, i, REQUEST_FAILED);
}

uint32_t idle_sequences(const scheduler *s)
{
    uint32_t bits = 0;
    for (int i = 0; i < s->n_seqs; i++)
        bits |= (uint32_t)!s->states[i].request << i;
    return bits;
}

static bool is_stopping(scheduler *s)
{
    mutex_lock(&s->lock);
    bool stopping = s->stopping;
    mutex_unlock(&s->lock);
    return stopping;
}

static bool watch_batch(void *context, int position, double seconds_left)
{
    scheduler *s = context;
    engine_request *t = s->states[s->reader].request;
    t->read = position;
    s->gave_up = (t->cancelled || is_stopping(s)) && seconds_left > WORTH_FINISHING_SECONDS;
    return !s->gave_up;
}

void request_begin(scheduler *s, engine_request *t, bool is_errand)
{
    resumption r = prefix_cache_resume(s->cache, idle_sequences(s), t->prompt);
    sequence *into = s->sequences[r.seq_id];
    int fork = r.known_as_prompt;
    bool forks = fork >= MAX(r.position, t->system_end) + WORTH_A_BATCH && fork < t->turn_start;
    s->states[r.seq_id] = (seq_state){
        .request = t, .fork = forks ? fork : 0, .saved = r.position, .is_errand = is_errand};
    t->read = t->cached = r.position;
    t->known = r.known;
    t->ticket = s->tickets++;
    s->stats.cached_tokens += (uint64_t)r.position;
    s->stats.running++;
    t->settings.watch = (prompt_watch){watch_batch, s};
    sequence_begin_reply(into, &t->settings);
    error fault;
    size_t rest = (size_t)(t->prompt.length - r.position);
    if (sequence_append(into, t->prompt.tokens + r.position, rest, &fault))
        sequence_mark_spans(into, t->prompt);
    else
        request_fail(s, r.seq_id, &fault);
}

bool will_save_system(const engine_request *t)
{
    return t->system_end >= t->cached + WORTH_A_BATCH;
}

/* Agents that start together wait while one of them reads the system turn that they share. */
static bool should_wait(const scheduler *s, const engine_request *t)
{
    for (int i = 0; i < s->n_seqs && s->reuses; i++) {
        const engine_request *other = s->states[i].request;
        if (other && other->system_end == t->system_end && will_save_system(other) &&
            sequence_position(s->sequences[i]) < t->system_end &&
            prompts_start_alike(t->prompt, other->prompt, t->system_end))
            return true;
    }
    return false;
}

/* The first request that passes the test, or NULL. None overtakes a request for sleep. */
static engine_request **find_request(scheduler *s, request_test *passes)
{
    engine_request **link = &s->queue;
    while (*link && !passes(s, *link) && (*link)->kind != WANTS_SLEEP)
        link = &(*link)->next;
    return *link && passes(s, *link) ? link : NULL;
}

bool queue_has(scheduler *s, request_test *passes)
{
    mutex_lock(&s->lock);
    bool found = find_request(s, passes);
    mutex_unlock(&s->lock);
    return found;
}

engine_request *queue_take(scheduler *s, request_test *passes)
{
    mutex_lock(&s->lock);
    engine_request **link = find_request(s, passes), *t = link ? *link : NULL;
    if (t)
        *link = t->next;
    mutex_unlock(&s->lock);
    return t;
}

bool request_may_start(const scheduler *s, const engine_request *t)
{
    return t->kind == WANTS_REPLY && !should_wait(s, t);
}

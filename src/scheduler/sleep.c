/* sleep.c - when the engine is freed and made anew, and what is saved before. */
#include <math.h>

#include "base/system.h"
#include "scheduler/internal.h"

static bool asks_to_wake(const scheduler *s, const engine_request *t)
{
    (void)s;
    return t->kind == WANTS_WAKE;
}

static bool may_sleep(const scheduler *s, const engine_request *t)
{
    return t->kind == WANTS_SLEEP && t == s->queue && !s->stats.running;
}

static bool needs_engine(const scheduler *s, const engine_request *t)
{
    (void)s;
    return t->kind != WANTS_SLEEP;
}

static void enter_state(scheduler *s, wakefulness state)
{
    s->stats.state = state;
    s->last_busy = clock_seconds();
    scheduler_publish(s);
}

static void drop_engine(scheduler *s)
{
    scheduler_free_sequences(s);
    prefix_cache_change_engine(s->cache, NULL);
    s->sleep.sleep(s->sleep.context);
    s->engine = NULL;
    s->filling = false;
}

/* A sequence may have read beyond its last checkpoint, so each gets one where it stands. */
static void fall_asleep(scheduler *s)
{
    for (int i = 0; i < s->n_seqs; i++)
        if (sequence_position(s->sequences[i]) > s->states[i].saved)
            prefix_cache_save(s->cache, i, s->states[i].ended_as);
    scheduler_sample(s);
    s->earlier_hits = s->stats.experts_hit;
    s->earlier_misses = s->stats.experts_missed;
    s->profiled_tokens = s->stats.prompt_tokens + s->stats.output_tokens;
    s->stats.sleeps++;
    drop_engine(s);
    enter_state(s, MODEL_ASLEEP);
}

/* All are taken before any ends, or a client's next try could get this answer too. */
static void refuse_waiting(scheduler *s, const error *fault)
{
    engine_request *first = NULL, **end = &first;
    while ((*end = queue_take(s, needs_engine)))
        end = &(*end)->next;
    for (engine_request *t; (t = first);) {
        first = t->next;
        t->fault = *fault;
        request_end(t, REQUEST_ASLEEP);
    }
}

/* A failure ends the requests that wait, and the next one tries again. */
static void wake_up(scheduler *s)
{
    error fault;
    enter_state(s, MODEL_WAKING);
    s->engine = s->sleep.wake(s->sleep.context, &fault);
    if (s->engine && !scheduler_take_sequences(s, &fault))
        drop_engine(s);
    prefix_cache_change_engine(s->cache, s->engine);
    enter_state(s, s->engine ? MODEL_AWAKE : MODEL_ASLEEP);
    if (!s->engine)
        refuse_waiting(s, &fault);
}

/* INFINITY if the model sleeps already, or is at work. */
double scheduler_bedtime(const scheduler *s)
{
    return s->engine && !s->stats.running ? s->last_busy + s->sleep.idle_seconds : INFINITY;
}

void sleep_or_wake_if_due(scheduler *s)
{
    engine_request *t = queue_take(s, may_sleep);
    mutex_lock(&s->lock);
    bool is_idle = !s->queue, is_needed = s->queue && needs_engine(s, s->queue);
    mutex_unlock(&s->lock);
    if (t) {
        if (s->engine)
            fall_asleep(s);
        request_end(t, REQUEST_DONE);
    } else if (!s->engine && is_needed) {
        wake_up(s);
    } else if (is_idle && clock_seconds() >= scheduler_bedtime(s)) {
        fall_asleep(s);
    }
    while (s->engine && (t = queue_take(s, asks_to_wake))) {
        s->last_busy = clock_seconds();
        request_end(t, REQUEST_DONE);
    }
}

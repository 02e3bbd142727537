/* scheduler.c - the engine's loop: admit, then one prefill batch or one decode step.
 *
 * A batch has a large fixed cost, so a prompt is cut only at checkpoints, at the chunk size, and
 * when others are waiting. After each batch the replies under way get decode steps for a share of
 * the time that it took. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/system.h"
#include "scheduler/internal.h"

enum {
    CHECKPOINT_INTERVAL = 4096, /* the least distance of checkpoints that cost no batch */
    TAIL = 16,                  /* so few pending tokens go before any decode step */
};

static const double SHARED_BATCH_SECONDS = 2, DECODE_SHARE = 0.5;
static const double CHECKPOINT_SECONDS = 5; /* slow prompts get checkpoints by the clock too */

/* The least time between two saves of the experts' profile. Requests wait for one, so it is longer
 * while any are under way. */
static const double PROFILE_IDLE_SECONDS = 60, PROFILE_BUSY_SECONDS = 600;

scheduler *scheduler_new(engine *e, int n_seqs, double yield_seconds,
                         const prefix_cache_config *cache, const sleep_config *sleep, error *err)
{
    size_t n_experts = routed_experts(engine_model(e));
    scheduler *s =
        calloc(1, sizeof *s + n_experts * (sizeof *s->expert_uses + sizeof *s->expert_map));
    if (!s) {
        error_write(err, "out of memory");
        return NULL;
    }
    mutex_start(&s->lock);
    s->engine = e;
    s->n_experts = n_experts;
    s->expert_map = (uint8_t *)(s->expert_uses + n_experts);
    memset(s->expert_map, EXPERT_MAPPED, n_experts);
    s->log = cache->log;
    s->profile_saved = clock_seconds() - PROFILE_IDLE_SECONDS;
    s->reuses = cache->checkpoints;
    s->sleep = *sleep;
    s->last_busy = clock_seconds();
    s->n_seqs = n_seqs;
    s->yield_seconds = yield_seconds;
    if (scheduler_take_sequences(s, err) &&
        (s->cache = prefix_cache_new(e, s->sequences, cache, err)))
        return s;
    scheduler_free(s);
    return NULL;
}

void scheduler_free(scheduler *s)
{
    if (!s)
        return;
    prefix_cache_free(s->cache);
    scheduler_free_sequences(s);
    mutex_end(&s->lock);
    free(s);
}

/* ---- Work */

/* The prompt with the least left to read, but not for ever. -1 if there is none. */
static int next_reader(const scheduler *s)
{
    int chosen = -1;
    double least = INFINITY;
    for (int i = 0; i < s->n_seqs; i++) {
        double weight = ldexp(request_unread(s, i), -s->states[i].passed_over);
        if (request_unread(s, i) && weight < least) {
            chosen = i;
            least = weight;
        }
    }
    return chosen;
}

/* The next position in the prompt that is to have a checkpoint, or else its end. */
static int next_stop(const scheduler *s, int i, checkpoint_kind *kind)
{
    const engine_request *t = s->states[i].request;
    int position = sequence_position(s->sequences[i]);
    *kind = CHECKPOINT_SHARED;
    if (s->reuses && will_save_system(t) && position < t->system_end)
        return t->system_end;
    if (position < s->states[i].fork)
        return s->states[i].fork;
    *kind = CHECKPOINT_PROMPT;
    return s->reuses && position < t->turn_start ? t->turn_start : t->prompt.length;
}

static void read_batch(scheduler *s, int i)
{
    seq_state *reader = &s->states[i];
    sequence *q = s->sequences[i];
    checkpoint_kind kind;
    int before = sequence_position(q), stop = next_stop(s, i, &kind), limit = stop - before;
    if (s->stats.running > 1 && s->prompt_rate > 0)
        limit = (int)fmin(limit, fmax(WORTH_A_BATCH, s->prompt_rate * SHARED_BATCH_SECONDS));

    error fault;
    double started = clock_seconds();
    s->reader = i;
    s->gave_up = false;
    bool ok = sequence_read(q, limit, &fault);
    double now = clock_seconds();
    int position = sequence_position(q);
    reader->request->read = position;
    reader->unsaved_seconds += now - started;
    s->stats.prompt_seconds += now - started;
    request_count_work(s, i);
    if (position - before >= WORTH_A_BATCH)
        s->prompt_rate = (position - before) / (now - started);
    s->decode_until = fmax(s->decode_until, started) + (now - started) * (1 + DECODE_SHARE);
    for (int other = 0; other < s->n_seqs; other++)
        s->states[other].passed_over = other == i ? 0 : s->states[other].passed_over + 1;

    if (s->gave_up) {
        sequence_rewind(q);
        request_conclude(s, i, reader->request->cancelled ? REQUEST_CANCELLED : REQUEST_STOPPED);
    } else if (!ok) {
        request_fail(s, i, &fault);
    } else if (!request_unread(s, i)) {
        if (!sequence_wants_step(q))
            request_conclude(s, i, REQUEST_DONE);
    } else if (position == stop || position >= reader->saved + CHECKPOINT_INTERVAL ||
               reader->unsaved_seconds >= CHECKPOINT_SECONDS) {
        prefix_cache_save(s->cache, i, position == stop ? kind : CHECKPOINT_PROMPT);
        reader->saved = position;
        reader->unsaved_seconds = 0;
    }
}

/* One decode step for all replies under way. False if there are none. */
static bool step_replies(scheduler *s)
{
    sequence *writers[MAX_STEP_TOKENS];
    int seq_ids[MAX_STEP_TOKENS], count = 0;
    for (int i = 0; i < s->n_seqs; i++)
        if (s->states[i].request && !request_unread(s, i)) {
            writers[count] = s->sequences[i];
            seq_ids[count++] = i;
        }
    if (!count)
        return false;
    error fault;
    double started = clock_seconds();
    bool ok = sequences_step(writers, count, &fault);
    double seconds = clock_seconds() - started;
    s->stats.decode_seconds += seconds;
    for (int n = 0; n < count; n++) {
        s->states[seq_ids[n]].writing_seconds += seconds;
        request_count_work(s, seq_ids[n]);
        if (!ok || sequence_fault(writers[n]))
            request_fail(s, seq_ids[n], ok ? sequence_fault(writers[n]) : &fault);
        else if (!sequence_wants_step(writers[n]))
            request_conclude(s, seq_ids[n], REQUEST_DONE);
    }
    return true;
}

static void work(scheduler *s)
{
    for (int i = 0; i < s->n_seqs; i++)
        if (s->states[i].request && s->states[i].request->cancelled)
            request_conclude(s, i, REQUEST_CANCELLED);
    for (int n = s->n_yielded; n--;)
        if (s->yielded[n].request->cancelled)
            yielded_drop(s, n, REQUEST_CANCELLED);
    if (!idle_sequences(s))
        yield_if_due(s);
    while (idle_sequences(s) && s->n_yielded)
        yielded_resume_first(s);
    for (engine_request *t; idle_sequences(s) && (t = queue_take(s, request_may_start));)
        request_begin(s, t, false);
    scheduler_publish(s);
    int reader = next_reader(s);
    bool replies_first =
        reader < 0 || (clock_seconds() < s->decode_until && request_unread(s, reader) > TAIL);
    if (!(replies_first && step_replies(s)) && reader >= 0) {
        if (replies_first)
            s->decode_until = 0;
        read_batch(s, reader);
    }
}

/* A step towards a full cache of experts, if it is not full yet. */
static bool fill_experts(scheduler *s)
{
    bool filled = engine_fill_experts(s->engine);
    s->lost |= filled && !engine_check(s->engine, &s->loss);
    if (s->filling && !filled)
        s->log("the expert cache is full");
    return s->filling = filled;
}

/* Saves the experts' profile if that is due. Returns when it will be, or INFINITY. */
static double tend_profile(scheduler *s)
{
    if (!s->engine)
        return INFINITY;
    const char *path = engine_settings(s->engine)->experts.profile_to;
    uint64_t tokens = s->stats.prompt_tokens + s->stats.output_tokens;
    if (!path || !engine_caches_experts(s->engine) || s->lost || tokens == s->profiled_tokens)
        return INFINITY;
    double due =
        s->profile_saved + (s->stats.running ? PROFILE_BUSY_SECONDS : PROFILE_IDLE_SECONDS);
    if (clock_seconds() < due)
        return due;
    error fault;
    if (!engine_save_profile(s->engine, path, &fault)) {
        error_prepend(&fault, "the experts' profile is not saved");
        s->log(fault.text);
    }
    s->profile_saved = clock_seconds();
    s->profiled_tokens = tokens;
    return INFINITY;
}

/* Waits while there is nothing to do. False once it is time to stop. */
static bool await_work(scheduler *s)
{
    double deadline = fmin(prefix_cache_tend(s->cache, idle_sequences(s)), tend_profile(s));
    if (!s->stats.running)
        scheduler_publish(s);
    bool filling = s->engine && !s->stats.running && !s->lost && fill_experts(s);
    mutex_lock(&s->lock);
    s->stopping |= s->lost;
    if (!s->stopping && !s->queue && !s->stats.running && !filling)
        mutex_wait(&s->lock, fmin(deadline, scheduler_bedtime(s)));
    bool goes_on = !s->stopping;
    mutex_unlock(&s->lock);
    return goes_on;
}

static bool is_any(const scheduler *s, const engine_request *t)
{
    (void)s, (void)t;
    return true;
}

bool scheduler_run(scheduler *s, error *err)
{
    while (await_work(s)) {
        sleep_or_wake_if_due(s);
        if (s->engine)
            work(s);
    }
    for (engine_request *t; (t = queue_take(s, is_any));)
        request_end(t, REQUEST_STOPPED);
    while (s->n_yielded)
        yielded_drop(s, 0, REQUEST_STOPPED);
    for (int i = 0; i < s->n_seqs; i++) {
        if (s->states[i].request && s->lost)
            request_fail(s, i, &s->loss);
        else if (s->states[i].request)
            request_conclude(s, i, REQUEST_STOPPED);
    }
    return !s->lost || error_set(err, "the device is lost: %s", s->loss.text);
}

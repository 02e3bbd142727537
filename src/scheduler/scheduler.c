/* scheduler.c - the engine's loop: admit, then one prefill batch or one decode step.
 *
 * A batch has a large fixed cost, so a prompt is cut only at checkpoints, at the chunk size, and
 * when others are waiting. After each batch the replies under way get decode steps for a share of
 * the time that it took.
 *
 * If every sequence is taken, a long reply yields to a request with a short prompt, an errand: its
 * state waits in the prefix cache, and it goes on from there with the same bits. */
#include "scheduler/scheduler.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/system.h"
#include "base/thread.h"

enum {
    WORTH_A_BATCH = 512,        /* tokens that a checkpoint must save if it costs one more batch */
    CHECKPOINT_INTERVAL = 4096, /* the least distance of those that cost none */
    WORTH_A_COPY = 64,          /* and of one where a request ends */
    TAIL = 16,                  /* so few pending tokens go before any decode step */
    ERRAND_PROMPT = 4096,       /* the most tokens of each */
    ERRAND_REPLY = 1024,
    MOST_YIELDED = 4, /* each keeps a checkpoint that cannot be dropped */
};

static const double SHARED_BATCH_SECONDS = 2, DECODE_SHARE = 0.5, SAMPLE_SECONDS = 0.5;

/* A batch that is given up takes the state with it, back to the last checkpoint. So one that is
 * nearly done is finished, and slow prompts get checkpoints by the clock. */
static const double WORTH_FINISHING_SECONDS = 0.3, CHECKPOINT_SECONDS = 5;

/* The least time between two saves of the experts' profile. Requests wait for one, so it is longer
 * while any are under way. */
static const double PROFILE_IDLE_SECONDS = 60, PROFILE_BUSY_SECONDS = 600;

/* What the scheduler knows of one sequence. Its index is the sequence's seq_id. */
typedef struct {
    engine_request *request; /* NULL while the sequence is free */
    int fork;  /* where this prompt leaves an earlier one, if that deserves a checkpoint */
    int saved; /* the position of its last checkpoint */
    double unsaved_seconds;   /* of reading since then */
    checkpoint_kind ended_as; /* what a checkpoint is where its last request has left it */
    int passed_over;
    reply_stats counted;    /* the part of its stats that is in the scheduler's */
    double writing_seconds; /* since it got the sequence, or last failed to yield it */
    bool is_errand;
} seq_state;

typedef struct {
    engine_request *request;
    checkpoint *place;
    int32_t *tokens; /* of prompt and reply; the last is pending */
    int length;
    reply_stats stats;
} yielded_reply;

struct scheduler {
    engine *engine; /* NULL while the model sleeps */
    sleep_config sleep;
    double last_busy;
    uint64_t earlier_hits, earlier_misses; /* of the engines before this one */
    prefix_cache *cache;
    bool reuses;
    int n_seqs;
    seq_state states[MAX_STEP_TOKENS];
    sequence *sequences[MAX_STEP_TOKENS];
    double yield_seconds;
    yielded_reply yielded[MOST_YIELDED + 1]; /* oldest first; one more while two change places */
    int n_yielded;
    double prompt_rate;  /* tokens a second in the last large batch */
    double decode_until; /* replies go before prompts until then */
    double sampled;      /* when the device was last asked for its counters */
    scheduler_stats stats;
    int reader;               /* the sequence whose batch is under way */
    bool gave_up;             /* that batch */
    bool filling;             /* the cache of experts */
    double profile_saved;     /* when that was last tried */
    uint64_t profiled_tokens; /* and how many tokens had been worked on by then */
    void (*log)(const char *line);
    bool lost;
    error loss;

    mutex lock; /* guards the rest */
    engine_request *queue;
    bool stopping;
    scheduler_stats published;
    size_t n_experts;
    uint8_t *expert_map; /* it follows the uses */
    uint32_t expert_uses[];
};

static bool take_sequences(scheduler *s, error *err)
{
    for (int i = 0; i < s->n_seqs; i++)
        if (!(s->sequences[i] = sequence_new(s->engine, err)))
            return false;
    return true;
}

static void free_sequences(scheduler *s)
{
    for (int i = 0; i < s->n_seqs; i++) {
        sequence_free(s->sequences[i]);
        s->sequences[i] = NULL;
        s->states[i] = (seq_state){0};
    }
}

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
    if (take_sequences(s, err) && (s->cache = prefix_cache_new(e, s->sequences, cache, err)))
        return s;
    scheduler_free(s);
    return NULL;
}

void scheduler_free(scheduler *s)
{
    if (!s)
        return;
    prefix_cache_free(s->cache);
    free_sequences(s);
    mutex_end(&s->lock);
    free(s);
}

/* ---- For other threads */

static void end_request(engine_request *t, request_outcome outcome)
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
        end_request(t, REQUEST_STOPPED);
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
        end_request(t, REQUEST_CANCELLED);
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

static void sample_engine(scheduler *s)
{
    engine_counters c = s->engine ? engine_count(s->engine) : (engine_counters){0};
    s->stats.experts_hit = s->earlier_hits + c.experts_hit;
    s->stats.experts_missed = s->earlier_misses + c.experts_cpu + c.experts_copied;
    s->stats.vram_in_use = c.vram_in_use;
    memcpy(s->stats.cards, c.cards, sizeof c.cards);
    s->stats.cache = prefix_cache_usage(s->cache);
    s->sampled = clock_seconds();
}

static void publish(scheduler *s)
{
    bool samples = !s->stats.running || clock_seconds() > s->sampled + SAMPLE_SECONDS;
    if (samples)
        sample_engine(s);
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

static int unread(const scheduler *s, int i)
{
    const engine_request *t = s->states[i].request;
    return t ? MAX(t->prompt.length - sequence_position(s->sequences[i]), 0) : 0;
}

static void count_work(scheduler *s, int i)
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
static void finish(scheduler *s, int i, request_outcome outcome)
{
    engine_request *t = s->states[i].request;
    checkpoint_kind kind = unread(s, i) ? CHECKPOINT_PROMPT : CHECKPOINT_REPLY;
    int cached = t->cached;
    t->stats = *sequence_stats(s->sequences[i]);
    s->states[i].request = NULL;
    s->states[i].ended_as = kind;
    s->stats.running--;
    s->last_busy = clock_seconds();
    publish(s);
    end_request(t, outcome);
    if (outcome == REQUEST_FAILED)
        prefix_cache_discard(s->cache, i, cached);
    else if (sequence_position(s->sequences[i]) >= s->states[i].saved + WORTH_A_COPY)
        prefix_cache_save(s->cache, i, kind);
}

static void fail(scheduler *s, int i, const error *fault)
{
    s->states[i].request->fault = *fault;
    s->lost |= !engine_check(s->engine, &s->loss);
    finish(s, i, REQUEST_FAILED);
}

static uint32_t idle_sequences(const scheduler *s)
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

static void start(scheduler *s, engine_request *t, bool is_errand)
{
    resumption r = prefix_cache_resume(s->cache, idle_sequences(s), t->prompt);
    sequence *into = s->sequences[r.seq_id];
    int fork = r.known_as_prompt;
    bool forks = fork >= MAX(r.position, t->system_end) + WORTH_A_BATCH && fork < t->turn_start;
    s->states[r.seq_id] = (seq_state){
        .request = t, .fork = forks ? fork : 0, .saved = r.position, .is_errand = is_errand};
    t->read = t->cached = r.position;
    t->known = r.known;
    s->stats.cached_tokens += (uint64_t)r.position;
    s->stats.running++;
    t->settings.watch = (prompt_watch){watch_batch, s};
    sequence_begin_reply(into, &t->settings);
    error fault;
    size_t rest = (size_t)(t->prompt.length - r.position);
    if (sequence_append(into, t->prompt.tokens + r.position, rest, &fault))
        sequence_mark_spans(into, t->prompt);
    else
        fail(s, r.seq_id, &fault);
}

static bool will_save_system(const engine_request *t)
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

typedef bool request_test(const scheduler *s, const engine_request *t);

/* The first request that passes the test, or NULL. None overtakes a request for sleep. */
static engine_request **find_request(scheduler *s, request_test *passes)
{
    engine_request **link = &s->queue;
    while (*link && !passes(s, *link) && (*link)->kind != WANTS_SLEEP)
        link = &(*link)->next;
    return *link && passes(s, *link) ? link : NULL;
}

static bool has_request(scheduler *s, request_test *passes)
{
    mutex_lock(&s->lock);
    bool found = find_request(s, passes);
    mutex_unlock(&s->lock);
    return found;
}

static engine_request *take_request(scheduler *s, request_test *passes)
{
    mutex_lock(&s->lock);
    engine_request **link = find_request(s, passes), *t = link ? *link : NULL;
    if (t)
        *link = t->next;
    mutex_unlock(&s->lock);
    return t;
}

static bool is_any(const scheduler *s, const engine_request *t)
{
    (void)s, (void)t;
    return true;
}

static bool may_start(const scheduler *s, const engine_request *t)
{
    return t->kind == WANTS_REPLY && !should_wait(s, t);
}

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

/* ---- Yielding */

static bool may_be_errand(const scheduler *s, const engine_request *t)
{
    return may_start(s, t) && t->prompt.length <= ERRAND_PROMPT;
}

static bool yield(scheduler *s, int i)
{
    const sequence *q = s->sequences[i];
    seq_state *state = &s->states[i];
    size_t bytes = (size_t)sequence_length(q) * sizeof(int32_t);
    int32_t *tokens = malloc(bytes);
    checkpoint *place = tokens ? prefix_cache_hold(s->cache, i) : NULL;
    if (!place) {
        state->writing_seconds = 0;
        free(tokens);
        return false;
    }
    s->yielded[s->n_yielded++] =
        (yielded_reply){.request = state->request,
                        .place = place,
                        .tokens = memcpy(tokens, sequence_tokens(q), bytes),
                        .length = sequence_length(q),
                        .stats = *sequence_stats(q)};
    *state = (seq_state){.saved = sequence_position(q), .ended_as = CHECKPOINT_REPLY};
    s->stats.yields++;
    return true;
}

static yielded_reply take_yielded(scheduler *s, int n)
{
    yielded_reply y = s->yielded[n];
    memmove(s->yielded + n, s->yielded + n + 1, (size_t)(--s->n_yielded - n) * sizeof y);
    return y;
}

static void end_without_sequence(scheduler *s, const yielded_reply *y, request_outcome outcome)
{
    y->request->stats = y->stats;
    s->stats.running--;
    publish(s);
    end_request(y->request, outcome);
}

static void drop_yielded(scheduler *s, int n, request_outcome outcome)
{
    yielded_reply y = take_yielded(s, n);
    prefix_cache_release(y.place);
    end_without_sequence(s, &y, outcome);
    free(y.tokens);
}

static void resume_oldest(scheduler *s)
{
    yielded_reply y = take_yielded(s, 0);
    engine_request *t = y.request;
    engine_prompt text = t->prompt;
    text.tokens = y.tokens;
    text.length = y.length;
    int i = prefix_cache_return(s->cache, idle_sequences(s), y.place, text);
    if (i >= 0) {
        sequence_resume_reply(s->sequences[i], &t->settings, y.tokens[y.length - 1], &y.stats);
        s->states[i] = (seq_state){.request = t, .saved = y.length - 1, .counted = y.stats};
    } else {
        error_write(&t->fault, "the reply had yielded, and its checkpoint cannot be loaded");
        end_without_sequence(s, &y, REQUEST_FAILED);
    }
    free(y.tokens);
}

/* An errand that proves long gives its sequence back, and then waits like any reply that has
 * yielded. */
static void yield_if_due(scheduler *s)
{
    int longest = 0;
    double most = 0;
    for (int i = 0; i < s->n_seqs; i++) {
        seq_state *state = &s->states[i];
        if (state->is_errand && state->counted.generated >= ERRAND_REPLY) {
            state->is_errand = false;
            if (s->n_yielded && yield(s, i))
                return;
        }
        if (!state->is_errand && state->writing_seconds > most) {
            longest = i;
            most = state->writing_seconds;
        }
    }
    if (most < s->yield_seconds || s->n_yielded == MOST_YIELDED || !has_request(s, may_be_errand) ||
        !yield(s, longest))
        return;
    engine_request *t = take_request(s, may_be_errand);
    if (t)
        start(s, t, true);
}

/* ---- Sleep and waking */

static void enter_state(scheduler *s, wakefulness state)
{
    s->stats.state = state;
    s->last_busy = clock_seconds();
    publish(s);
}

static void drop_engine(scheduler *s)
{
    free_sequences(s);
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
    sample_engine(s);
    s->earlier_hits = s->stats.experts_hit;
    s->earlier_misses = s->stats.experts_missed;
    s->profiled_tokens = s->stats.prompt_tokens + s->stats.output_tokens;
    s->stats.sleeps++;
    drop_engine(s);
    enter_state(s, MODEL_ASLEEP);
}

/* A failure ends the requests that wait, and the next one tries again. */
static void wake_up(scheduler *s)
{
    error fault;
    enter_state(s, MODEL_WAKING);
    s->engine = s->sleep.wake(s->sleep.context, &fault);
    if (s->engine && !take_sequences(s, &fault))
        drop_engine(s);
    prefix_cache_change_engine(s->cache, s->engine);
    enter_state(s, s->engine ? MODEL_AWAKE : MODEL_ASLEEP);
    for (engine_request *t; !s->engine && (t = take_request(s, needs_engine));) {
        t->fault = fault;
        end_request(t, REQUEST_ASLEEP);
    }
}

/* INFINITY if the model sleeps already, or is at work. */
static double bedtime(const scheduler *s)
{
    return s->engine && !s->stats.running ? s->last_busy + s->sleep.idle_seconds : INFINITY;
}

static void sleep_or_wake_if_due(scheduler *s)
{
    engine_request *t = take_request(s, may_sleep);
    mutex_lock(&s->lock);
    bool is_idle = !s->queue, is_needed = s->queue && needs_engine(s, s->queue);
    mutex_unlock(&s->lock);
    if (t) {
        if (s->engine)
            fall_asleep(s);
        end_request(t, REQUEST_DONE);
    } else if (!s->engine && is_needed) {
        wake_up(s);
    } else if (is_idle && clock_seconds() >= bedtime(s)) {
        fall_asleep(s);
    }
    while (s->engine && (t = take_request(s, asks_to_wake))) {
        s->last_busy = clock_seconds();
        end_request(t, REQUEST_DONE);
    }
}

/* ---- Work */

/* The prompt with the least left to read, but not for ever. -1 if there is none. */
static int next_reader(const scheduler *s)
{
    int chosen = -1;
    double least = INFINITY;
    for (int i = 0; i < s->n_seqs; i++) {
        double weight = ldexp(unread(s, i), -s->states[i].passed_over);
        if (unread(s, i) && weight < least) {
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
    count_work(s, i);
    if (position - before >= WORTH_A_BATCH)
        s->prompt_rate = (position - before) / (now - started);
    s->decode_until = fmax(s->decode_until, started) + (now - started) * (1 + DECODE_SHARE);
    for (int other = 0; other < s->n_seqs; other++)
        s->states[other].passed_over = other == i ? 0 : s->states[other].passed_over + 1;

    if (s->gave_up) {
        sequence_rewind(q);
        finish(s, i, reader->request->cancelled ? REQUEST_CANCELLED : REQUEST_STOPPED);
    } else if (!ok) {
        fail(s, i, &fault);
    } else if (!unread(s, i)) {
        if (!sequence_wants_step(q))
            finish(s, i, REQUEST_DONE);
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
        if (s->states[i].request && !unread(s, i)) {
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
        count_work(s, seq_ids[n]);
        if (!ok || sequence_fault(writers[n]))
            fail(s, seq_ids[n], ok ? sequence_fault(writers[n]) : &fault);
        else if (!sequence_wants_step(writers[n]))
            finish(s, seq_ids[n], REQUEST_DONE);
    }
    return true;
}

static void work(scheduler *s)
{
    for (int i = 0; i < s->n_seqs; i++)
        if (s->states[i].request && s->states[i].request->cancelled)
            finish(s, i, REQUEST_CANCELLED);
    for (int n = s->n_yielded; n--;)
        if (s->yielded[n].request->cancelled)
            drop_yielded(s, n, REQUEST_CANCELLED);
    if (!idle_sequences(s))
        yield_if_due(s);
    while (idle_sequences(s) && s->n_yielded)
        resume_oldest(s);
    for (engine_request *t; idle_sequences(s) && (t = take_request(s, may_start));)
        start(s, t, false);
    publish(s);
    int reader = next_reader(s);
    bool replies_first =
        reader < 0 || (clock_seconds() < s->decode_until && unread(s, reader) > TAIL);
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
        publish(s);
    bool filling = s->engine && !s->stats.running && !s->lost && fill_experts(s);
    mutex_lock(&s->lock);
    s->stopping |= s->lost;
    if (!s->stopping && !s->queue && !s->stats.running && !filling)
        mutex_wait(&s->lock, fmin(deadline, bedtime(s)));
    bool goes_on = !s->stopping;
    mutex_unlock(&s->lock);
    return goes_on;
}

bool scheduler_run(scheduler *s, error *err)
{
    while (await_work(s)) {
        sleep_or_wake_if_due(s);
        if (s->engine)
            work(s);
    }
    for (engine_request *t; (t = take_request(s, is_any));)
        end_request(t, REQUEST_STOPPED);
    while (s->n_yielded)
        drop_yielded(s, 0, REQUEST_STOPPED);
    for (int i = 0; i < s->n_seqs; i++) {
        if (s->states[i].request && s->lost)
            fail(s, i, &s->loss);
        else if (s->states[i].request)
            finish(s, i, REQUEST_STOPPED);
    }
    return !s->lost || error_set(err, "the device is lost: %s", s->loss.text);
}

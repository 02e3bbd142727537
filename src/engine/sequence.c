/* sequence.c - prefill, and speculative decoding: steps that verify drafts. */
#include <assert.h>
#include <math.h>
#include <string.h>

#include "base/system.h"
#include "engine/sequence_state.h"

sequence *sequence_new(engine *e, error *err)
{
    int seq_id = 0;
    while (seq_id < e->config.n_seqs && e->seq_taken[seq_id])
        seq_id++;
    if (seq_id == e->config.n_seqs) {
        error_write(err, "all %d sequences of the engine are in use", seq_id);
        return NULL;
    }
    arena memory = {0};
    int vocabulary = e->model->shape.vocabulary, capacity = e->plan.context + MAX_WINDOW;
    sequence *s = ARENA_NEW(&memory, sequence, 1, err);
    int32_t *tokens = ARENA_NEW(&memory, int32_t, (size_t)capacity, err);
    int32_t *keys = ARENA_NEW(&memory, int32_t, (size_t)capacity, err);
    uint32_t *counts = ARENA_NEW(&memory, uint32_t, (size_t)vocabulary, err);
    lookup index;
    if (!s || !tokens || !keys || !counts || !lookup_start(&index, capacity, &memory, err)) {
        arena_free(&memory);
        return NULL;
    }
    *s = (sequence){.engine = e,
                    .seq_id = seq_id,
                    .memory = memory,
                    .tokens = tokens,
                    .keys = keys,
                    .lookup = index,
                    .sampler = {.tokenizer = e->tokenizer,
                                .vocabulary = vocabulary,
                                .counts = counts,
                                .scratch = e->candidates}};
    e->seq_taken[seq_id] = true;
    return s;
}

void sequence_free(sequence *s)
{
    if (!s)
        return;
    engine_trim_kv(s->engine, s->seq_id, 0);
    s->engine->seq_taken[s->seq_id] = false;
    pictures_set(&s->pictures, NULL, 0);
    arena memory = s->memory;
    arena_free(&memory);
}

void sequence_drop_pending(sequence *s)
{
    s->length = s->position;
    pictures_cut(&s->pictures, s->position);
    s->drafts = s->guesses = 0;
    s->replying = false;
    lookup_forget(&s->lookup);
}

void sequence_rewind(sequence *s)
{
    s->position = s->committed = 0;
    sequence_drop_pending(s);
}

void sequence_clear(sequence *s)
{
    sequence_rewind(s);
    engine_trim_kv(s->engine, s->seq_id, 0);
}

static void push_token(sequence *s, int32_t token)
{
    s->tokens[s->length] = s->keys[s->length] = token;
    s->length++;
}

bool sequence_append(sequence *s, const int32_t *tokens, size_t count, error *err)
{
    int context = s->engine->plan.context, vocabulary = s->sampler.vocabulary;
    if ((size_t)s->length + count > (size_t)context)
        return error_set(err, "the prompt has %zu tokens but the context holds %d",
                         (size_t)s->length + count, context);
    for (size_t i = 0; i < count; i++)
        if (tokens[i] < 0 || tokens[i] >= vocabulary)
            return error_set(err, "token %d is outside the vocabulary of %d", tokens[i],
                             vocabulary);
    for (size_t i = 0; i < count; i++)
        push_token(s, tokens[i]);
    s->drafts = s->guesses = 0;
    return true;
}

void sequence_mark_spans(sequence *s, engine_prompt prompt)
{
    assert(prompt.length == s->length);
    pictures_set(&s->pictures, prompt.spans, prompt.n_spans);
    if (prompt.n_spans)
        prompt_write_keys(prompt, 0, prompt.length, s->keys);
}

bool sequence_leads_to(const sequence *s, engine_prompt prompt)
{
    return s->position < prompt.length &&
           prompt_match(prompt, 0, s->position, s->keys) == s->position;
}

bool sequence_set_prompt(sequence *s, engine_prompt prompt, error *err)
{
    sequence_drop_pending(s);
    if (!sequence_leads_to(s, prompt))
        sequence_clear(s);
    if (!sequence_append(s, prompt.tokens + s->position, (size_t)(prompt.length - s->position),
                         err))
        return false;
    sequence_mark_spans(s, prompt);
    return true;
}

const int32_t *sequence_tokens(const sequence *s)
{
    return s->tokens;
}

const int32_t *sequence_keys(const sequence *s)
{
    return s->keys;
}

int sequence_length(const sequence *s)
{
    return s->length;
}

int sequence_position(const sequence *s)
{
    return s->position;
}

void sequence_begin_reply(sequence *s, const reply_settings *settings)
{
    s->reply = *settings;
    s->sampler.settings = settings->sampling;
    memset(s->sampler.counts, 0, (size_t)s->sampler.vocabulary * sizeof *s->sampler.counts);
    s->stats = (reply_stats){0};
    s->replying = s->faulted = false;
}

void sequence_resume_reply(sequence *s, const reply_settings *settings, int32_t pending,
                           const reply_stats *so_far)
{
    sequence_begin_reply(s, settings);
    push_token(s, pending);
    for (int i = s->length - so_far->generated; i < s->length; i++)
        s->sampler.counts[s->tokens[i]]++;
    s->stats = *so_far;
    s->replying = true;
}

const reply_stats *sequence_stats(const sequence *s)
{
    return &s->stats;
}

const error *sequence_fault(const sequence *s)
{
    return s->faulted ? &s->fault : NULL;
}

bool sequence_wants_step(const sequence *s)
{
    return can_step(s);
}

/* Samples the next token from an output of the last pass, appends it, and notes whether the reply
 * goes on. */
static void emit(sequence *s, int output)
{
    engine *e = s->engine;
    const reply_hooks *hooks = &s->reply.hooks;
    if (hooks->on_logits)
        hooks->on_logits(hooks->context, s->length - 1, pass_logits(e, output));
    int32_t token = sample_top_k(&s->sampler, pass_top_k(e, output), s->length, &s->fault);
    if (token == SAMPLE_UNDECIDED)
        token = sample_logits(&s->sampler, pass_logits(e, output), s->length, &s->fault);
    s->faulted = token == SAMPLE_FAILED;
    s->replying = !s->faulted && hooks->on_token(hooks->context, &token);
    if (s->faulted)
        return;
    assert(token >= 0 && token < s->sampler.vocabulary);
    push_token(s, token);
    s->sampler.counts[token]++;
    s->stats.generated++;
}

typedef struct {
    prompt_watch watch;
    const span *read;
    int after; /* the tokens that follow before the state can be saved */
    double start;
} prefill_progress;

static bool ask_watch(void *context, double done)
{
    const prefill_progress *r = context;
    double left = 1 - done + (double)r->after / r->read->count;
    return !r->watch.goes_on ||
           r->watch.goes_on(r->watch.context, r->read->position + (int)(done * r->read->count),
                            (clock_seconds() - r->start) * left / done);
}

static bool read_batch(sequence *s, int before, int left, error *err)
{
    engine *e = s->engine;
    const reply_hooks *hooks = &s->reply.hooks;
    double start = clock_seconds();
    int pending = s->length - s->position, count = MIN(left, e->plan.chunk);
    ngram_hints_for_prefill(e->hints, s->tokens, s->position,
                            s->position + MIN(pending, hinted_batches(e) * count));
    bool samples = count == pending;
    span read = span_of(s, s->position, count);
    pass p = {.kind = PASS_MODEL,
              .prefill = true,
              .spans = &read,
              .n_spans = 1,
              .n_outputs = samples,
              .outputs = {count - 1},
              .goes_on = ask_watch,
              .context = &(prefill_progress){.watch = s->reply.watch,
                                             .read = &read,
                                             .after = left - count,
                                             .start = start},
              .before = before,
              .after = left - count};
    if (!pass_run(e, &p, err))
        return false;
    if (hooks->on_logits && hooks->every_token) {
        pass rest = p;
        if (!pass_report(e, &rest, count - samples, hooks->on_logits, hooks->context, err) ||
            (samples && !pass_head(e, &p, err)))
            return false;
    }
    s->committed = s->position += count;
    pictures_drop_rows(&s->pictures, s->position);
    s->replying = false;
    if (samples)
        emit(s, 0);
    if (s->faulted) {
        *err = s->fault;
        return false;
    }
    bool ok = drafter_follow(&s, &read, 1, true, err);
    s->stats.prompt_tokens += count;
    s->stats.prompt_seconds += clock_seconds() - start;
    return ok;
}

static bool ask_watch_in_tower(void *context)
{
    const sequence *s = context;
    const prompt_watch *watch = &s->reply.watch;
    return !watch->goes_on || watch->goes_on(watch->context, s->position, INFINITY);
}

/* This comes before all batches of a read, since the tower takes the first shard's buffers. */
static bool encode_pictures(sequence *s, int end, error *err)
{
    picture_encoder encoder = engine_picture_encoder(s->engine);
    encoder.goes_on = ask_watch_in_tower;
    encoder.context = s;
    double start = clock_seconds();
    int encoded = 0;
    bool ok = pictures_encode(&s->pictures, &encoder, s->position, end, &encoded, err);
    double seconds = encoded ? clock_seconds() - start : 0;
    s->stats.pictures += encoded;
    s->stats.tower_seconds += seconds;
    s->stats.prompt_seconds += seconds;
    return ok;
}

bool sequence_read(sequence *s, int limit, error *err)
{
    int first = s->position;
    int end = first + MIN(MIN(s->length - first, limit), pass_longest_read(s->engine));
    if (first < end && !encode_pictures(s, end, err))
        return false;
    while (s->position < end)
        if (!read_batch(s, s->position - first, end - s->position, err))
            return false;
    return true;
}

/* The pending token and as many drafts as there is room for. */
static span span_to_verify(sequence *s, int most_tokens)
{
    const reply_hooks *hooks = &s->reply.hooks;
    assert(sequence_wants_step(s));
    if (hooks->edit_drafts) {
        s->drafts = hooks->edit_drafts(hooks->context, s->length, s->tokens + s->length, s->drafts);
        s->guesses = 0;
        for (int i = 0; i < s->drafts; i++)
            sequence_expect(s, s->length + i);
    }
    s->drafts = MIN(s->drafts, MIN(most_tokens, s->engine->plan.context - s->length) - 1);
    return span_of(s, s->position, 1 + s->drafts);
}

/* Samples from one output after another while the drafts are right. Returns the tokens kept. */
static int verify(sequence *s, int first_output)
{
    int kept = 0;
    for (bool right = true; right && kept <= s->drafts; kept++) {
        int32_t draft = s->tokens[s->length];
        emit(s, first_output + kept);
        right = !s->faulted && s->tokens[s->length - 1] == draft;
        if (kept < s->guesses)
            cost_model_saw_draft(&s->engine->costs, s->classes[kept], right);
        s->stats.accepted += right && kept < s->drafts;
        right = right && s->replying;
    }
    s->stats.windows++;
    s->stats.drafted += s->drafts;
    s->committed = s->position;
    s->position += kept;
    return kept;
}

bool sequences_step(sequence *const *all, int count, error *err)
{
    engine *e = all[0]->engine;
    double start = clock_seconds();
    span spans[MAX_STEP_TOKENS];
    pass p = {.kind = PASS_MODEL, .spans = spans, .n_spans = count};
    for (int i = 0; i < count; i++) {
        spans[i] = span_to_verify(all[i], MAX_STEP_TOKENS / count);
        spans[i].source = p.n_outputs;
        p.n_outputs += spans[i].count;
    }
    if (!pass_run(e, &p, err))
        return false;
    int tokens = 0;
    for (int i = 0; i < count; i++) {
        spans[i].count = verify(all[i], spans[i].source);
        tokens += spans[i].count;
    }
    double verified = clock_seconds();
    cost_model_saw_verify(&e->costs, p.n_outputs, verified - start);

    bool ok = drafter_follow(all, spans, count, false, err);
    double end = clock_seconds();
    cost_model_saw_step(&e->costs, tokens, end - start);
    for (int i = 0; i < count; i++) {
        all[i]->stats.decode_seconds += end - start;
        all[i]->stats.draft_seconds += end - verified;
    }
    return ok;
}

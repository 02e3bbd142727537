#include "bench/workload.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/system.h"
#include "bench/report.h"
#include "engine/traced_routing.h"
#include "engine/vision/encode.h"

enum { WARM_PROMPT = 32, WARM_STEPS = 24 };

/* ---- The stream */

static uint32_t scramble(uint64_t seed, int position)
{
    uint64_t z = (seed << 32 | (uint32_t)position) * 0x9e3779b97f4a7c15;
    z = (z ^ z >> 32) * 0xd6e8feb86659fd93;
    return (uint32_t)((z ^ z >> 32) * 0xd6e8feb86659fd93 >> 32);
}

static int32_t token_at(const workload *w, int position)
{
    return (int32_t)(scramble(w->seed, position) % (uint32_t)w->instance.model->shape.vocabulary);
}

static bool follow_stream(void *context, int32_t *token)
{
    workload *w = context;
    w->hash = (w->hash ^ (uint32_t)*token) * 0x100000001b3;
    *token = token_at(w, sequence_length(w->sequence));
    return true;
}

static void hash_row(void *context, int position, const float *logits)
{
    workload *w = context;
    size_t bytes = (size_t)w->instance.model->shape.vocabulary * sizeof *logits;
    w->hash = XXH3_64bits_withSeed(logits, bytes, w->hash + (uint64_t)position);
}

static int draft_from_stream(void *context, int position, int32_t *drafts, int count)
{
    const workload *w = context;
    (void)count;
    for (int i = 0; i < w->drafts; i++) {
        bool right = scramble(w->seed + 1, (position << 3) + i) * 0x1p-32 < w->acceptance;
        drafts[i] = token_at(w, right ? position + i : ~position - i);
    }
    return w->drafts;
}

/* ---- Its routing, if that is not the model's */

static size_t picks_of_token(const workload *w)
{
    return (size_t)w->instance.model->shape.layers * (size_t)w->instance.model->shape.experts_used;
}

static uint16_t *traced_at(const workload *w, int position, bool strayed)
{
    return w->trace + (2 * (size_t)position + strayed) * picks_of_token(w);
}

/* Timed work calls it beforehand. */
static void trace_up_to(workload *w, int end)
{
    end = MIN(end, engine_plan(w->instance.engine)->context);
    for (int at = w->router.position; w->trace && at < end; at++)
        text_router_next(&w->router, traced_at(w, at, false), traced_at(w, at, true));
}

/* A wrong draft, and those after it, must not bring the very experts that the next step needs. */
static void follow_trace(void *context, const int32_t *tokens, int position, int count,
                         uint16_t *picks)
{
    workload *w = context;
    bool strayed = false;
    trace_up_to(w, position + count);
    for (int at = position; at < position + count; at++, picks += picks_of_token(w)) {
        strayed |= tokens[at] != token_at(w, at);
        memcpy(picks, traced_at(w, at, strayed), picks_of_token(w) * sizeof *picks);
    }
}

static bool open_trace(workload *w, int context, error *err)
{
    if (!strcmp(w->o->routing, "model"))
        return true;
    if (!engine_follow_routing(w->instance.engine, follow_trace, w, err) ||
        !text_router_start(&w->router, w->instance.model, w->o->routing, &w->memory, err))
        return false;
    w->trace = ARENA_NEW(&w->memory, uint16_t, 2 * (size_t)context * picks_of_token(w), err);
    return w->trace;
}

/* ---- The work */

bool workload_open(workload *w, const options *o, error *err)
{
    w->o = o;
    w->seed = o->seed == AUTO ? 1 : (uint64_t)o->seed;
    w->seconds = ARENA_NEW(&w->memory, double, (size_t)o->steps, err);
    if (!w->seconds || !instance_open(&w->instance, o->operands[0], o, 1, err))
        return false;
    w->device = engine_device_facts(w->instance.engine);
    int context = engine_plan(w->instance.engine)->context;
    for (int i = 0; i < o->depths.count; i++)
        if (o->depths.at[i] >= context)
            return error_set(err, "--depth is %d but the context holds %d tokens", o->depths.at[i],
                             context);
    return open_trace(w, context, err);
}

void workload_close(workload *w)
{
    sequence_free(w->sequence);
    instance_close(&w->instance);
    arena_free(&w->memory);
}

/* Starts a reply with these drafts from the draft layer, by reading what is pending. */
static bool start_reply(workload *w, int layer_drafts, error *err)
{
    reply_settings settings = reply_settings_of(&w->instance.style, MODE_PLAIN, w->o);
    settings.sampling.seed = w->seed;
    settings.drafts = layer_drafts;
    settings.hooks = (reply_hooks){.on_token = follow_stream,
                                   .on_logits = w->hashes_logits ? hash_row : NULL,
                                   .edit_drafts = draft_from_stream,
                                   .context = w};
    sequence_begin_reply(w->sequence, &settings);
    while (!sequence_stats(w->sequence)->generated)
        if (!sequence_read(w->sequence, INT32_MAX, err))
            return false;
    return true;
}

bool workload_prompt(workload *w, int tokens, double *seconds, error *err)
{
    sequence_free(w->sequence);
    w->sequence = sequence_new(w->instance.engine, err);
    if (!w->sequence)
        return false;
    w->seed = scramble(w->seed, -1);
    text_router_begin_text(&w->router, w->seed);
    trace_up_to(w, tokens);
    for (int i = 0; i < tokens; i++)
        if (!sequence_append(w->sequence, &(int32_t){token_at(w, i)}, 1, err))
            return false;
    profile_forget(w->instance.engine);
    if (!start_reply(w, w->instance.model->has_draft, err))
        return false;
    *seconds = sequence_stats(w->sequence)->prompt_seconds;
    return true;
}

bool workload_warm(workload *w, error *err)
{
    return workload_prompt(w, MIN(WARM_PROMPT, w->o->depths.at[0]), &(double){0}, err);
}

static bool step(workload *w, error *err)
{
    int context = engine_plan(w->instance.engine)->context;
    if (sequence_length(w->sequence) + MAX_WINDOW >= context)
        return error_set(err, "the context of %d tokens is too short for this --depth and --steps",
                         context);
    return sequences_step(&w->sequence, 1, err) &&
           (!sequence_fault(w->sequence) ||
            error_set(err, "%s", sequence_fault(w->sequence)->text));
}

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static bool time_steps(workload *w, timing *t, error *err)
{
    int steps = w->o->steps;
    trace_up_to(w, sequence_length(w->sequence) + (WARM_STEPS + steps) * (w->drafts + 1));
    for (int i = 0; i < MIN(WARM_STEPS, steps); i++)
        if (!step(w, err))
            return false;
    t->before = *sequence_stats(w->sequence);
    t->counted = engine_count(w->instance.engine);
    profile_forget(w->instance.engine);
    for (int i = 0; i < steps; i++) {
        double start = clock_seconds();
        if (!step(w, err))
            return false;
        w->seconds[i] = clock_seconds() - start;
    }
    qsort(w->seconds, (size_t)steps, sizeof *w->seconds, ascending);
    t->median = w->seconds[steps / 2];
    t->low = w->seconds[steps / 10];
    t->high = w->seconds[steps - 1 - steps / 10];
    t->stats = *sequence_stats(w->sequence);
    t->counted = counters_since(w->instance.engine, t->counted);
    return true;
}

bool workload_windows(workload *w, int tokens, timing *t, error *err)
{
    w->drafts = tokens - 1;
    w->acceptance = 1;
    return start_reply(w, 0, err) && time_steps(w, t, err);
}

bool workload_drafting(workload *w, int drafts, timing *t, error *err)
{
    w->drafts = drafts;
    w->acceptance = w->o->acceptance;
    return start_reply(w, drafts, err) && time_steps(w, t, err);
}

bool workload_hash_logits(workload *w, error *err)
{
    w->hashes_logits = true;
    bool ok = start_reply(w, 0, err);
    w->hashes_logits = false;
    w->acceptance = 1;
    for (int i = 0; ok && i < w->o->windows.count; i++) {
        w->drafts = w->o->windows.at[i] - 1;
        ok = step(w, err);
    }
    return ok;
}

bool workload_picture(workload *w, int tokens, double *seconds, error *err)
{
    const model *m = w->instance.model;
    if (!m->tower)
        return error_set(err, "--picture-tokens needs a vision tower; see --mmproj");
    int rows = (int)sqrt(tokens), side = token_side(m->tower);
    while (tokens % rows)
        rows--;
    image noise = {.size = {.width = tokens / rows * side, .height = rows * side}};
    arena memory = {0};
    noise.rgb = arena_alloc(&memory, image_pixels(noise.size), 3, err);
    float *out = ARENA_NEW(&memory, float, (size_t)tokens *(size_t)m->shape.hidden, err);
    for (int i = 0; noise.rgb && i < 3 * (int)image_pixels(noise.size); i++)
        noise.rgb[i] = (uint8_t)scramble(w->seed, i);
    picture_encoder encoder = engine_picture_encoder(w->instance.engine);
    double start = clock_seconds();
    bool ok = noise.rgb && out && encode_picture(&encoder, &noise, out, err);
    *seconds = clock_seconds() - start;
    arena_free(&memory);
    return ok;
}

/* eval.c - `hearth eval`: how well a model predicts a text, and how far it is from a saved run.
 *
 * The text goes through the model as a prompt or, with --spec N, as a reply whose drafts are all
 * right. Only the second way meets the options that act in windows alone. */
#include <math.h>
#include <string.h>

#include "base/text_input.h"
#include "bench/bench.h"
#include "bench/progress.h"
#include "bench/report.h"
#include "bench/saved_run.h"
#include "instance/instance.h"

static const size_t MAX_TEXT_FILE = 64 * MIB;

/* ---- The text */

static bool encode(const instance *inst, const options *o, slice text, token_list *tokens,
                   error *err)
{
    int32_t start = tokenizer_bos(inst->tokenizer);
    int context = engine_plan(inst->engine)->context;
    if ((start >= 0 && !token_list_add(tokens, start, err)) ||
        !tokenizer_encode(inst->tokenizer, text, false, tokens, err))
        return false;
    if (o->most_tokens != AUTO)
        tokens->count = MIN(tokens->count, (size_t)o->most_tokens);
    if (tokens->count > (size_t)context)
        return error_set(err,
                         "the text has %zu tokens but the context holds %d; "
                         "see --max-context and --most-tokens",
                         tokens->count, context);
    return tokens->count >= 2 || error_set(err, "the text needs at least two tokens");
}

static bool read_tokens(const instance *inst, const options *o, token_list *tokens, error *err)
{
    const char *path = o->operands[1];
    buffer text = {0};
    bool ok = text_read_file(path, MAX_TEXT_FILE, &text, err) &&
              (encode(inst, o, buffer_slice(&text), tokens, err) || error_prefix(err, "%s", path));
    buffer_free(&text);
    return ok;
}

/* ---- Scoring */

/* A figure over the positions. */
typedef struct {
    double count, sum, squares, most;
} tally;

static void tally_add(tally *t, double x)
{
    *t = (tally){t->count + 1, t->sum + x, t->squares + x * x, fmax(t->most, x)};
}

static double mean(tally t)
{
    return t.sum / t.count;
}

static double standard_error(tally t)
{
    return sqrt(fmax(t.squares / t.count - mean(t) * mean(t), 0) / fmax(t.count - 1, 1));
}

typedef struct {
    const options *options;
    token_list text;
    int vocabulary, scored, last; /* `last` is the one position that has no next token */
    prediction *now;
    run_writer saving;
    run_reader saved;
    tally loss, added_loss, divergence, agreement;
    engine_counters counted;
    bool failed;
    error *fault;
} evaluation;

static bool score(evaluation *v, const float *logits, error *err)
{
    if (!prediction_make(v->now, logits, v->vocabulary, v->text.ids[++v->scored]))
        return error_set(err, "the logits after token %d are not finite", v->scored);
    tally_add(&v->loss, v->now->loss);
    if (v->options->against) {
        const prediction *saved = run_reader_next(&v->saved);
        tally_add(&v->added_loss, v->now->loss - saved->loss);
        tally_add(&v->divergence, prediction_divergence(saved, v->now, logits));
        tally_add(&v->agreement, saved->best == v->now->best);
    }
    return !v->options->save || run_writer_add(&v->saving, v->now, err);
}

static void take_logits(void *context, int position, const float *logits)
{
    evaluation *v = context;
    v->failed = v->failed || !score(v, logits, v->fault);
    progress_tokens("scoring", (uint64_t)position + 1, (uint64_t)v->last);
}

static bool follow_text(void *context, int32_t *token)
{
    const evaluation *v = context;
    *token = v->text.ids[v->scored];
    return v->scored < v->last && !v->failed;
}

static int draft_text(void *context, int position, int32_t *drafts, int count)
{
    const evaluation *v = context;
    count = MIN(v->options->spec, v->last - position);
    memcpy(drafts, v->text.ids + position, (size_t)count * sizeof *drafts);
    return count;
}

static bool feed(evaluation *v, sequence *s, error *err)
{
    int prompt = v->options->spec == AUTO ? v->last : 1;
    reply_hooks hooks = {.on_token = follow_text,
                         .on_logits = take_logits,
                         .every_token = true,
                         .edit_drafts = draft_text,
                         .context = v};
    sequence_begin_reply(s, &(reply_settings){.hooks = hooks});
    progress_tokens("scoring", 0, (uint64_t)v->last);
    bool ok = sequence_append(s, v->text.ids, (size_t)prompt, err);
    while (ok && !v->failed && sequence_position(s) < prompt)
        ok = sequence_read(s, prompt, err);
    while (ok && sequence_wants_step(s))
        ok = sequences_step(&s, 1, err);
    progress_end();
    if (sequence_fault(s))
        *err = *sequence_fault(s);
    return ok && !v->failed && !sequence_fault(s);
}

/* ---- The result */

static void put_figure(json_object *object, const char *key, double value)
{
    json_object_object_add(object, key, isfinite(value) ? json_object_new_double(value) : NULL);
}

/* Of the experts that the passes chose, each counted once in a pass. */
static double share_of(uint64_t experts, engine_counters c)
{
    uint64_t chosen = c.experts_hit + c.experts_cpu + c.experts_copied + c.experts_skipped;
    return (double)experts / (double)MAX(chosen, 1);
}

static void print_as_json(const evaluation *v, const reply_stats *stats)
{
    json_object *result = json_object_new_object();
    double perplexity = exp(mean(v->loss)), ratio = exp(mean(v->added_loss));
    put_count(result, "tokens", v->text.count);
    put_count(result, "windows", (uint64_t)stats->windows);
    put_figure(result, "hit_share", share_of(v->counted.experts_hit, v->counted));
    put_figure(result, "skipped_share", share_of(v->counted.experts_skipped, v->counted));
    put_figure(result, "perplexity", perplexity);
    put_figure(result, "perplexity_error", perplexity * standard_error(v->loss));
    if (v->options->against) {
        put_figure(result, "perplexity_ratio", ratio);
        put_figure(result, "perplexity_ratio_error", ratio * standard_error(v->added_loss));
        put_figure(result, "kl", mean(v->divergence));
        put_figure(result, "kl_error", standard_error(v->divergence));
        put_figure(result, "kl_worst", v->divergence.most);
        put_figure(result, "top1", mean(v->agreement));
    }
    print_json(result);
}

static void print_as_text(const evaluation *v, const reply_stats *stats)
{
    double perplexity = exp(mean(v->loss)), ratio = exp(mean(v->added_loss));
    printf("tokens      %zu, ", v->text.count);
    if (stats->windows)
        printf("in windows of %d\n", v->options->spec + 1);
    else
        puts("as a prompt");
    if (v->options->route_tail_skip)
        printf("experts     %.1f%% in VRAM, %.1f%% skipped\n",
               100 * share_of(v->counted.experts_hit, v->counted),
               100 * share_of(v->counted.experts_skipped, v->counted));
    printf("perplexity  %.4f +- %.4f\n", perplexity, perplexity * standard_error(v->loss));
    if (!v->options->against)
        return;
    printf("change      %+.3f%% +- %.3f%%\n", 100 * (ratio - 1),
           100 * ratio * standard_error(v->added_loss));
    printf("KL          %.3g +- %.2g, at worst %.3g\n", mean(v->divergence),
           standard_error(v->divergence), v->divergence.most);
    printf("top-1       %.2f%%\n", 100 * mean(v->agreement));
}

/* All that can be wrong with the input is found before the weights are loaded. */
static bool prepare(evaluation *v, const instance *inst, arena *memory, error *err)
{
    const options *o = v->options;
    if (!read_tokens(inst, o, &v->text, err))
        return false;
    v->vocabulary = inst->model->shape.vocabulary;
    v->last = (int)v->text.count - 1;
    v->now = (prediction *)ARENA_NEW(memory, uint8_t, prediction_bytes(MOST_LIKELY), err);
    run_subject subject = run_subject_of(inst->tokenizer, v->vocabulary, &v->text);
    if (o->route_tail_skip && o->spec == AUTO)
        fputs("note     --route-tail-skip acts only in windows; see --spec\n", stderr);
    return v->now && (!o->against || run_reader_open(&v->saved, o->against, subject, err)) &&
           (!o->save || run_writer_open(&v->saving, o->save, subject, err));
}

bool eval_run(const options *o, error *err)
{
    instance inst = {0};
    arena memory = {0};
    evaluation v = {.options = o, .fault = err};
    bool ok = instance_open(&inst, o->operands[0], o, 1, err) && prepare(&v, &inst, &memory, err) &&
              instance_start(&inst, err);
    sequence *s = ok ? sequence_new(inst.engine, err) : NULL;
    ok = s && feed(&v, s, err) && (!o->save || run_writer_commit(&v.saving, err));
    if (ok) {
        v.counted = counters_since(inst.engine, (engine_counters){0});
        (o->json ? print_as_json : print_as_text)(&v, sequence_stats(s));
    }

    sequence_free(s);
    run_writer_close(&v.saving);
    run_reader_close(&v.saved);
    token_list_free(&v.text);
    arena_free(&memory);
    instance_close(&inst);
    return ok;
}

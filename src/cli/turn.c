#include "cli/turn.h"

#include <inttypes.h>
#include <limits.h>

#include "base/terminal.h"
#include "cli/progress.h"
#include "cli/report.h"
#include "format/json_file.h"

static int token_limit(const turn *t)
{
    return t->options->max_tokens == AUTO ? INT_MAX : t->options->max_tokens;
}

static void show_text_from(const turn *t, size_t from)
{
    if (t->options->json || from == t->text.length)
        return;
    fwrite(t->text.data + from, 1, t->text.length - from, stdout);
    fflush(stdout);
}

static bool show_progress(void *context, int position, double seconds_left)
{
    (void)seconds_left;
    progress_tokens("reading", (uint64_t)position, ((const turn *)context)->prompt->count);
    return true;
}

static bool take_token(void *context, int32_t *token)
{
    turn *t = context;
    error unused;
    if (!t->output.count) {
        show_progress(t, (int)t->prompt->count, 0);
        progress_end();
    }
    t->text.failed |= !token_list_add(&t->output, *token, &unused);
    if (tokenizer_is_stop(t->model->tokenizer, *token) && !t->options->ignore_eos)
        return false;
    size_t shown = t->text.length;
    utf8_stream_feed(&t->stream, tokenizer_piece(t->model->tokenizer, *token), &t->text);
    show_text_from(t, shown);
    t->stuck = !t->options->ignore_eos && repetition_step(&t->repetition, *token);
    return !t->stuck && t->output.count < (size_t)token_limit(t) && !t->text.failed &&
           !ferror(stdout) && !interrupt_was_caught();
}

static void dump_logits(void *context, int position, const float *logits)
{
    (void)position;
    npy_append(&((turn *)context)->logits, logits);
}

static void dump_draft_logits(void *context, int cell, const float *logits)
{
    turn *t = context;
    if ((size_t)cell + 1 < t->prompt->count)
        npy_append(&t->draft_logits, logits);
}

static json_object *id_array(const token_list *list)
{
    json_object *array = json_object_new_array();
    for (size_t i = 0; i < list->count; i++)
        json_object_array_add(array, json_object_new_int(list->ids[i]));
    return array;
}

static void print_result(const turn *t, engine_counters counted)
{
    const reply_stats *r = sequence_stats(t->sequence);
    json_object *result = json_object_new_object(), *stats = json_object_new_object();
    json_object_object_add(result, "prompt_ids", id_array(t->prompt));
    json_object_object_add(result, "output_ids", id_array(&t->output));
    put_slice(result, "text", buffer_slice(&t->text));
    json_object_object_add(result, "stats", stats);
    put_text(stats, "device", engine_device_facts(t->model->engine)->name);
    put_count(stats, "kernel_launches", counted.kernel_launches);
    put_count(stats, "experts_hit", counted.experts_hit);
    put_count(stats, "experts_cpu", counted.experts_cpu);
    put_count(stats, "experts_copied", counted.experts_copied);
    put_count(stats, "windows_repeated", counted.overdue_runs);
    put_count(stats, "experts_swapped", counted.experts_swapped);
    put_count(stats, "experts_skipped", counted.experts_skipped);
    put_count(stats, "ssd_reads", counted.disk.reads);
    put_read_ahead(stats, counted.disk);
    put_count(stats, "kv_pages_fetched", counted.kv_pages_fetched);
    put_count(stats, "windows", (uint64_t)r->windows);
    put_count(stats, "drafted", (uint64_t)r->drafted);
    put_count(stats, "accepted", (uint64_t)r->accepted);
    put_real(stats, "prompt_ms", r->prompt_seconds * 1e3);
    put_real(stats, "decode_ms", r->decode_seconds * 1e3);
    print_json(result);
}

static void print_summary(const turn *t, int reused, engine_counters counted)
{
    const reply_stats *r = sequence_stats(t->sequence);
    fprintf(stderr, "[read %d tokens in %.2f s, reused %d; wrote %d in %.2f s", r->prompt_tokens,
            r->prompt_seconds, reused, r->generated, r->decode_seconds);
    if (r->windows)
        fprintf(stderr, ", %.1f a second", (r->generated - 1) / r->decode_seconds);
    if (r->drafted)
        fprintf(stderr, "; %d of %d drafts accepted", r->accepted, r->drafted);
    if (engine_device_facts(t->model->engine)->has_vram && t->model->model->shape.experts_used)
        fprintf(stderr, "; %.0f%% of experts in VRAM", 100 * hit_rate(counted));
    if (counted.disk.reads)
        fprintf(stderr, ", %" PRIu64 " read from the disk", counted.disk.reads);
    if (counted.experts_skipped)
        fprintf(stderr, ", %" PRIu64 " skipped", counted.experts_skipped);
    if (sequence_length(t->sequence) >= engine_plan(t->model->engine)->context)
        fputs("; the context is full", stderr);
    if (t->stuck)
        fputs("; cut, as it kept repeating itself", stderr);
    fputs("]\n", stderr);
}

static bool read_prompt(turn *t, error *err)
{
    sequence *s = t->sequence;
    int end = (int)t->prompt->count - !token_limit(t); /* reading the last token would sample one */
    bool ok = true;
    while (ok && sequence_position(s) < end) {
        show_progress(t, sequence_position(s), 0);
        ok = sequence_read(s, end - sequence_position(s), err);
    }
    progress_end();
    return ok;
}

static bool generate(turn *t, error *err)
{
    sequence *s = t->sequence;
    engine *e = t->model->engine;
    double limit = engine_settings(e)->profile ? engine_measure(e).memory : 0;
    if (!read_prompt(t, err))
        return false;
    if (engine_settings(e)->profile)
        profile_print(stderr, e, "the prompt", 1, limit);
    while (sequence_wants_step(s))
        if (!sequences_step(&s, 1, err))
            return false;
    if (engine_settings(e)->profile)
        profile_print(stderr, e, "a step", sequence_stats(s)->windows, limit);
    if (sequence_fault(s))
        *err = *sequence_fault(s);
    return !sequence_fault(s);
}

bool turn_take(turn *t, const token_list *prompt, error *err)
{
    engine *e = t->model->engine;
    engine_counters before = engine_count(e);
    reply_settings settings = loaded_reply_settings(t->model, t->options);
    settings.hooks =
        (reply_hooks){.on_token = take_token,
                      .on_logits = t->logits.file ? dump_logits : NULL,
                      .every_row = true,
                      .on_draft_logits = t->draft_logits.file ? dump_draft_logits : NULL,
                      .context = t};
    settings.watch = (prompt_watch){show_progress, t};
    t->prompt = prompt;
    t->output.count = 0;
    t->repetition = (repetition_watch){0};
    t->stuck = false;
    buffer_truncate(&t->text, 0);
    if (!sequence_set_prompt(t->sequence, text_prompt(prompt), err))
        return false;
    int reused = sequence_position(t->sequence);
    sequence_begin_reply(t->sequence, &settings);
    if (!generate(t, err))
        return false;

    size_t shown = t->text.length;
    utf8_stream_finish(&t->stream, &t->text);
    show_text_from(t, shown);
    engine_counters counted = counters_since(e, before);
    if (t->options->json)
        print_result(t, counted);
    else
        putchar('\n');
    fflush(stdout);
    loaded_print_notices(t->model);
    print_summary(t, reused, counted);
    return buffer_ok(&t->text, err);
}

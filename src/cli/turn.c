#include "cli/turn.h"

#include <inttypes.h>
#include <limits.h>

#include "base/terminal.h"
#include "bench/progress.h"
#include "bench/report.h"
#include "format/json_file.h"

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

static bool show_token(void *context, int32_t token)
{
    turn *t = context;
    if (!t->output.count) {
        show_progress(t, (int)t->prompt->count, 0);
        progress_end();
    }
    t->text.failed |= !token_list_add(&t->output, token, &(error){0});
    size_t shown = t->text.length;
    if (!t->writer.turn_ended)
        utf8_stream_feed(&t->stream, tokenizer_piece(t->instance->tokenizer, token), &t->text);
    show_text_from(t, shown);
    return !t->text.failed && !ferror(stdout) && !interrupt_was_caught();
}

static bool take_token(void *context, int32_t *token)
{
    return reply_take(&((turn *)context)->writer, token);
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
    put_text(stats, "device", engine_device_facts(t->instance->engine)->name);
    put_cards(stats, t->instance->engine, &counted);
    put_count(stats, "kernel_launches", counted.kernel_launches);
    put_count(stats, "experts_hit", counted.experts_hit);
    put_count(stats, "experts_cpu", counted.experts_cpu);
    put_count(stats, "experts_copied", counted.experts_copied);
    put_count(stats, "expert_bytes_ahead", counted.bytes_ahead);
    put_count(stats, "windows_repeated", counted.overdue_runs);
    put_count(stats, "experts_swapped", counted.experts_swapped);
    put_count(stats, "experts_landed", counted.experts_landed);
    put_count(stats, "experts_skipped", counted.experts_skipped);
    put_count(stats, "ssd_reads", counted.disk.reads);
    put_read_ahead(stats, counted.disk);
    put_count(stats, "kv_pages_fetched", counted.kv_pages_fetched);
    put_count(stats, "windows", (uint64_t)r->windows);
    put_count(stats, "drafted", (uint64_t)r->drafted);
    put_count(stats, "accepted", (uint64_t)r->accepted);
    put_count(stats, "pictures", (uint64_t)r->pictures);
    put_real(stats, "tower_ms", r->tower_seconds * 1e3);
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
    if (engine_device_facts(t->instance->engine)->has_vram &&
        t->instance->model->shape.experts_used)
        fprintf(stderr, "; %.0f%% of experts in VRAM", 100 * hit_rate(counted));
    if (counted.disk.reads)
        fprintf(stderr, ", %" PRIu64 " read from the disk", counted.disk.reads);
    if (counted.experts_skipped)
        fprintf(stderr, ", %" PRIu64 " skipped", counted.experts_skipped);
    if (sequence_length(t->sequence) >= engine_plan(t->instance->engine)->context)
        fputs("; the context is full", stderr);
    if (t->writer.looped)
        fputs("; cut, as it kept repeating itself", stderr);
    fputs("]\n", stderr);
}

static bool generate(turn *t, error *err)
{
    sequence *s = t->sequence;
    engine *e = t->instance->engine;
    double limit = t->options->profile ? engine_measure(e).memory : 0;
    bool ok = reply_read_prompt(&t->writer, s,
                                (prompt_watch){.goes_on = show_progress, .context = t}, err);
    progress_end();
    if (ok && t->options->profile)
        profile_print(stderr, e, "the prompt", 1, limit);
    ok = ok && reply_decode(&t->writer, s, err);
    if (ok && t->options->profile)
        profile_print(stderr, e, "a step", sequence_stats(s)->windows, limit);
    return ok;
}

static void forget_reply(turn *t)
{
    token_list_free(&t->output);
    buffer_free(&t->text);
    reply_text_free(&t->parsed);
    reply_writer_free(&t->writer);
}

static bool begin_reply(turn *t, error *err)
{
    const options *o = t->options;
    const reply_style *style = &t->instance->style;
    bool raw = o->raw || o->tokens_file;
    bool thinking = !raw && chat_ends_in_thinking(style->tokenizer, t->prompt);
    reply_options parsing = {
        .raw = raw, .thinking = thinking, .sink = reply_text_add, .context = &t->parsed};
    t->writer = (reply_writer){.style = style,
                               .parser = reply_parser_new(&parsing, err),
                               .max_tokens = o->max_tokens == AUTO ? INT_MAX : o->max_tokens,
                               .thinking_budget = INT_MAX,
                               .ignores_eos = o->ignore_eos,
                               .on_token = show_token,
                               .context = t};
    reply_settings settings = reply_settings_of(style, reply_mode_of(style, raw, thinking), o);
    settings.hooks =
        (reply_hooks){.on_token = take_token,
                      .on_logits = t->logits.file ? dump_logits : NULL,
                      .every_token = true,
                      .on_draft_logits = t->draft_logits.file ? dump_draft_logits : NULL,
                      .context = t};
    settings.watch = (prompt_watch){.goes_on = show_progress, .context = t};
    sequence_begin_reply(t->sequence, &settings);
    return t->writer.parser;
}

bool turn_take(turn *t, const token_list *prompt, const gallery *pictures, error *err)
{
    engine *e = t->instance->engine;
    engine_counters before = engine_count(e);
    forget_reply(t);
    t->prompt = prompt;
    if (!sequence_set_prompt(t->sequence, gallery_prompt(pictures, prompt), err))
        return false;
    int reused = sequence_position(t->sequence);
    if (!begin_reply(t, err) || !generate(t, err))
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
    instance_log_notices(t->instance);
    print_summary(t, reused, counted);
    return buffer_ok(&t->text, err) && buffer_ok(&t->parsed.thinking, err) &&
           buffer_ok(&t->parsed.answer, err);
}

void turn_free(turn *t)
{
    forget_reply(t);
    sequence_free(t->sequence);
}

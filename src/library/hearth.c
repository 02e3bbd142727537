/* hearth.c - libhearth: an instance behind include/hearth.h. */
#pragma GCC visibility push(default)
#include <hearth.h>
#pragma GCC visibility pop

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "instance/transcript.h"

static const size_t MAX_TEXT_BYTES = 64 * MIB;

struct hearth_model {
    options options;
    instance instance;
};

struct hearth_sequence {
    hearth_model *model;
    sequence *sequence;
    transcript transcript;
    token_list prompt;
};

/* Hands a failure to the caller. */
static bool tell(bool ok, const error *cause, hearth_error *err)
{
    if (!ok && err)
        snprintf(err->text, sizeof err->text, "%s", cause->text);
    return ok;
}

const char *hearth_version(void)
{
    return HEARTH_VERSION;
}

/* The options get copies of the words. */
static bool apply_words(options *o, const char *const *words, error *err)
{
    int count = 0;
    while (words && words[count])
        count++;
    char **copies = ARENA_NEW(&o->memory, char *, (size_t)count + 1, err);
    if (!copies)
        return false;
    for (int i = 0; i < count; i++) {
        copies[i] = arena_text(&o->memory, words[i], strlen(words[i]), err);
        if (!copies[i])
            return false;
    }
    if (!options_apply(o, count, copies, NULL, err))
        return false;
    if (o->n_operands)
        return error_set(err, "unexpected argument \"%s\"", o->operands[0]);
    return options_finish(o, err);
}

/* ---- Models */

static bool load(hearth_model *m, const char *name, const char *const *words, error *err)
{
    options *o = &m->options;
    options_start(o, LIBRARY_MODEL);
    return apply_words(o, words, err) && instance_open(&m->instance, name, o, o->parallel, err) &&
           instance_load(&m->instance, err);
}

hearth_model *hearth_model_open(const char *name, const char *const *words, hearth_error *err)
{
    error cause = {"out of memory"};
    hearth_model *m = calloc(1, sizeof *m);
    if (tell(m && load(m, name, words, &cause), &cause, err))
        return m;
    hearth_model_close(m);
    return NULL;
}

void hearth_model_close(hearth_model *m)
{
    if (!m)
        return;
    instance_close(&m->instance);
    options_free(&m->options);
    free(m);
}

int hearth_model_context(const hearth_model *m)
{
    return m->instance.context;
}

/* ---- Sequences */

hearth_sequence *hearth_sequence_new(hearth_model *m, hearth_error *err)
{
    error cause = {"out of memory"};
    hearth_sequence *s = malloc(sizeof *s);
    if (s)
        *s = (hearth_sequence){.model = m,
                               .sequence = sequence_new(m->instance.engine, &cause),
                               .transcript = transcript_new(&m->instance)};
    if (tell(s && s->sequence && s->transcript.messages, &cause, err))
        return s;
    hearth_sequence_free(s);
    return NULL;
}

void hearth_sequence_free(hearth_sequence *s)
{
    if (!s)
        return;
    sequence_free(s->sequence);
    transcript_free(&s->transcript);
    token_list_free(&s->prompt);
    free(s);
}

static bool check_size(const char *text, error *err)
{
    return strlen(text) <= MAX_TEXT_BYTES ||
           error_set(err, "the text is longer than the limit of %zu bytes", MAX_TEXT_BYTES);
}

bool hearth_sequence_add(hearth_sequence *s, const char *role, const char *text, hearth_error *err)
{
    error cause;
    bool ok = is_one_of(role, "system|user|assistant")
                  ? check_size(text, &cause)
                  : error_set(&cause, "a role is system, user or assistant, not \"%s\"", role);
    if (ok)
        transcript_add(&s->transcript, role, slice_of(text));
    return tell(ok, &cause, err);
}

bool hearth_sequence_add_image(hearth_sequence *s, const void *file, size_t bytes,
                               hearth_error *err)
{
    error cause;
    bool ok =
        (s->model->instance.model->tower || error_set(&cause, "the model has no vision tower")) &&
        (bytes <= MAX_TEXT_BYTES ||
         error_set(&cause, "the picture is larger than the limit of %zu bytes", MAX_TEXT_BYTES)) &&
        transcript_attach(&s->transcript, (slice){.data = file, .length = bytes}, &cause);
    return tell(ok, &cause, err);
}

void hearth_sequence_clear(hearth_sequence *s)
{
    json_object *messages = s->transcript.messages;
    json_object_array_del_idx(messages, 0, json_object_array_length(messages));
    transcript_detach(&s->transcript);
    sequence_clear(s->sequence);
}

int hearth_sequence_length(const hearth_sequence *s)
{
    return sequence_length(s->sequence);
}

/* ---- Generating */

typedef struct {
    hearth_sink *sink;
    void *context;
    reply_writer writer;
    reply_text text;
    bool cancelled;
} reply;

/* The sink gets the end of the text so far, which is followed by a zero byte. */
static void take_text(void *context, reply_event event, slice text)
{
    reply *r = context;
    hearth_kind kind = event == REPLY_THINKING ? HEARTH_THINKING : HEARTH_ANSWER;
    const buffer *all = event == REPLY_THINKING ? &r->text.thinking : &r->text.answer;
    if (r->cancelled || r->writer.failed)
        return;
    reply_text_add(&r->text, event, text);
    if (buffer_ok(all, &r->writer.fault))
        r->cancelled =
            !r->sink(r->context, kind, all->data + all->length - text.length, text.length);
    else
        r->writer.failed = true;
}

static bool take_token(void *context, int32_t *token)
{
    reply *r = context;
    return reply_take(&r->writer, token) && !r->cancelled;
}

static bool write_reply(hearth_sequence *s, const options *o, bool raw, reply *r, error *err)
{
    const reply_style *style = &s->model->instance.style;
    bool thinking = !raw && chat_ends_in_thinking(style->tokenizer, &s->prompt);
    reply_options parsing = {.raw = raw, .thinking = thinking, .sink = take_text, .context = r};
    r->writer = (reply_writer){.style = style,
                               .parser = reply_parser_new(&parsing, err),
                               .max_tokens = o->max_tokens == AUTO ? INT_MAX : o->max_tokens,
                               .thinking_budget = INT_MAX};
    if (!r->writer.parser)
        return false;
    reply_settings settings = reply_settings_of(style, reply_mode_of(style, raw, thinking), o);
    settings.hooks = (reply_hooks){.on_token = take_token, .context = r};
    engine_prompt prompt =
        raw ? text_prompt(&s->prompt) : gallery_prompt(&s->transcript.pictures, &s->prompt);
    bool ok = sequence_set_prompt(s->sequence, prompt, err);
    sequence_begin_reply(s->sequence, &settings);
    ok = ok && reply_read_prompt(&r->writer, s->sequence, settings.watch, err) &&
         reply_decode(&r->writer, s->sequence, err);
    if (!ok)
        sequence_clear(s->sequence);
    return ok;
}

/* With no text, the prompt is the conversation. */
static bool make_prompt(hearth_sequence *s, const char *text, const options *o, error *err)
{
    if (text)
        return check_size(text, err) &&
               raw_prompt(&s->model->instance, slice_of(text), &s->prompt, err);
    if (!json_object_array_length(s->transcript.messages))
        return error_set(err, "the conversation has no message");
    return transcript_prompt(&s->transcript, o->no_think, &s->prompt, err);
}

static hearth_outcome answer(hearth_sequence *s, const char *text, const char *const *words,
                             hearth_sink *sink, void *context, hearth_error *err)
{
    error cause;
    reply r = {.sink = sink, .context = context};
    options o;
    options_start(&o, LIBRARY_REPLY);
    o.spec = s->model->options.spec;
    o.spec_min_p = s->model->options.spec_min_p;
    bool ok = apply_words(&o, words, &cause) && make_prompt(s, text, &o, &cause) &&
              write_reply(s, &o, text, &r, &cause);
    if (ok && !text)
        transcript_add_reply(&s->transcript, &r.text);
    reply_writer_free(&r.writer);
    reply_text_free(&r.text);
    options_free(&o);
    if (!tell(ok, &cause, err))
        return HEARTH_FAILED;
    return r.cancelled ? HEARTH_CANCELLED : r.writer.turn_ended ? HEARTH_FINISHED : HEARTH_LIMIT;
}

hearth_outcome hearth_generate(hearth_sequence *s, const char *const *words, hearth_sink *sink,
                               void *context, hearth_error *err)
{
    return answer(s, NULL, words, sink, context, err);
}

hearth_outcome hearth_complete(hearth_sequence *s, const char *text, const char *const *words,
                               hearth_sink *sink, void *context, hearth_error *err)
{
    return answer(s, text, words, sink, context, err);
}

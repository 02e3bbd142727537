/* hearth.c - libhearth: the commands' options and loader behind include/hearth.h. */
#pragma GCC visibility push(default)
#include <hearth.h>
#pragma GCC visibility pop

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "cli/option_table.h"
#include "cli/transcript.h"
#include "text/repetition.h"
#include "text/reply.h"

static const size_t MAX_TEXT_BYTES = 64 * MIB;

struct hearth_model {
    options options;
    loaded loaded;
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
    if (!apply_words(o, words, err))
        return false;
    o->operands[0] = arena_text(&o->memory, name, strlen(name), err);
    return o->operands[0] && loaded_open(&m->loaded, o, o->parallel, err) &&
           engine_load(m->loaded.engine, err);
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
    loaded_close(&m->loaded);
    options_free(&m->options);
    free(m);
}

int hearth_model_context(const hearth_model *m)
{
    return engine_plan(m->loaded.engine)->context;
}

/* ---- Sequences */

hearth_sequence *hearth_sequence_new(hearth_model *m, hearth_error *err)
{
    error cause = {"out of memory"};
    hearth_sequence *s = malloc(sizeof *s);
    if (s)
        *s = (hearth_sequence){.model = m,
                               .sequence = sequence_new(m->loaded.engine, &cause),
                               .transcript = transcript_new(&m->loaded)};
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

void hearth_sequence_clear(hearth_sequence *s)
{
    json_object *messages = s->transcript.messages;
    json_object_array_del_idx(messages, 0, json_object_array_length(messages));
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
    const tokenizer *tokenizer;
    reply_parser *parser;
    buffer texts[2]; /* by hearth_kind */
    int tokens_left;
    repetition_watch repetition;
    hearth_outcome outcome; /* HEARTH_LIMIT while the reply goes on */
    error *err;
} reply;

static void take_text(void *context, reply_event event, slice text)
{
    reply *r = context;
    hearth_kind kind = event == REPLY_THINKING ? HEARTH_THINKING : HEARTH_ANSWER;
    buffer *all = &r->texts[kind];
    if (r->outcome == HEARTH_CANCELLED || r->outcome == HEARTH_FAILED)
        return;
    buffer_append(all, text.data, text.length);
    if (!buffer_ok(all, r->err))
        r->outcome = HEARTH_FAILED;
    else if (!r->sink(r->context, kind, all->data + all->length - text.length, text.length))
        r->outcome = HEARTH_CANCELLED;
}

static bool take_token(void *context, int32_t *token)
{
    reply *r = context;
    if (tokenizer_is_stop(r->tokenizer, *token))
        r->outcome = HEARTH_FINISHED;
    else if (!tokenizer_is_control(r->tokenizer, *token) &&
             !reply_feed(r->parser, tokenizer_piece(r->tokenizer, *token), r->err))
        r->outcome = HEARTH_FAILED;
    return r->outcome == HEARTH_LIMIT && --r->tokens_left &&
           !repetition_step(&r->repetition, *token);
}

static bool write_reply(hearth_sequence *s, const options *o, reply *r)
{
    sequence *q = s->sequence;
    reply_settings settings = loaded_reply_settings(&s->model->loaded, o);
    settings.hooks = (reply_hooks){.on_token = take_token, .context = r};
    r->tokens_left = o->max_tokens == AUTO ? INT_MAX : o->max_tokens;
    bool ok = sequence_set_prompt(q, text_prompt(&s->prompt), r->err);
    sequence_begin_reply(q, &settings);
    for (int end = r->tokens_left ? (int)s->prompt.count : 0; ok && sequence_position(q) < end;)
        ok = sequence_read(q, end - sequence_position(q), r->err);
    while (ok && sequence_wants_step(q))
        ok = sequences_step(&q, 1, r->err);
    if (ok && sequence_fault(q))
        ok = error_set(r->err, "%s", sequence_fault(q)->text);
    if (!ok)
        sequence_clear(q);
    return ok && reply_finish(r->parser, r->outcome == HEARTH_FINISHED, r->err) && r->outcome;
}

/* With no text, the prompt is the conversation. */
static bool make_prompt(hearth_sequence *s, const char *text, const options *o, error *err)
{
    if (text)
        return check_size(text, err) &&
               raw_prompt(&s->model->loaded, slice_of(text), &s->prompt, err);
    if (!json_object_array_length(s->transcript.messages))
        return error_set(err, "the conversation has no message");
    return transcript_prompt(&s->transcript, o->no_think, &s->prompt, err);
}

static hearth_outcome answer(hearth_sequence *s, const char *text, const char *const *words,
                             hearth_sink *sink, void *context, hearth_error *err)
{
    error cause;
    const tokenizer *t = s->model->loaded.tokenizer;
    reply r = {
        .sink = sink, .context = context, .tokenizer = t, .outcome = HEARTH_LIMIT, .err = &cause};
    options o;
    options_start(&o, LIBRARY_REPLY);
    o.spec = s->model->options.spec;
    o.spec_min_p = s->model->options.spec_min_p;
    if (apply_words(&o, words, &cause) && make_prompt(s, text, &o, &cause)) {
        reply_options parsing = {.raw = text,
                                 .thinking = !text && chat_ends_in_thinking(t, &s->prompt),
                                 .sink = take_text,
                                 .context = &r};
        r.parser = reply_parser_new(&parsing, &cause);
    }
    bool ok = r.parser && write_reply(s, &o, &r);
    if (ok && !text)
        transcript_add_reply(&s->transcript, buffer_slice(&r.texts[HEARTH_THINKING]),
                             buffer_slice(&r.texts[HEARTH_ANSWER]));
    reply_parser_free(r.parser);
    buffer_free(&r.texts[HEARTH_ANSWER]);
    buffer_free(&r.texts[HEARTH_THINKING]);
    options_free(&o);
    return tell(ok, &cause, err) ? r.outcome : HEARTH_FAILED;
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

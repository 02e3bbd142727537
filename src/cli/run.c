/* run.c - `hearth run`: where the prompts come from, and who answers them. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/terminal.h"
#include "base/text_input.h"
#include "cli/cli.h"
#include "cli/remote.h"
#include "cli/turn.h"
#include "format/json_file.h"

static bool parse_ids(slice text, token_list *ids, error *err)
{
    for (const char *at = text.data, *end = at + text.length; at < end; at++) {
        if (isspace((unsigned char)*at))
            continue;
        char *after;
        int64_t id = strtoll(at, &after, 10);
        if (after == at || (after < end && !isspace((unsigned char)*after)) || id < 0 ||
            id > INT32_MAX)
            return error_set(err, "item %zu, \"%.*s\", is not a token id", ids->count + 1,
                             (int)MIN(strcspn(at, " \t\r\n"), 24), at);
        if (!token_list_add(ids, (int32_t)id, err))
            return false;
        at = after;
    }
    return ids->count || error_set(err, "it holds no token ids");
}

static bool read_ids(const char *path, token_list *ids, error *err)
{
    buffer text = {0};
    bool ok = text_read_file(path, MAX_INPUT, &text, err) &&
              (parse_ids(buffer_slice(&text), ids, err) || error_prefix(err, "%s", path));
    buffer_free(&text);
    return ok;
}

/* An argument is often "$(cat FILE)", which keeps the file's mark and every CR. */
static bool read_argument(const char *name, const char *given, buffer *text, error *err)
{
    buffer_text(text, given);
    if (!text_tidy(text, 1, err))
        return error_prefix(err, "%s", name);
    buffer_truncate(text, text->length - text_ends_with(buffer_slice(text).data, "\r"));
    return true;
}

/* What is piped in, an empty line, and the text of -p. */
static bool read_message(const char *given, buffer *message, error *err)
{
    buffer question = {0};
    bool ok = read_argument("-p", given, &question, err);
    if (ok && !stream_is_terminal(stdin))
        ok = text_read_stream(stdin, EOF, MAX_INPUT, 1, message, err) ||
             error_prefix(err, "standard input");
    drop_line_ends(message);
    buffer_text(message, message->length && question.length ? "\n\n" : "");
    buffer_text(message, buffer_slice(&question).data);
    buffer_free(&question);
    return ok && buffer_ok(message, err);
}

/* ---- With a model of its own */

typedef struct {
    turn turn;
    transcript script;
    token_list prompt;
} own_model;

/* Without a template, a message is a prompt by itself, and has a pad for each of its pictures. */
static bool make_prompt(own_model *own, error *err)
{
    const options *o = own->turn.options;
    const instance *inst = own->turn.instance;
    transcript *script = &own->script;
    if (!o->raw && !o->tokens_file)
        return transcript_prompt(script, o->no_think, &own->prompt, err);
    json_object *last = item_of(script->messages, items_in(script->messages) - 1);
    const tower *seeing = inst->model->tower;
    slice text;
    return transcript_open_message(script, last, &text, err) &&
           (o->tokens_file ? read_ids(o->tokens_file, &own->prompt, err)
                           : raw_prompt(inst, text, &own->prompt, err)) &&
           (gallery_check_pads(&script->pictures, seeing, &own->prompt, err) ||
            error_prefix(err, WRONG_USAGE_PREFIX)) &&
           gallery_widen(&script->pictures, seeing, &own->prompt, err) &&
           prompt_fits(inst, &own->prompt, err);
}

static answer_outcome answer_here(void *context, json_object *messages, reply_text *reply,
                                  error *err)
{
    own_model *own = context;
    turn *t = &own->turn;
    json_object_put(own->script.messages);
    own->script.messages = json_object_get(messages);
    if (!make_prompt(own, err))
        return own->prompt.count > (size_t)t->instance->context ? TOO_LONG : REFUSED;
    if (!turn_take(t, &own->prompt, &own->script.pictures, err))
        return BROKEN;
    *reply = t->parsed;
    t->parsed = (reply_text){0};
    instance_save_profile(t->instance); /* a chat often ends with its terminal */
    return ANSWERED;
}

static bool open_dumps(turn *t, error *err)
{
    const options *o = t->options;
    const model *m = t->instance->model;
    if (o->dump_draft_logits && !m->has_draft)
        return error_set(err, "--dump-draft-logits needs a draft layer; see --mtp");
    return (!o->dump_logits || npy_open(&t->logits, o->dump_logits, m->shape.vocabulary, err)) &&
           (!o->dump_draft_logits ||
            npy_open(&t->draft_logits, o->dump_draft_logits, m->shape.vocabulary, err));
}

/* All that can be wrong with the input is found before the weights are loaded. */
static bool load_and_answer(own_model *own, const char *system, slice message, error *err)
{
    turn *t = &own->turn;
    const options *o = t->options;
    if (system)
        transcript_add(&own->script, "system", slice_of(system));
    if (!attach_files(&own->script, &o->images, err))
        return false;
    transcript_add(&own->script, "user", message);
    if (!o->raw && !o->tokens_file && !transcript_read_template(&own->script, err))
        return false;
    if ((o->prompt || o->tokens_file) && !make_prompt(own, err))
        return false;
    if (!open_dumps(t, err) || !instance_start(t->instance, err) ||
        !(t->sequence = sequence_new(t->instance->engine, err)))
        return false;
    if (o->prompt || o->tokens_file)
        return turn_take(t, &own->prompt, &own->script.pictures, err);
    return chat_with((responder){.answer = answer_here, .context = own}, system, &o->images, err);
}

static bool run_here(const options *o, const char *system, slice message, error *err)
{
    instance inst = {0};
    own_model own = {.turn = {.instance = &inst, .options = o}, .script = transcript_new(&inst)};
    error later;
    bool ok = instance_open(&inst, o->operands[0], o, 1, err) &&
              load_and_answer(&own, system, message, err);
    ok = npy_close(&own.turn.logits, ok ? err : &later) && ok;
    ok = npy_close(&own.turn.draft_logits, ok ? err : &later) && ok;

    token_list_free(&own.prompt);
    transcript_free(&own.script);
    turn_free(&own.turn);
    instance_close(&inst);
    return ok;
}

/* ---- Or with a server's */

/* A script's answers must not depend on whether a server happens to run, nor on its settings. */
static bool run(const options *o, const char *system, slice message, error *err)
{
    bool must = !strcmp(o->server, "on");
    bool may = !strcmp(o->server, "auto") && !o->prompt && stream_is_terminal(stdin);
    remote server = {0};
    if ((must || may) && remote_find(&server, o, err))
        return o->prompt ? chat_once(remote_responder(&server), system, &o->images, message, err)
                         : chat_with(remote_responder(&server), system, &o->images, err);
    if (must)
        return error_prefix(err, "--server on");
    if (may && server.is_running)
        fprintf(stderr, "note     the model is loaded here, since %s\n", err->text);
    return run_here(o, system, message, err);
}

bool command_run(const options *o, error *err)
{
    buffer system = {0}, message = {0};
    bool ok = (!o->system || read_argument("--system", o->system, &system, err)) &&
              (!o->prompt || read_message(o->prompt, &message, err)) &&
              run(o, o->system ? buffer_slice(&system).data : NULL, buffer_slice(&message), err);
    buffer_free(&system);
    buffer_free(&message);
    return ok;
}

/* run.c - `hearth run`: where the prompts come from. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/terminal.h"
#include "base/text_input.h"
#include "cli/cli.h"
#include "cli/turn.h"
#include "instance/transcript.h"

static const size_t MAX_INPUT = 64 * MIB;

static bool parse_ids(slice text, token_list *ids, error *err)
{
    for (const char *at = text.data, *end = at + text.length; at < end; at++) {
        if (isspace((unsigned char)*at))
            continue;
        char *after;
        long id = strtol(at, &after, 10);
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

static void drop_line_ends(buffer *text)
{
    while (text->length && strchr("\r\n", text->data[text->length - 1]))
        buffer_truncate(text, text->length - 1);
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

static bool next_prompt(const turn *t, transcript *script, slice said, token_list *prompt,
                        error *err)
{
    if (t->options->raw)
        return raw_prompt(t->instance, said, prompt, err);
    transcript_add(script, "user", said);
    return transcript_prompt(script, t->options->no_think, prompt, err);
}

/* At a terminal, Ctrl-C ends the reply and not the chat. */
static bool take_turn(turn *t, const token_list *prompt, error *err)
{
    if (!stream_is_terminal(stdin))
        return turn_take(t, prompt, err);
    interrupt_catch(true);
    bool ok = turn_take(t, prompt, err);
    interrupt_catch(false);
    return ok;
}

static bool chat(turn *t, transcript *script, token_list *prompt, error *err)
{
    buffer line = {0};
    bool ok = true;
    fputs("Type a message; Ctrl-C ends a reply, and Ctrl-D the chat.\n", stderr);
    for (size_t number = 1; ok && !feof(stdin); number++) {
        fputs("> ", stderr);
        buffer_truncate(&line, 0);
        ok = text_read_stream(stdin, '\n', MAX_INPUT, number, &line, err) ||
             error_prefix(err, "standard input");
        drop_line_ends(&line);
        if (ok && slice_trim(buffer_slice(&line)).length) {
            ok = next_prompt(t, script, buffer_slice(&line), prompt, err) &&
                 take_turn(t, prompt, err);
            transcript_add_reply(script, &t->parsed);
        }
        if (ok) /* a chat often ends with its terminal */
            instance_save_profile(t->instance);
    }
    fputs("\n", stderr);
    buffer_free(&line);
    return ok;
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
static bool run(turn *t, slice system, slice message, transcript *script, token_list *prompt,
                error *err)
{
    const options *o = t->options;
    bool once = o->prompt || o->tokens_file;
    if (o->system)
        transcript_add(script, "system", system);
    if (!o->raw && !o->tokens_file && !transcript_read_template(script, err))
        return false;
    if (o->tokens_file &&
        !(read_ids(o->tokens_file, prompt, err) && prompt_fits(t->instance, prompt, err)))
        return false;
    if (o->prompt && !next_prompt(t, script, message, prompt, err))
        return false;
    if (!open_dumps(t, err) || !instance_start(t->instance, err))
        return false;
    t->sequence = sequence_new(t->instance->engine, err);
    return t->sequence && (once ? turn_take(t, prompt, err) : chat(t, script, prompt, err));
}

bool command_run(const options *o, error *err)
{
    instance inst = {0};
    turn t = {.instance = &inst, .options = o};
    transcript script = transcript_new(&inst);
    token_list prompt = {0};
    error later;
    buffer system = {0}, message = {0};
    bool ok = (!o->system || read_argument("--system", o->system, &system, err)) &&
              (!o->prompt || read_message(o->prompt, &message, err)) &&
              instance_open(&inst, o->operands[0], o, 1, err) &&
              run(&t, buffer_slice(&system), buffer_slice(&message), &script, &prompt, err);
    ok = npy_close(&t.logits, ok ? err : &later) && ok;
    ok = npy_close(&t.draft_logits, ok ? err : &later) && ok;

    buffer_free(&system);
    buffer_free(&message);
    token_list_free(&prompt);
    transcript_free(&script);
    turn_free(&t);
    instance_close(&inst);
    return ok;
}

/* chat.c - gives a template the variables that transformers gives it, each marked with its author.
 */
#include "text/chat.h"

#include <stdlib.h>
#include <string.h>

#include "base/libc.h"
#include "format/json_file.h"
#include "text/jinja/eval.h"

/* Put after a message that is to be continued, and found again in the prompt. */
#define CUT_HERE \
    "\x01"       \
    "cut here"   \
    "\x01"

struct chat_template {
    job parse; /* owns the tree and the texts */
    const node *statements;
    text bos, eos;
    call_form form;
    bool has_calls, shows_calls; /* the second: those of earlier turns */
    bool shows_pictures;
};

typedef struct {
    chat_template *result;
    slice source, bos, eos;
} parsing;

typedef struct {
    const chat_template *template;
    const conversation *talk;
    text prompt;
} rendering;

static void parse(job *j, void *context)
{
    const parsing *p = context;
    chat_template *c = p->result;
    if (p->source.length > CHAT_TEMPLATE_LIMIT)
        job_fail(j, "the template is larger than %d MiB", CHAT_TEMPLATE_LIMIT >> 20);
    c->statements = parse_template(j, p->source);
    c->bos = text_import(j, p->bos, ORIGIN_TEMPLATE);
    c->eos = text_import(j, p->eos, ORIGIN_TEMPLATE);
    bool has_tag = slice_find(p->source, slice_of("<tool_call>"));
    /* Granite's template asks for this token, and the model spells it <tool_call>. */
    bool wants_list = !has_tag && slice_find(p->source, slice_of("<|tool_call|>"));
    bool wants_xml = slice_find(p->source, slice_of("<parameter="));
    c->form = wants_xml ? CALLS_XML : wants_list ? CALLS_LIST : CALLS_JSON;
    c->shows_pictures = slice_find(p->source, slice_of("image"));
    c->has_calls = has_tag || wants_list;
    c->shows_calls = !wants_list || slice_find(p->source, slice_of("tool_calls"));
}

static chat_template *template_new(slice source, slice bos, slice eos, error *err)
{
    chat_template *c = calloc(1, sizeof *c);
    if (!c) {
        error_write(err, "out of memory");
        return NULL;
    }
    c->parse.subject = "the template";
    if (job_run(&c->parse, parse, &(parsing){c, source, bos, eos}, err))
        return c;
    chat_template_free(c);
    return NULL;
}

chat_template *chat_template_new(slice source, error *err)
{
    return template_new(source, slice_of(""), slice_of(""), err);
}

static slice piece_at_key(const gguf *g, const tokenizer *t, const char *key)
{
    int64_t id;
    return tokenizer_piece(t, gguf_integer(gguf_find(g, key), 0, &id) ? (int32_t)id : -1);
}

chat_template *chat_template_for(slice source, const gguf *g, const tokenizer *t, error *err)
{
    return template_new(source, piece_at_key(g, t, "tokenizer.ggml.bos_token_id"),
                        piece_at_key(g, t, "tokenizer.ggml.eos_token_id"), err);
}

chat_template *chat_template_of(const gguf *g, const tokenizer *t, error *err)
{
    slice source;
    if (!gguf_text(gguf_find(g, "tokenizer.chat_template"), &source)) {
        error_write(err, "%s has no chat template", g->path);
        return NULL;
    }
    chat_template *c = chat_template_for(source, g, t, err);
    if (!c)
        error_prepend(err, "the chat template of %s", g->path);
    return c;
}

void chat_template_free(chat_template *c)
{
    if (c)
        arena_free(&c->parse.memory);
    free(c);
}

call_form chat_template_call_form(const chat_template *c)
{
    return c->form;
}

bool chat_template_has_calls(const chat_template *c)
{
    return c->has_calls;
}

bool chat_template_shows_pictures(const chat_template *c)
{
    return c->shows_pictures;
}

static void set_member(job *j, dict *d, const char *name, value v)
{
    dict_set(j, d, string_value(text_literal(name)), v);
}

/* Some templates build markers from roles, so the usual roles count as the template's text. */
static value import_message(job *j, json_object *json)
{
    static const char *const roles[] = {"system", "developer", "user", "assistant", "tool"};
    const char *name = member_text(json, "role");
    value message =
        value_from_json(j, json, strcmp(name, "assistant") ? ORIGIN_USER : ORIGIN_MODEL);
    for (size_t i = 0; i < COUNT_OF(roles); i++)
        if (!strcmp(name, roles[i]))
            set_member(j, message.dict, "role", string_value(text_literal(roles[i])));
    return message;
}

static list import_messages(job *j, json_object *json)
{
    if (!json_object_is_type(json, json_type_array))
        job_fail(j, "messages must be an array");
    list messages = {0};
    for (size_t i = 0; i < json_object_array_length(json); i++)
        list_add(j, &messages, import_message(j, json_object_array_get_idx(json, i)));
    return messages;
}

static value member(job *j, value container, const char *name)
{
    return value_get(j, container, string_value(text_literal(name)));
}

/* For a template that would leave them out: a message's calls, as Granite writes them. */
static void add_calls_to_content(job *j, value message)
{
    value calls = member(j, message, "tool_calls"), content = member(j, message, "content");
    if (!is_list(calls) || !calls.list.count)
        return;
    list items = {0};
    for (size_t i = 0; i < calls.list.count; i++) {
        value function = member(j, calls.list.items[i], "function"), item = dict_value(j);
        set_member(j, item.dict, "arguments", member(j, function, "arguments"));
        set_member(j, item.dict, "name", member(j, function, "name"));
        list_add(j, &items, item);
    }
    writer w = {.job = j};
    if (is_true(content))
        write_value(&w, content);
    write_literal(&w, "<tool_call>");
    write_json(&w, list_value(items),
               &(json_style){.comma = text_literal(", "), .colon = text_literal(": ")});
    set_member(j, message.dict, "content", string_value(written(&w)));
}

static void mark_cut(job *j, list messages)
{
    if (!messages.count || messages.items[messages.count - 1].kind != VALUE_DICT)
        job_fail(j, "there is no message to continue");
    value last = messages.items[messages.count - 1], mark = string_value(text_literal(CUT_HERE));
    value content = member(j, last, "content");
    if (content.kind == VALUE_LIST) {
        value part = dict_value(j);
        set_member(j, part.dict, "type", string_value(text_literal("text")));
        set_member(j, part.dict, "text", mark);
        list_add(j, &content.list, part);
    } else {
        content = is_true(content) ? op_add(j, content, mark) : mark;
    }
    set_member(j, last.dict, "content", content);
}

static text cut_at_mark(job *j, text prompt)
{
    for (size_t at = 0; (at = text_find(j, prompt, text_literal(CUT_HERE), at)) != NOT_FOUND; at++)
        if (prompt.origins[at] == ORIGIN_TEMPLATE)
            return text_part(prompt, 0, at);
    job_fail(j, "the template leaves out the message that is to be continued");
}

static dict *import_variables(job *j, const chat_template *c, const conversation *talk)
{
    value kwargs = talk->kwargs ? value_from_json(j, talk->kwargs, ORIGIN_USER) : dict_value(j);
    if (kwargs.kind != VALUE_DICT)
        job_fail(j, "the template's kwargs must be an object");
    dict *variables = kwargs.dict;
    list messages = import_messages(j, talk->messages);
    for (size_t i = 0; !c->shows_calls && i < messages.count; i++)
        add_calls_to_content(j, messages.items[i]);
    if (talk->continue_final_message)
        mark_cut(j, messages);
    set_member(j, variables, "messages", list_value(messages));
    set_member(j, variables, "tools", value_from_json(j, talk->tools, ORIGIN_USER));
    set_member(j, variables, "add_generation_prompt",
               bool_value(talk->add_generation_prompt && !talk->continue_final_message));
    if (!dict_find_name(j, variables, "documents"))
        set_member(j, variables, "documents", NONE);
    if (c->bos.length)
        set_member(j, variables, "bos_token", string_value(c->bos));
    if (c->eos.length)
        set_member(j, variables, "eos_token", string_value(c->eos));
    return variables;
}

static void render(job *j, void *context)
{
    rendering *r = context;
    dict *variables = import_variables(j, r->template, r->talk);
    r->prompt = eval_template(j, r->template->statements, variables);
    if (r->talk->continue_final_message)
        r->prompt = cut_at_mark(j, r->prompt);
}

bool chat_render(const chat_template *c, const conversation *talk, buffer *out, error *err)
{
    job j = {.subject = "the template"};
    rendering r = {.template = c, .talk = talk};
    bool ok = job_run(&j, render, &r, err);
    if (ok)
        buffer_append(out, r.prompt.data, r.prompt.length);
    arena_free(&j.memory);
    return ok && buffer_ok(out, err);
}

bool chat_encode(const chat_template *c, const tokenizer *t, const conversation *talk,
                 token_list *out, error *err)
{
    job j = {.subject = "the template"};
    rendering r = {.template = c, .talk = talk};
    bool ok = job_run(&j, render, &r, err) &&
              tokenizer_encode_prompt(t, (slice){r.prompt.data, r.prompt.length}, r.prompt.origins,
                                      out, err);
    arena_free(&j.memory);
    return ok;
}

bool chat_ends_in_thinking(const tokenizer *t, const token_list *prompt)
{
    for (size_t i = prompt->count; i--;)
        if (tokenizer_is_marker(t, prompt->ids[i]))
            return slice_is(tokenizer_piece(t, prompt->ids[i]), "<think>");
    return false;
}

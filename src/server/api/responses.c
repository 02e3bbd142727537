/* responses.c - OpenAI's POST /v1/responses, without stored state.
 *
 * The model knows only functions. A custom tool is shown as one with the single parameter "input",
 * and a tool in a namespace gets the name NAMESPACE.NAME. */
#include <limits.h>
#include <string.h>

#include "server/api/openai.h"

/* ---- In */

typedef struct {
    request *request;
    json_object *namespace; /* its name, or NULL */
} tool_reader;

static const char *full_name(request *r, json_object *namespace, json_object *named, buffer *out)
{
    buffer_printf(out, "%s%s%s", text_of(namespace), *text_of(namespace) ? "." : "",
                  field_name(&r->in, named, "name"));
    return buffer_slice(out).data;
}

static json_object *custom_parameters(json_object *tool)
{
    buffer text = {0};
    const char *rules = member_text(member_of(tool, "format"), "definition");
    json_write(&text, "{'type':'object','properties':{'input':{'type':'string'");
    if (*rules)
        json_write(&text, ",'description':%s", rules);
    json_write(&text, "}},'required':['input']}");
    json_object *parameters = json_tokener_parse(buffer_slice(&text).data);
    buffer_free(&text);
    return parameters;
}

static void read_tool(void *context, json_object *tool)
{
    const tool_reader *within = context;
    request *r = within->request;
    bool is_custom = has_type(tool, "custom");
    if (has_type(tool, "namespace") && *field_name(&r->in, tool, "name"))
        each_object(&r->in, tool, "tools", read_tool, &(tool_reader){r, member_of(tool, "name")});
    if (!is_custom && !has_type(tool, "function"))
        return;
    buffer name = {0};
    json_object *source = json_object_new_object();
    put_shared(source, "type", member_of(tool, "type"));
    put_shared(source, "name", member_of(tool, "name"));
    put_shared(source, "namespace", within->namespace);
    json_object *parameters = is_custom ? custom_parameters(tool)
                                        : json_object_get(field_object(&r->in, tool, "parameters"));
    request_add_tool(r, (tool_offer){full_name(r, within->namespace, tool, &name), tool, parameters,
                                     source, member_is_true(tool, "defer_loading")});
    json_object_put(parameters);
    json_object_put(source);
    buffer_free(&name);
}

static void read_call(request *r, json_object *call)
{
    buffer name = {0};
    json_object *arguments = json_object_get(member_of(call, "arguments"));
    if (has_type(call, "custom_tool_call")) {
        json_object_put(arguments);
        arguments = json_object_new_object();
        put_slice(arguments, "input", field_text(&r->in, call, "input"));
    }
    openai_read_call(r, field_text(&r->in, call, "call_id").data,
                     full_name(r, member_of(call, "namespace"), call, &name), arguments);
    json_object_put(arguments);
    buffer_free(&name);
}

static void read_reasoning(request *r, json_object *reasoning)
{
    buffer text = {0};
    request_read_content(r, reasoning, "content", &text);
    if (!text.length)
        request_read_content(r, reasoning, "summary", &text);
    history_thinking(&r->history, buffer_slice(&text));
    buffer_free(&text);
}

static void read_item(void *context, json_object *given)
{
    request *r = context;
    if (!member_of(given, "type") || has_type(given, "message"))
        openai_read_message(r, given);
    else if (has_type(given, "reasoning"))
        read_reasoning(r, given);
    else if (has_type(given, "function_call") || has_type(given, "custom_tool_call"))
        read_call(r, given);
    else if (has_type(given, "function_call_output") || has_type(given, "custom_tool_call_output"))
        openai_read_result(r, given, "call_id", "output");
    else if (has_type(given, "item_reference"))
        refuse(&r->in, "type", "this server stores no items; send the item itself");
}

static void read_request(request *r)
{
    field_reader *in = &r->in;
    json_object *input = member_of(r->body, "input");
    if (member_of(r->body, "previous_response_id"))
        refuse(in, "previous_response_id", "this server stores no responses; send the whole input");
    if (!is_string(input) && !items_in(input))
        refuse(in, "input", "must be a string, or an array of one item or more");
    openai_read_tool_choice(r);
    each_object(in, r->body, "tools", read_tool, &(tool_reader){r, NULL});
    history_system(&r->history, field_text(in, r->body, "instructions"));
    if (is_string(input))
        history_user(&r->history, slice_of_string(input));
    else
        each_object(in, r->body, "input", read_item, r);
    request_read_effort(r, field_object(in, r->body, "reasoning"), "effort");
    json_object *format = field_object(in, field_object(in, r->body, "text"), "format");
    request_read_format(r, "text.format", format, format);
    r->max_tokens = field_count(in, r->body, "max_output_tokens", 1, INT_MAX, INT_MAX);
}

/* ---- Out */

typedef struct {
    const char *type, *id_prefix;
    const char *events; /* the start of the names of its delta and done events */
    const char *member; /* that holds its text */
} item_form;

static const item_form REASONING = {"reasoning", "rs", "reasoning_text", "text"},
                       MESSAGE = {"message", "msg", "output_text", "text"},
                       FUNCTION = {"function_call", "fc", "function_call_arguments", "arguments"},
                       CUSTOM = {"custom_tool_call", "ctc", "custom_tool_call_input", "input"};

static json_object *source_of(const answer *a, const item *call)
{
    return member_of(a->request->sources, buffer_slice(&call->name).data);
}

static const item_form *form_of(const answer *a, const item *it)
{
    if (it->kind != ITEM_CALL)
        return it->kind == ITEM_TEXT ? &MESSAGE : &REASONING;
    return has_type(source_of(a, it), "custom") ? &CUSTOM : &FUNCTION;
}

static const char *name_of(const answer *a, const item *call)
{
    json_object *source = source_of(a, call);
    return source ? member_text(source, "name") : buffer_slice(&call->name).data;
}

/* Bytes of the escape at `at`, with its partner if it starts a surrogate pair. */
static size_t escape_length(const char *at)
{
    if (at[1] != 'u')
        return 2;
    return at[2] && strchr("dD", at[2]) && at[3] && strchr("89abAB", at[3]) ? 12 : 6;
}

/* A custom call's input is the first string in its arguments. Decodes as much of it as has come,
 * from `*done` on, and moves that. The caller frees the result. */
static json_object *decode_input(const item *call, size_t *done)
{
    slice json = buffer_slice(&call->text);
    const char *colon = strchr(json.data, ':'), *quote = colon ? strchr(colon, '"') : NULL;
    if (!quote)
        return NULL;
    size_t start = MAX(*done, (size_t)(quote + 1 - json.data)), end = start;
    while (end < json.length && json.data[end] != '"') {
        size_t step = json.data[end] == '\\' ? escape_length(json.data + end) : 1;
        if (end + step > json.length)
            break;
        end += step;
    }
    *done = end;
    buffer quoted = {0};
    buffer_printf(&quoted, "\"%.*s\"", (int)(end - start), json.data + start);
    json_object *input = json_tokener_parse(buffer_slice(&quoted).data);
    buffer_free(&quoted);
    return input;
}

static void write_text(answer *a, const item *it)
{
    const item_form *form = form_of(a, it);
    json_object *input = form == &CUSTOM ? decode_input(it, &(size_t){0}) : NULL;
    json_write(&a->out, "%s:%S", form->member,
               form == &CUSTOM ? slice_of_string(input) : buffer_slice(&it->text));
    json_object_put(input);
}

static void write_part(answer *a, const item *it)
{
    json_write(&a->out, "{'type':%s,", form_of(a, it)->events);
    write_text(a, it);
    json_write(&a->out, it->kind == ITEM_TEXT ? ",'annotations':[]}" : "}");
}

static const char *status_of(const answer *a, const item *it)
{
    bool is_whole =
        it->kind == ITEM_CALL ? it->complete : it->index + 1 < a->n_items || !was_cut_off(a);
    return is_whole ? "completed" : "incomplete";
}

static void write_item(answer *a, const item *it, bool is_done)
{
    const item_form *form = form_of(a, it);
    json_write(&a->out, "{'id':'%r_%r','type':%s,'status':%s,", form->id_prefix, it->id, form->type,
               is_done ? status_of(a, it) : "in_progress");
    if (it->kind == ITEM_CALL) {
        json_object *namespace = member_of(source_of(a, it), "namespace");
        json_write(&a->out, "'call_id':'call_%r','name':%s,", it->id, name_of(a, it));
        if (namespace)
            json_write(&a->out, "'namespace':%j,", namespace);
        write_text(a, it);
    } else {
        json_write(&a->out, form == &MESSAGE ? "'role':'assistant'," : "'summary':[],");
        json_write(&a->out, "'content':[");
        if (is_done)
            write_part(a, it);
        json_write(&a->out, "]");
    }
    json_write(&a->out, "}");
}

static void write_echo(answer *a, const char *key, const char *otherwise)
{
    json_object *given = member_of(a->request->body, key);
    if (given)
        json_write(&a->out, ",%s:%j", key, given);
    else
        json_write(&a->out, ",%s:%r", key, otherwise);
}

/* Leaves the object open, after the start of its output. */
static void open_response(answer *a, const char *status)
{
    json_write(&a->out,
               "{'id':'resp_%r','object':'response','created_at':%u,'model':%s,'status':%s", a->id,
               a->created, a->request->model, status);
    write_echo(a, "tools", "[]");
    write_echo(a, "tool_choice", "\"auto\"");
    write_echo(a, "parallel_tool_calls", "true");
    json_write(&a->out, ",'output':[");
}

static const char *final_status(const answer *a)
{
    return was_cut_off(a) ? "incomplete" : "completed";
}

static void write_whole(answer *a)
{
    const reply_summary *s = &a->summary;
    open_response(a, final_status(a));
    EACH_ITEM(it, a)
        if (!it->failed) {
            json_write(&a->out, "%,");
            write_item(a, it, true);
        }
    json_write(&a->out, "],'error':null,'incomplete_details':");
    json_write(&a->out, was_cut_off(a) ? "{'reason':'max_output_tokens'}" : "null");
    json_write(&a->out,
               ",'usage':{'input_tokens':%d,"
               "'input_tokens_details':{'cached_tokens':%d,'cache_write_tokens':0},"
               "'output_tokens':%d,'output_tokens_details':{'reasoning_tokens':%d},"
               "'total_tokens':%d}}",
               prompt_tokens(a), s->cached_tokens, s->output_tokens, s->thinking_tokens,
               prompt_tokens(a) + s->output_tokens);
}

static void open_event(answer *a, const char *name, const char *suffix)
{
    json_write(&a->out, "event: response.%r%r\ndata: {'type':'response.%r%r','sequence_number':%d,",
               name, suffix, name, suffix, a->events++);
}

static void close_event(answer *a)
{
    buffer_text(&a->out, "}\n\n");
}

static void open_inner_event(answer *a, const item *it, const char *name, const char *suffix)
{
    open_event(a, name, suffix);
    json_write(&a->out, "'item_id':'%r_%r','output_index':%d,", form_of(a, it)->id_prefix, it->id,
               it->index);
    if (it->kind != ITEM_CALL)
        json_write(&a->out, "'content_index':0,");
    if (!strcmp(name, MESSAGE.events))
        json_write(&a->out, "'logprobs':[],");
}

static void send_progress(answer *a, const char *name)
{
    open_event(a, name, "");
    json_write(&a->out, "'response':");
    open_response(a, "in_progress");
    json_write(&a->out, "]}");
    close_event(a);
}

static void keep_alive(answer *a)
{
    send_progress(a, "in_progress");
}

static void begin(answer *a)
{
    send_progress(a, "created");
    keep_alive(a);
}

static void send_item(answer *a, const item *it, bool is_done)
{
    open_event(a, "output_item", is_done ? ".done" : ".added");
    json_write(&a->out, "'output_index':%d,'item':", it->index);
    write_item(a, it, is_done);
    close_event(a);
}

static void send_part(answer *a, const item *it, const char *suffix)
{
    if (it->kind != ITEM_TEXT)
        return;
    open_inner_event(a, it, "content_part", suffix);
    json_write(&a->out, "'part':");
    write_part(a, it);
    close_event(a);
}

static void open_item(answer *a, item *it)
{
    send_item(a, it, false);
    send_part(a, it, ".added");
}

static void extend(answer *a, item *it, slice more)
{
    const item_form *form = form_of(a, it);
    json_object *input = form == &CUSTOM ? decode_input(it, &it->streamed) : NULL;
    more = form == &CUSTOM ? slice_of_string(input) : more;
    if (more.length) {
        open_inner_event(a, it, form->events, ".delta");
        json_write(&a->out, "'delta':%S", more);
        close_event(a);
    }
    json_object_put(input);
}

/* Clients run a call when its item is done, so an unfinished call never is. */
static void close_item(answer *a, item *it)
{
    if (it->kind == ITEM_CALL && !it->complete)
        return;
    open_inner_event(a, it, form_of(a, it)->events, ".done");
    if (form_of(a, it) == &FUNCTION)
        json_write(&a->out, "'name':%s,", name_of(a, it));
    write_text(a, it);
    close_event(a);
    send_part(a, it, ".done");
    send_item(a, it, true);
}

static void end(answer *a)
{
    open_event(a, final_status(a), "");
    json_write(&a->out, "'response':");
    write_whole(a);
    close_event(a);
}

static void fail(answer *a, const refusal *why)
{
    open_event(a, "failed", "");
    json_write(&a->out, "'response':");
    open_response(a, "failed");
    json_write(&a->out, "],'error':{'code':'server_error','message':%s}}", why->why.text);
    close_event(a);
}

const dialect responses_dialect = {.read = read_request,
                                   .write_refusal = openai_write_refusal,
                                   .write_whole = write_whole,
                                   .begin = begin,
                                   .open = open_item,
                                   .extend = extend,
                                   .close = close_item,
                                   .keep_alive = keep_alive,
                                   .end = end,
                                   .fail = fail};

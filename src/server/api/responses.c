/* responses.c - the reply of OpenAI's POST /v1/responses. */
#include <stdio.h>
#include <string.h>

#include "server/api/openai.h"
#include "server/api/readers.h"

typedef struct {
    const char *type, *id_prefix;
    const char *events; /* the start of the names of its delta and done events, or NULL */
    const char *member; /* that holds its text */
} item_form;

static const item_form REASONING = {"reasoning", "rs", "reasoning_text", "text"},
                       MESSAGE = {"message", "msg", "output_text", "text"},
                       FUNCTION = {"function_call", "fc", "function_call_arguments", "arguments"},
                       CUSTOM = {"custom_tool_call", "ctc", "custom_tool_call_input", "input"},
                       SEARCH = {"tool_search_call", "tsc", NULL, "arguments"};

static const item_form *form_of(const item *it)
{
    static const item_form *const calls[] = {
        [TOOL_FUNCTION] = &FUNCTION, [TOOL_CUSTOM] = &CUSTOM, [TOOL_SEARCH] = &SEARCH};
    if (it->kind != ITEM_CALL)
        return it->kind == ITEM_TEXT ? &MESSAGE : &REASONING;
    return calls[kind_of_call(it)];
}

static slice namespace_of(const item *call)
{
    return call->tool ? (slice){call->tool->name, (size_t)call->tool->namespace_length}
                      : slice_of("");
}

static const char *name_of(const item *call)
{
    size_t before = namespace_of(call).length;
    return buffer_slice(&call->name).data + (before ? before + 1 : 0);
}

static void write_text(answer *a, const item *it)
{
    const item_form *form = form_of(it);
    json_object *input = form == &CUSTOM ? openai_custom_input(it, &(size_t){0}) : NULL;
    json_write(&a->out, "%s:%S", form->member,
               form == &CUSTOM ? slice_of_string(input) : buffer_slice(&it->text));
    json_object_put(input);
}

static void write_part(answer *a, const item *it)
{
    json_write(&a->out, "{'type':%s,", form_of(it)->events);
    write_text(a, it);
    json_write(&a->out, it->kind == ITEM_TEXT ? ",'annotations':[]}" : "}");
}

static const char *status_of(const answer *a, const item *it)
{
    return it->complete || it->index + 1 < a->n_items || !was_cut_off(a) ? "completed"
                                                                         : "incomplete";
}

static void write_item(answer *a, const item *it, bool is_done)
{
    const item_form *form = form_of(it);
    json_write(&a->out, "{'id':'%r_%r','type':%s,'status':%s,", form->id_prefix, it->id, form->type,
               is_done ? status_of(a, it) : "in_progress");
    if (form == &SEARCH) {
        json_write(&a->out, "'call_id':'call_%r','execution':'client','arguments':%r", it->id,
                   is_done ? buffer_slice(&it->text).data : "{}");
    } else if (it->kind == ITEM_CALL) {
        json_write(&a->out, "'call_id':'call_%r','name':%s,", it->id, name_of(it));
        if (namespace_of(it).length)
            json_write(&a->out, "'namespace':%S,", namespace_of(it));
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

/* Leaves the object open, where its output goes. */
static void open_response(answer *a, const char *status)
{
    json_write(&a->out,
               "{'id':'resp_%r','object':'response','created_at':%u,'model':%s,'status':%s", a->id,
               a->created, a->request->model, status);
    json_write(&a->out, "%r,'output':", buffer_slice(&a->request->echo).data);
}

static const char *final_status(const answer *a)
{
    return was_cut_off(a) ? "incomplete" : "completed";
}

static slice written_since(const answer *a, size_t start)
{
    return (slice){buffer_slice(&a->out).data + start, a->out.length - start};
}

/* Stores `rest` after `start`, unless the client has asked not to. */
static void store(answer *a, const char *id_prefix, const char *id, slice start, slice rest)
{
    char key[ID_BYTES + 8];
    buffer text = {0};
    if (!a->request->record.length || a->out.failed)
        return;
    snprintf(key, sizeof key, "%s_%s", id_prefix, id);
    buffer_append(&text, start.data, start.length);
    buffer_append(&text, rest.data, rest.length);
    buffer_text(&text, start.length ? "}" : "");
    if (!text.failed)
        response_store_put(a->request->served->responses, key, buffer_slice(&text));
    buffer_free(&text);
}

static bool is_unfinished_call(const item *it)
{
    return it->kind == ITEM_CALL && !it->complete;
}

/* Clients run the calls in the output whatever their status, so an unfinished one is left out. */
static void write_and_store_output(answer *a)
{
    size_t output = a->out.length;
    json_write(&a->out, "[");
    EACH_ITEM(it, a) {
        if (is_unfinished_call(it))
            continue;
        json_write(&a->out, "%,");
        size_t start = a->out.length;
        write_item(a, it, true);
        store(a, form_of(it)->id_prefix, it->id, slice_of(""), written_since(a, start));
    }
    json_write(&a->out, "]");
    store(a, "resp", a->id, buffer_slice(&a->request->record), written_since(a, output));
}

static void write_whole(answer *a)
{
    const reply_summary *s = &a->summary;
    open_response(a, final_status(a));
    write_and_store_output(a);
    json_write(&a->out, ",'error':null,'incomplete_details':");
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
    json_write(&a->out, "'item_id':'%r_%r','output_index':%d,", form_of(it)->id_prefix, it->id,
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
    json_write(&a->out, "[]}");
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
    const item_form *form = form_of(it);
    json_object *input = form == &CUSTOM ? openai_custom_input(it, &it->streamed) : NULL;
    more = form == &CUSTOM ? slice_of_string(input) : more;
    if (more.length && form->events) {
        open_inner_event(a, it, form->events, ".delta");
        json_write(&a->out, "'delta':%S", more);
        close_event(a);
    }
    json_object_put(input);
}

static void close_item(answer *a, item *it)
{
    const item_form *form = form_of(it);
    if (form->events) {
        open_inner_event(a, it, form->events, ".done");
        if (form == &FUNCTION)
            json_write(&a->out, "'name':%s,", name_of(it));
        write_text(a, it);
        close_event(a);
    }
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
    json_write(&a->out, "[],'error':{'code':'server_error','message':%s}}", why->why.text);
    close_event(a);
}

const dialect responses_dialect = {.read = responses_read,
                                   .write_refusal = openai_write_refusal,
                                   .write_whole = write_whole,
                                   .begin = begin,
                                   .open = open_item,
                                   .extend = extend,
                                   .close = close_item,
                                   .keep_alive = keep_alive,
                                   .end = end,
                                   .cut = end,
                                   .fail = fail};

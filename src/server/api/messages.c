/* messages.c - Anthropic's POST /v1/messages. */
#include <limits.h>
#include <string.h>

#include "server/answer.h"

enum { MAX_SHOWN_MIB = 16 };

/* ---- In */

/* Tools that Anthropic's servers define or run have no schema. */
static void read_tool(void *context, json_object *tool)
{
    request *r = context;
    json_object *schema = field_object(&r->in, tool, "input_schema");
    if (schema || !member_of(tool, "type") || has_type(tool, "custom"))
        request_add_tool(r, (tool_offer){.name = field_name(&r->in, tool, "name"),
                                         .definition = tool,
                                         .parameters = schema,
                                         .deferred = member_is_true(tool, "defer_loading")});
}

static void read_tool_choice(request *r)
{
    json_object *choice = field_object(&r->in, r->body, "tool_choice");
    r->one_call = field_flag(&r->in, choice, "disable_parallel_tool_use", false);
    if (has_type(choice, "tool"))
        r->tool_name = field_name(&r->in, choice, "name");
    if (r->tool_name || has_type(choice, "any"))
        r->choice = CALL_ALWAYS;
    else if (has_type(choice, "none"))
        r->choice = CALL_NEVER;
    else if (choice && !has_type(choice, "auto"))
        refuse(&r->in, "tool_choice", "its type must be auto, any, tool or none");
}

/* Text on its way into a user turn or a tool's result. */
typedef struct {
    request *request;
    buffer text;
    bool has_results;
} gathering;

static void append_definition(gathering *g, const char *name)
{
    json_object *tool = member_of(g->request->sources, name);
    buffer line = {0};
    json_write(
        &line,
        "{'type': 'function', 'function': {'name': %s, 'description': %s, 'parameters': %j}}", name,
        member_text(tool, "description"), member_of(tool, "input_schema"));
    append_line(&g->text, buffer_slice(&line));
    if ((g->request->shown_bytes += line.length) > MAX_SHOWN_MIB * MIB)
        refuse(&g->request->in, "tool_name", "the tools named take over %d MiB", MAX_SHOWN_MIB);
    buffer_free(&line);
}

static void read_user_block(void *context, json_object *block);

static void gather(gathering *g, json_object *from)
{
    if (items_in(member_of(from, "content")))
        each_object(&g->request->in, from, "content", read_user_block, g);
    else
        request_read_content(g->request, from, "content", &g->text);
}

static void read_user_block(void *context, json_object *block)
{
    gathering *g = context;
    request *r = g->request;
    if (has_type(block, "tool_result")) {
        gathering result = {.request = r};
        gather(&result, block);
        history_result(&r->history, field_text(&r->in, block, "tool_use_id").data,
                       buffer_slice(&result.text));
        buffer_free(&result.text);
        g->has_results = true;
    } else if (has_type(block, "tool_reference")) {
        append_definition(g, field_name(&r->in, block, "tool_name"));
    } else {
        request_read_part(r, block, &g->text);
    }
}

static void read_assistant_block(void *context, json_object *block)
{
    request *r = context;
    field_reader *in = &r->in;
    if (has_type(block, "text"))
        history_assistant(&r->history, field_text(in, block, "text"));
    else if (has_type(block, "thinking"))
        history_thinking(&r->history, field_text(in, block, "thinking"));
    else if (has_type(block, "tool_use"))
        history_call(&r->history, field_text(in, block, "id").data, field_name(in, block, "name"),
                     json_object_is_type(member_of(block, "input"), json_type_object)
                         ? json_object_get(member_of(block, "input"))
                         : NULL);
}

static void read_message(void *context, json_object *message)
{
    request *r = context;
    const char *role = field_name(&r->in, message, "role");
    json_object *content = member_of(message, "content");
    if (!content)
        refuse(&r->in, "content", "is required");
    if (!strcmp(role, "assistant")) {
        history_assistant(&r->history, slice_of_string(content));
        if (!is_string(content))
            each_object(&r->in, message, "content", read_assistant_block, r);
        return;
    }
    gathering g = {.request = r};
    gather(&g, message);
    if (!strcmp(role, "system"))
        history_system(&r->history, buffer_slice(&g.text));
    else if (strcmp(role, "user") != 0)
        refuse(&r->in, "role", "must be user, assistant or system");
    else if (g.text.length || !g.has_results)
        history_user(&r->history, buffer_slice(&g.text));
    buffer_free(&g.text);
}

static void read_thinking(request *r)
{
    json_object *thinking = field_object(&r->in, r->body, "thinking");
    bool is_on = has_type(thinking, "enabled") || has_type(thinking, "adaptive");
    if (thinking && !is_on && !has_type(thinking, "disabled"))
        refuse(&r->in, "thinking", "its type must be enabled, adaptive or disabled");
    request_set_thinking(r, is_on);
}

static void read_request(request *r)
{
    field_reader *in = &r->in;
    read_tool_choice(r);
    each_object(in, r->body, "tools", read_tool, r);
    buffer system = {0};
    request_read_content(r, r->body, "system", &system);
    history_system(&r->history, buffer_slice(&system));
    buffer_free(&system);
    if (!items_in(field_array(in, r->body, "messages")))
        refuse(in, "messages", "there are none");
    each_object(in, r->body, "messages", read_message, r);
    r->continues = r->history.in_turn && !r->history.calls;

    read_thinking(r);
    json_object *config = field_object(in, r->body, "output_config");
    json_object *format = field_object(in, config, "format");
    request_read_effort(r, config, "effort");
    request_read_format(r, "output_config.format", format, format);
    request_read_stops(r, "stop_sequences");
    r->max_tokens = field_count(in, r->body, "max_tokens", 1, INT_MAX, INT_MAX);
}

/* ---- Out */

static void write_refusal(buffer *out, const refusal *why)
{
    error message = why->why;
    if (why->prompt_tokens)
        error_write(&message, "prompt is too long: %d tokens > %d maximum", why->prompt_tokens,
                    why->context);
    json_write(out, "{'type':'error','error':{'type':%s,'message':%s}}", refusal_type(why),
               message.text);
}

/* Clients want a signature to send back. It is never checked. */
static void write_block(answer *a, const item *it)
{
    slice text = buffer_slice(&it->text);
    if (it->kind == ITEM_THINKING)
        json_write(&a->out, "{'type':'thinking','thinking':%S,'signature':%s}", text,
                   a->request->stream ? "" : it->id);
    else if (it->kind == ITEM_TEXT)
        json_write(&a->out, "{'type':'text','text':%S}", text);
    else
        json_write(&a->out, "{'type':'tool_use','id':'toolu_%r','name':%S,'input':%r}", it->id,
                   buffer_slice(&it->name), it->complete ? text.data : "{}");
}

static void write_stop(answer *a)
{
    static const char *const reasons[] = {[END_TURN] = "end_turn",
                                          [END_CALLS] = "tool_use",
                                          [END_STOP_STRING] = "stop_sequence",
                                          [END_LENGTH] = "max_tokens",
                                          [END_CONTEXT] = "model_context_window_exceeded"};
    json_write(&a->out, "'stop_reason':%s,'stop_sequence':", reasons[a->summary.ending]);
    if (a->summary.ending == END_STOP_STRING)
        json_write(&a->out, "%S", a->request->stops[a->summary.stop]);
    else
        json_write(&a->out, "null");
}

static void write_usage(answer *a)
{
    const reply_summary *s = &a->summary;
    json_write(&a->out,
               ",'usage':{'input_tokens':%d,'cache_read_input_tokens':%d,"
               "'cache_creation_input_tokens':0,'output_tokens':%d}",
               prompt_tokens(a) - s->cached_tokens, s->cached_tokens, s->output_tokens);
}

static void open_message(answer *a)
{
    json_write(&a->out, "{'id':'msg_%r','type':'message','role':'assistant','model':%s,'content':[",
               a->id, a->request->model);
}

static void write_whole(answer *a)
{
    open_message(a);
    EACH_ITEM(it, a)
        if (it->kind != ITEM_CALL || it->complete) {
            json_write(&a->out, "%,");
            write_block(a, it);
        }
    json_write(&a->out, "],");
    write_stop(a);
    write_usage(a);
    json_write(&a->out, "}");
}

static void open_event(answer *a, const char *type)
{
    json_write(&a->out, "event: %r\ndata: {'type':%s", type, type);
}

static void begin(answer *a)
{
    open_event(a, "message_start");
    json_write(&a->out, ",'message':");
    open_message(a);
    json_write(&a->out, "],'stop_reason':null,'stop_sequence':null");
    write_usage(a);
    json_write(&a->out, "}}\n\n");
}

static void open_item(answer *a, item *it)
{
    open_event(a, "content_block_start");
    json_write(&a->out, ",'index':%d,'content_block':", it->index);
    write_block(a, it);
    json_write(&a->out, "}\n\n");
}

static void send_delta(answer *a, const item *it, const char *type, const char *member, slice text)
{
    open_event(a, "content_block_delta");
    json_write(&a->out, ",'index':%d,'delta':{'type':%s,%s:%S}}\n\n", it->index, type, member,
               text);
}

static void extend(answer *a, item *it, slice more)
{
    static const struct {
        const char *type, *member;
    } deltas[] = {[ITEM_THINKING] = {"thinking_delta", "thinking"},
                  [ITEM_TEXT] = {"text_delta", "text"},
                  [ITEM_CALL] = {"input_json_delta", "partial_json"}};
    send_delta(a, it, deltas[it->kind].type, deltas[it->kind].member, more);
}

static void close_item(answer *a, item *it)
{
    if (it->kind == ITEM_THINKING)
        send_delta(a, it, "signature_delta", "signature", slice_of(it->id));
    open_event(a, "content_block_stop");
    json_write(&a->out, ",'index':%d}\n\n", it->index);
}

/* Claude Code gives up on a stream of pings, but not on one of empty deltas. */
static void keep_alive(answer *a)
{
    item *it = a->n_items ? &a->items[a->n_items - 1]
                          : answer_open(a, a->request->thinking ? ITEM_THINKING : ITEM_TEXT);
    if (it)
        extend(a, it, slice_of(""));
}

static void end(answer *a)
{
    open_event(a, "message_delta");
    json_write(&a->out, ",'delta':{");
    write_stop(a);
    json_write(&a->out, "}");
    write_usage(a);
    json_write(&a->out, "}\n\n");
    open_event(a, "message_stop");
    json_write(&a->out, "}\n\n");
}

static void fail(answer *a, const refusal *why)
{
    buffer_text(&a->out, "event: error\ndata: ");
    write_refusal(&a->out, why);
    buffer_text(&a->out, "\n\n");
}

const dialect messages_dialect = {.read = read_request,
                                  .write_refusal = write_refusal,
                                  .write_whole = write_whole,
                                  .begin = begin,
                                  .open = open_item,
                                  .extend = extend,
                                  .close = close_item,
                                  .keep_alive = keep_alive,
                                  .end = end,
                                  .fail = fail};

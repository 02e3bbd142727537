/* messages.c - the reply of Anthropic's POST /v1/messages. */
#include <string.h>

#include "server/answer.h"
#include "server/api/readers.h"

/* Told that `thread` is unsupported, Anthropic's SDK sends the whole conversation instead. */
static void write_refusal(buffer *out, const refusal *why)
{
    error message = why->why;
    if (why->prompt_tokens)
        error_write(&message, "prompt is too long: %d tokens > %d maximum", why->prompt_tokens,
                    why->context);
    json_write(out, "{'type':'error','error':{'type':%s,'message':%s", refusal_type(why),
               message.text);
    if (!strcmp(why->param, "thread"))
        json_write(out, ",'details':{'error_code':'thread_unsupported_request'}");
    json_write(out, "}}");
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
    EACH_ITEM(it, a) {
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

static void send_stop(answer *a)
{
    open_event(a, "message_delta");
    json_write(&a->out, ",'delta':{");
    write_stop(a);
    json_write(&a->out, "}");
    write_usage(a);
    json_write(&a->out, "}\n\n");
}

static void cut(answer *a)
{
    send_stop(a);
    answer_fail_cut(a);
}

static void end(answer *a)
{
    send_stop(a);
    open_event(a, "message_stop");
    json_write(&a->out, "}\n\n");
}

static void fail(answer *a, const refusal *why)
{
    buffer_text(&a->out, "event: error\ndata: ");
    write_refusal(&a->out, why);
    buffer_text(&a->out, "\n\n");
}

const dialect messages_dialect = {.read = messages_read,
                                  .write_refusal = write_refusal,
                                  .write_whole = write_whole,
                                  .begin = begin,
                                  .open = open_item,
                                  .extend = extend,
                                  .close = close_item,
                                  .keep_alive = keep_alive,
                                  .end = end,
                                  .cut = cut,
                                  .fail = fail};

static void count_tokens(request *r, buffer *out)
{
    messages_read(r);
    request_finish(r);
    json_write(out, "{'input_tokens':%d}", (int)r->prompt.count);
}

const dialect count_dialect = {.query = count_tokens, .write_refusal = write_refusal};

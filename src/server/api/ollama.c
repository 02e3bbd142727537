/* ollama.c - the replies of Ollama's POST /api/chat and /api/generate: one JSON object, or a stream
 * with one to a line. A call is sent once it is whole. */
#include "server/api/ollama.h"

#include "base/calendar.h"
#include "base/system.h"
#include "server/api/readers.h"

void ollama_write_refusal(buffer *out, const refusal *why)
{
    error message = why->why;
    if (why->prompt_tokens)
        error_write(&message,
                    "the input length exceeds the context length: %d tokens, of at most %d",
                    why->prompt_tokens, why->context);
    json_write(out, "{'error':%s}", message.text);
}

void ollama_write_time(buffer *out, const char *key, time_t when)
{
    char date[32];
    calendar_format_utc(date, sizeof date, "%Y-%m-%dT%H:%M:%SZ", when);
    json_write(out, "%,%s:%s", key, date);
}

/* ---- One object: open, the thinking and calls, close */

static bool is_chat(const answer *a)
{
    return a->dialect->read == ollama_read_chat;
}

static void open_object(answer *a, slice text)
{
    json_write(&a->out, "{'model':%s", a->request->model);
    ollama_write_time(&a->out, "created_at", time(NULL));
    json_write(&a->out,
               is_chat(a) ? ",'message':{'role':'assistant','content':%S" : ",'response':%S", text);
}

/* The model may have put line ends between the tokens of its arguments. */
static void write_call(answer *a, const item *call)
{
    json_write(&a->out, "%,{'id':'call_%r','function':{'index':%d,'name':%S,'arguments':", call->id,
               call->call_index, buffer_slice(&call->name));
    for (const char *c = buffer_slice(&call->text).data; *c; c++)
        buffer_append(&a->out, *c == '\n' || *c == '\r' ? " " : c, 1);
    json_write(&a->out, "}}");
}

static uint64_t nanoseconds(double seconds)
{
    return (uint64_t)(seconds * 1e9);
}

static void write_ending(answer *a)
{
    const reply_summary *s = &a->summary;
    request_kind kind = a->request->kind;
    if (kind != WANTS_REPLY) {
        json_write(&a->out, ",'done_reason':%s", kind == WANTS_SLEEP ? "unload" : "load");
        return;
    }
    json_write(&a->out,
               ",'done_reason':%s,'total_duration':%u,'prompt_eval_count':%d,"
               "'prompt_eval_duration':%u,'eval_count':%d,'eval_duration':%u",
               was_cut_off(a) ? "length" : "stop", nanoseconds(clock_seconds() - a->began),
               prompt_tokens(a), nanoseconds(s->prompt_seconds), s->output_tokens,
               nanoseconds(s->decode_seconds));
}

static void close_object(answer *a, bool is_last)
{
    json_write(&a->out, "%r,'done':%b", is_chat(a) ? "}" : "", is_last);
    if (is_last)
        write_ending(a);
    json_write(&a->out, "}\n");
}

/* ---- A whole reply */

static void write_whole(answer *a)
{
    buffer text = {0};
    bool has_thought = false;
    EACH_ITEM(it, a) {
        has_thought |= it->kind == ITEM_THINKING;
        if (it->kind == ITEM_TEXT)
            buffer_append(&text, it->text.data, it->text.length);
    }
    open_object(a, buffer_slice(&text));
    a->out.failed |= text.failed;
    buffer_free(&text);
    if (has_thought) {
        json_write(&a->out, ",'thinking':");
        answer_write_joined(a, ITEM_THINKING);
    }
    json_write(&a->out, a->n_calls ? ",'tool_calls':[" : "");
    EACH_ITEM(it, a)
        if (it->kind == ITEM_CALL)
            write_call(a, it);
    json_write(&a->out, a->n_calls ? "]" : "");
    close_object(a, true);
}

/* ---- A stream */

static void extend(answer *a, item *it, slice more)
{
    if (it->kind == ITEM_CALL)
        return;
    open_object(a, it->kind == ITEM_TEXT ? more : slice_of(""));
    if (it->kind == ITEM_THINKING)
        json_write(&a->out, ",'thinking':%S", more);
    close_object(a, false);
}

static void close_item(answer *a, item *it)
{
    if (!it->complete)
        return;
    open_object(a, slice_of(""));
    json_write(&a->out, ",'tool_calls':[");
    write_call(a, it);
    json_write(&a->out, "]");
    close_object(a, false);
}

static void keep_alive(answer *a)
{
    open_object(a, slice_of(""));
    close_object(a, false);
}

static void end(answer *a)
{
    open_object(a, slice_of(""));
    close_object(a, true);
}

static void fail(answer *a, const refusal *why)
{
    ollama_write_refusal(&a->out, why);
    json_write(&a->out, "\n");
}

#define OLLAMA_DIALECT(reader)                                                               \
    {                                                                                        \
        .kind_of = ollama_kind_of, .read = (reader), .write_refusal = ollama_write_refusal,  \
        .write_whole = write_whole, .stream_type = "application/x-ndjson", .extend = extend, \
        .close = close_item, .keep_alive = keep_alive, .end = end, .cut = end, .fail = fail  \
    }

const dialect ollama_chat_dialect = OLLAMA_DIALECT(ollama_read_chat);
const dialect ollama_generate_dialect = OLLAMA_DIALECT(ollama_read_generate);

/* chat.c - OpenAI's POST /v1/chat/completions. */
#include <limits.h>
#include <string.h>

#include "server/api/openai.h"

static const completion_kind CHAT = {"chatcmpl", "chat.completion", "chat.completion.chunk"};

/* ---- In */

static void read_tool(void *context, json_object *tool)
{
    request *r = context;
    if (member_of(tool, "type") && !has_type(tool, "function"))
        return;
    json_object *function = field_object(&r->in, tool, "function");
    request_add_tool(r, (tool_offer){.name = field_name(&r->in, function, "name"),
                                     .definition = function,
                                     .parameters = field_object(&r->in, function, "parameters"),
                                     .deferred = member_is_true(tool, "defer_loading")});
}

static void read_call(void *context, json_object *call)
{
    request *r = context;
    json_object *function = field_object(&r->in, call, "function");
    openai_read_call(r, field_text(&r->in, call, "id").data, field_name(&r->in, function, "name"),
                     member_of(function, "arguments"));
}

static void read_message(void *context, json_object *message)
{
    request *r = context;
    const char *role = member_text(message, "role");
    if (!strcmp(role, "tool")) {
        openai_read_result(r, message, "tool_call_id", "content");
    } else if (!strcmp(role, "assistant")) {
        slice thinking = field_text(&r->in, message, "reasoning_content");
        history_thinking(&r->history, thinking.length
                                          ? thinking
                                          : slice_of_string(member_of(message, "reasoning")));
        openai_read_message(r, message);
        each_object(&r->in, message, "tool_calls", read_call, r);
        history_end_turn(&r->history);
    } else {
        openai_read_message(r, message);
    }
}

static void read_request(request *r)
{
    field_reader *in = &r->in;
    openai_read_tool_choice(r);
    each_object(in, r->body, "tools", read_tool, r);
    each_object(in, r->body, "messages", read_message, r);
    request_read_effort(r, member_of(r->body, "reasoning"), "effort");
    request_read_effort(r, r->body, "reasoning_effort");
    request_read_stops(r, "stop");
    json_object *format = field_object(in, r->body, "response_format");
    request_read_format(r, "response_format", format, member_of(format, "json_schema"));
    r->max_tokens = field_count(in, r->body, "max_completion_tokens", 1, INT_MAX,
                                field_count(in, r->body, "max_tokens", 1, INT_MAX, INT_MAX));
    int top = field_count(in, r->body, "top_logprobs", 0, MAX_TOP_LOGPROBS, 0);
    r->top_logprobs = field_flag(in, r->body, "logprobs", false) ? top : -1;
}

/* ---- Out */

static void open_logprob(answer *a, candidate c)
{
    slice piece = tokenizer_piece(a->request->served->tokenizer, c.token);
    json_write(&a->out, "%,{'token':%S,'logprob':%f,'bytes':[", piece, finite_logprob(c));
    for (size_t i = 0; i < piece.length; i++)
        json_write(&a->out, "%,%d", (unsigned char)piece.data[i]);
    json_write(&a->out, "]");
}

static void write_logprobs(answer *a, const scored_token *tokens, size_t count)
{
    json_write(&a->out, ",'logprobs':{'content':[");
    for (size_t i = 0; i < count; i++) {
        open_logprob(a, tokens[i].chosen);
        json_write(&a->out, ",'top_logprobs':[");
        for (int rank = 0; rank < a->request->top_logprobs; rank++) {
            open_logprob(a, tokens[i].best[rank]);
            json_write(&a->out, "}");
        }
        json_write(&a->out, "]}");
    }
    json_write(&a->out, "]}");
}

static void write_calls(answer *a)
{
    int count = 0;
    EACH_ITEM(it, a)
        if (it->kind == ITEM_CALL && !it->failed)
            json_write(&a->out,
                       "%r{'id':'call_%r','type':'function','function':{'name':%S,'arguments':%S}}",
                       count++ ? "," : ",\"tool_calls\":[", it->id, buffer_slice(&it->name),
                       buffer_slice(&it->text));
    buffer_text(&a->out, count ? "]" : "");
}

static void write_whole(answer *a)
{
    completion_open(a, &CHAT);
    json_write(&a->out, "'message':{'role':'assistant','content':");
    bool is_bare = true;
    EACH_ITEM(it, a)
        is_bare &= it->kind == ITEM_THINKING;
    if (is_bare)
        json_write(&a->out, "''");
    else
        answer_write_joined(a, ITEM_TEXT);
    json_write(&a->out, ",'reasoning_content':");
    answer_write_joined(a, ITEM_THINKING);
    write_calls(a);
    json_write(&a->out, "}");
    size_t count;
    const scored_token *scores = scores_of(a, &count);
    if (a->request->top_logprobs >= 0)
        write_logprobs(a, scores, count);
    completion_close(a, true);
}

static void send_delta(answer *a, const char *members, ...)
{
    completion_open(a, &CHAT);
    json_write(&a->out, "'delta':{");
    va_list args;
    va_start(args, members);
    json_write_list(&a->out, members, args);
    va_end(args);
    json_write(&a->out, "}");
    completion_close(a, false);
}

static void begin(answer *a)
{
    send_delta(a, "'role':'assistant','content':''");
}

static void open_item(answer *a, item *it)
{
    if (it->kind == ITEM_CALL)
        send_delta(a,
                   "'tool_calls':[{'index':%d,'id':'call_%r','type':'function',"
                   "'function':{'name':%S,'arguments':''}}]",
                   it->call_index, it->id, buffer_slice(&it->name));
}

static void extend(answer *a, item *it, slice more)
{
    if (it->kind == ITEM_CALL)
        send_delta(a, "'tool_calls':[{'index':%d,'function':{'arguments':%S}}]", it->call_index,
                   more);
    else
        send_delta(a, it->kind == ITEM_TEXT ? "'content':%S" : "'reasoning_content':%S", more);
}

static void score(answer *a, const scored_token *token)
{
    completion_open(a, &CHAT);
    json_write(&a->out, "'delta':{}");
    write_logprobs(a, token, 1);
    completion_close(a, false);
}

static void keep_alive(answer *a)
{
    send_delta(a, "");
}

static void end(answer *a)
{
    completion_open(a, &CHAT);
    json_write(&a->out, "'delta':{}");
    completion_close(a, true);
    completion_end_stream(a, &CHAT);
}

const dialect chat_dialect = {.read = read_request,
                              .write_refusal = openai_write_refusal,
                              .write_whole = write_whole,
                              .begin = begin,
                              .open = open_item,
                              .extend = extend,
                              .score = score,
                              .keep_alive = keep_alive,
                              .end = end,
                              .fail = completion_fail};

/* chat.c - OpenAI's POST /v1/chat/completions. */
#include <string.h>

#include "server/api/openai.h"
#include "server/api/readers.h"
#include "server/thinking.h"

static const completion_kind CHAT = {"chatcmpl", "chat.completion", "chat.completion.chunk"};

/* ---- In */

static const unsupported_field UNSUPPORTED[] = {
    {"audio", "this model writes only text"},
    {"moderation", "this server has no moderation model"},
    {"echo", "use /v1/completions"},
    {0}};

static void read_function(void *context, json_object *function)
{
    request *r = context;
    toolset_add(&r->tools, &r->in,
                (tool_offer){.name = field_name(&r->in, function, "name"),
                             .definition = function,
                             .parameters = field_object(&r->in, function, "parameters")});
}

void chat_read_tool(void *context, json_object *tool)
{
    request *r = context;
    if (has_type(tool, "custom")) {
        json_object *custom = field_object(&r->in, tool, "custom");
        json_object *rules = member_of(member_of(custom, "format"), "grammar");
        openai_add_custom_tool(
            r, (tool_offer){.name = field_name(&r->in, custom, "name"), .definition = custom},
            member_text(rules, "definition"));
    } else if (!member_of(tool, "type") || has_type(tool, "function")) {
        read_function(r, field_object(&r->in, tool, "function"));
    } else if (!type_starts_with(tool, "web_search")) {
        openai_refuse_tool(r, tool);
    }
}

/* `functions` and `function_call` came before `tools`, and allow one call a turn. */
static void read_old_functions(request *r)
{
    json_object *choice = member_of(r->body, "function_call");
    r->old_functions = items_in(field_array(&r->in, r->body, "functions"));
    if (r->old_functions && r->tools.count)
        refuse(&r->in, "functions", "cannot go with tools");
    each_object(&r->in, r->body, "functions", read_function, r);
    r->one_call |= r->old_functions;
    if (choice && !is_string(choice))
        request_force_tool(r, NULL, field_name(&r->in, choice, "name"));
    else if (!strcmp(text_of(choice), "none"))
        r->choice = CALL_NEVER;
    else if (choice && strcmp(text_of(choice), "auto") != 0)
        refuse(&r->in, "function_call", "must be auto, none or a named function");
}

static void read_function_call(request *r, const char *id, json_object *function)
{
    openai_read_call(r, id, field_name(&r->in, function, "name"), member_of(function, "arguments"));
}

static void read_call(void *context, json_object *call)
{
    request *r = context;
    const char *id = field_text(&r->in, call, "id").data;
    json_object *custom = field_object(&r->in, call, "custom");
    if (custom)
        openai_read_custom_call(r, id, field_name(&r->in, custom, "name"), custom);
    else
        read_function_call(r, id, field_object(&r->in, call, "function"));
}

static void read_assistant_message(request *r, json_object *message)
{
    slice thinking = field_text(&r->in, message, "reasoning_content");
    history_thinking(&r->history,
                     thinking.length ? thinking : slice_of_string(member_of(message, "reasoning")));
    refuse_unsupported(&r->in, message, UNSUPPORTED);
    openai_read_message(r, message);
    each_object(&r->in, message, "tool_calls", read_call, r);
    if (first_member(field_object(&r->in, message, "function_call")))
        read_function_call(r, "", member_of(message, "function_call"));
    r->continues = !r->history.calls;
    history_end_turn(&r->history);
}

/* Leaves in `continues` whether this message could be continued. */
static void read_message(void *context, json_object *message)
{
    request *r = context;
    const char *role = member_text(message, "role");
    r->continues = false;
    if (!strcmp(role, "tool") || !strcmp(role, "function"))
        openai_read_result(r, message, "tool_call_id", "content");
    else if (!strcmp(role, "assistant"))
        read_assistant_message(r, message);
    else
        openai_read_message(r, message);
}

static void read_messages(request *r)
{
    json_object *messages = member_of(r->body, "messages");
    json_object *last = items_in(messages) ? item_of(messages, items_in(messages) - 1) : NULL;
    each_object(&r->in, r->body, "messages", read_message, r);
    bool is_asked = field_flag(&r->in, r->body, "continue_final_message", false) ||
                    member_is_true(last, "prefix") || member_is_true(last, "partial");
    if (is_asked && !r->continues)
        refuse(&r->in, "continue_final_message",
               "the last message must be an assistant's, without calls");
    r->continues = is_asked;
    r->no_opening = !field_flag(&r->in, r->body, "add_generation_prompt", true);
}

static void read_request(request *r)
{
    field_reader *in = &r->in;
    refuse_unsupported(in, r->body, UNSUPPORTED);
    if (has_string(field_array(in, r->body, "modalities"), "audio"))
        refuse(in, "modalities", "this model writes only text");
    if (member_of(r->body, "web_search_options"))
        refuse(in, "web_search_options", "this server cannot search; offer a function instead");
    each_object(in, r->body, "tools", chat_read_tool, r);
    openai_read_tool_choice(r);
    read_old_functions(r);
    read_messages(r);
    read_thinking(r);
    request_read_stops(r, "stop");
    json_object *format = field_object(in, r->body, "response_format");
    request_read_format(r, "response_format", format, member_of(format, "json_schema"));
    request_read_cap(r, "max_tokens");
    request_read_cap(r, "max_completion_tokens");
    int top = field_count(in, r->body, "top_logprobs", 0, MAX_TOP_LOGPROBS, 0);
    r->top_logprobs = field_flag(in, r->body, "logprobs", top > 0) ? top : -1;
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

static const char *type_of(const item *call)
{
    return kind_of_call(call) == TOOL_CUSTOM ? "custom" : "function";
}

/* The object with a call's arguments, or with those that have come since `*done`. */
static void write_function(answer *a, const item *call, size_t *done, bool with_name)
{
    json_write(&a->out, "{");
    if (with_name)
        json_write(&a->out, "'name':%S,", buffer_slice(&call->name));
    if (kind_of_call(call) == TOOL_CUSTOM) {
        json_object *input = openai_custom_input(call, done);
        json_write(&a->out, "'input':%S}", slice_of_string(input));
        json_object_put(input);
    } else {
        slice all = buffer_slice(&call->text);
        json_write(&a->out, "'arguments':%S}", (slice){all.data + *done, all.length - *done});
        *done = all.length;
    }
}

/* A call, or in a stream what is new of it. Only its start has its id and name. */
static void write_call(answer *a, const item *call, size_t *done, bool is_start)
{
    if (a->request->old_functions) {
        write_function(a, call, done, is_start);
        return;
    }
    json_write(&a->out, "%,{");
    if (a->request->stream)
        json_write(&a->out, "'index':%d,", call->call_index);
    if (is_start)
        json_write(&a->out, "'id':'call_%r','type':%s,", call->id, type_of(call));
    json_write(&a->out, "%s:", type_of(call));
    write_function(a, call, done, is_start);
    json_write(&a->out, "}");
}

static void open_calls(answer *a)
{
    json_write(&a->out, a->request->old_functions ? "%,'function_call':" : "%,'tool_calls':[");
}

static void close_calls(answer *a)
{
    json_write(&a->out, a->request->old_functions ? "" : "]");
}

static void write_calls(answer *a)
{
    if (!a->n_calls)
        return;
    open_calls(a);
    EACH_ITEM(it, a)
        if (it->kind == ITEM_CALL && !(a->request->old_functions && it->call_index))
            write_call(a, it, &(size_t){0}, true);
    close_calls(a);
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

static void send_call(answer *a, item *call, bool is_start)
{
    completion_open(a, &CHAT);
    json_write(&a->out, "'delta':{");
    open_calls(a);
    write_call(a, call, &call->streamed, is_start);
    close_calls(a);
    json_write(&a->out, "}");
    completion_close(a, false);
}

static void open_item(answer *a, item *it)
{
    if (it->kind == ITEM_CALL)
        send_call(a, it, true);
}

static void extend(answer *a, item *it, slice more)
{
    if (it->kind == ITEM_CALL)
        send_call(a, it, false);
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

static void send_finish(answer *a)
{
    completion_open(a, &CHAT);
    json_write(&a->out, "'delta':{}");
    completion_close(a, true);
}

static void cut(answer *a)
{
    send_finish(a);
    answer_fail_cut(a);
}

static void end(answer *a)
{
    send_finish(a);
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
                              .cut = cut,
                              .fail = completion_fail};

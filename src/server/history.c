#include "server/history.h"

#include <string.h>

#include "base/libc.h"
#include "server/fields.h"
#include "text/json_text.h"

void append_line(buffer *lines, slice text)
{
    if (lines->length && text.length && (uint8_t)lines->data[lines->length - 1] != PICTURE_MARK &&
        (uint8_t)*text.data != PICTURE_MARK)
        buffer_text(lines, "\n");
    buffer_append(lines, text.data, text.length);
}

static slice from_on(slice text, const char *at)
{
    return (slice){at, text.length - (size_t)(at - text.data)};
}

static slice without_leading_space(slice text)
{
    while (text.length && json_is_space(*text.data))
        text = from_on(text, text.data + 1);
    return text;
}

static void push(json_object **array, json_object *item)
{
    if (!*array)
        *array = json_object_new_array();
    json_object_array_add(*array, item);
}

static json_object *new_message(const char *role, slice content)
{
    json_object *message = json_object_new_object();
    put_slice(message, "role", slice_of(role));
    put_slice(message, "content", content);
    return message;
}

void history_end_turn(history *h)
{
    if (!h->in_turn)
        return;
    json_object *message = new_message("assistant", buffer_slice(&h->text));
    if (h->thinking.length)
        put_slice(message, "reasoning_content", buffer_slice(&h->thinking));
    put_shared(message, "tool_calls", h->calls);
    push(&h->messages, message);
    buffer_truncate(&h->text, 0);
    buffer_truncate(&h->thinking, 0);
    h->in_turn = false;
}

/* Results that answer no call come last, in their own order. */
static void end_results(history *h)
{
    json_object *waiting = json_object_new_object(); /* from an id to its first result's index */
    for (size_t i = items_in(h->results); i--;)
        json_object_object_add(waiting, member_text(item_of(h->results, i), "tool_call_id"),
                               json_object_new_uint64(i));
    for (size_t i = 0; i < items_in(h->calls); i++) {
        uint64_t index;
        if (count_from(member_of(waiting, member_text(item_of(h->calls, i), "id")), SIZE_MAX,
                       &index) &&
            item_of(h->results, index)) {
            push(&h->messages, json_object_get(item_of(h->results, index)));
            json_object_array_put_idx(h->results, index, NULL);
        }
    }
    for (size_t i = 0; i < items_in(h->results); i++)
        if (item_of(h->results, i))
            push(&h->messages, json_object_get(item_of(h->results, i)));
    json_object_put(waiting);
    json_object_put(h->results);
    json_object_put(h->calls);
    h->results = h->calls = NULL;
}

static void end_all(history *h)
{
    h->past_system = true;
    history_end_turn(h);
    end_results(h);
}

void history_user(history *h, slice text)
{
    static const char open[] = "<tool_response>"; /* templates take such a turn for a result */
    end_all(h);
    h->has_user |= !slice_starts_with(without_leading_space(text), open);
    push(&h->messages, new_message("user", text));
}

/* Claude Code puts a line in its system text that differs from one request to the next. */
static void append_stable_lines(buffer *out, slice text)
{
    while (text.length) {
        const char *end = memchr(text.data, '\n', text.length);
        end = end ? end + 1 : text.data + text.length;
        if (!slice_starts_with(text, "x-anthropic-billing-header:"))
            buffer_append(out, text.data, (size_t)(end - text.data));
        text = from_on(text, end);
    }
}

void history_system(history *h, slice text)
{
    buffer stable = {0};
    append_stable_lines(&stable, text);
    if (h->past_system)
        history_user(h, buffer_slice(&stable));
    else
        append_line(&h->system, buffer_slice(&stable));
    h->system.failed |= stable.failed;
    buffer_free(&stable);
}

void history_instruct(history *h, slice text)
{
    append_line(&h->system, text);
}

static void begin_turn(history *h)
{
    if (!h->in_turn)
        end_all(h);
    h->in_turn = true;
}

void history_thinking(history *h, slice text)
{
    begin_turn(h);
    append_line(&h->thinking, text);
}

void history_assistant(history *h, slice text)
{
    static const char open[] = "<think>", close[] = "</think>";
    begin_turn(h);
    slice rest = without_leading_space(text);
    const char *end = slice_starts_with(rest, open) ? slice_find(rest, slice_of(close)) : NULL;
    if (end) {
        const char *start = rest.data + strlen(open);
        if (!h->thinking.length)
            history_thinking(h, (slice){start, (size_t)(end - start)});
        text = without_leading_space(from_on(rest, end + strlen(close)));
    }
    append_line(&h->text, text);
}

void history_call(history *h, const char *id, const char *name, json_object *arguments)
{
    begin_turn(h);
    json_object *call = json_object_new_object(), *function = json_object_new_object();
    put_slice(call, "id", slice_of(id));
    put_slice(call, "type", slice_of("function"));
    json_object_object_add(call, "function", function);
    put_slice(function, "name", slice_of(name));
    json_object_object_add(function, "arguments", arguments ? arguments : json_object_new_object());
    push(&h->calls, call);
}

void history_result(history *h, const char *call_id, slice text)
{
    h->past_system = true;
    history_end_turn(h);
    json_object *message = new_message("tool", text);
    put_slice(message, "tool_call_id", slice_of(call_id));
    push(&h->results, message);
}

json_object *history_finish(history *h)
{
    end_all(h);
    json_object *turns = h->messages;
    h->messages = NULL;
    if (h->system.length)
        push(&h->messages, new_message(turns ? "system" : "user", buffer_slice(&h->system)));
    if (turns && !h->has_user)
        push(&h->messages, new_message("user", slice_of("")));
    for (size_t i = 0; i < items_in(turns); i++)
        push(&h->messages, json_object_get(item_of(turns, i)));
    json_object_put(turns);
    return h->system.failed || h->thinking.failed || h->text.failed ? NULL : h->messages;
}

void history_free(history *h)
{
    json_object_put(h->messages);
    json_object_put(h->calls);
    json_object_put(h->results);
    buffer_free(&h->system);
    buffer_free(&h->thinking);
    buffer_free(&h->text);
    *h = (history){0};
}

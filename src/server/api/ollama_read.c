/* ollama_read.c - the requests of Ollama's POST /api/chat and /api/generate. */
#include <limits.h>
#include <string.h>

#include "server/api/openai.h"
#include "server/api/readers.h"
#include "server/content.h"
#include "server/raw_prompt.h"
#include "server/thinking.h"

static const unsupported_field UNSUPPORTED[] = {
    {"template", "give the server --template, or send a raw prompt"},
    {"context", "send the conversation to /api/chat"},
    {"logprobs", "use /v1/chat/completions"},
    {"top_logprobs", "use /v1/chat/completions"},
    {0}};

static const unsupported_field UNSUPPORTED_OPTIONS[] = {{"mirostat", "use top_p or min_p"}, {0}};

/* A number, or a duration such as "0s". */
static bool is_no_time(json_object *duration)
{
    const char *text = duration ? json_object_get_string(duration) : "";
    size_t zeros = strspn(text, "0.");
    return zeros && !text[zeros + strspn(text + zeros, "hms")];
}

/* A request with nothing to answer loads the model, or unloads it. */
request_kind ollama_kind_of(const request *r)
{
    static const char *const inputs[] = {"messages", "prompt", "suffix", "images"};
    for (size_t i = 0; i < COUNT_OF(inputs); i++) {
        json_object *input = member_of(r->body, inputs[i]);
        bool has_length = is_string(input) || json_object_is_type(input, json_type_array);
        if (items_in(input) || slice_of_string(input).length || (input && !has_length))
            return WANTS_REPLY;
    }
    return is_no_time(member_of(r->body, "keep_alive")) ? WANTS_SLEEP : WANTS_WAKE;
}

/* The sampling options have the names that other APIs have in the body. Those for loading, such as
 * num_ctx, are for the plan to decide. */
static void read_options(request *r)
{
    static const char *const alike[] = {
        "temperature",       "top_k",          "top_p", "min_p", "presence_penalty",
        "frequency_penalty", "repeat_penalty", "stop"};
    json_object *given = field_object(&r->in, r->body, "options"), *seed = member_of(given, "seed");
    refuse_unsupported(&r->in, given, UNSUPPORTED_OPTIONS);
    for (size_t i = 0; i < COUNT_OF(alike); i++)
        put_shared(r->body, alike[i], member_of(given, alike[i]));
    if (json_object_get_int64(seed) != -1)
        put_shared(r->body, "seed", seed);
    request_read_stops(r, "stop");
    int cap = field_count(&r->in, given, "num_predict", -2, INT_MAX, 0);
    if (cap)
        r->max_tokens = cap < 0 ? INT_MAX : cap;
}

static void read_format(request *r)
{
    json_object *format = member_of(r->body, "format");
    if (json_object_is_type(format, json_type_object))
        put_shared(r->body, "json_schema", format);
    else if (!strcmp(text_of(format), "json"))
        r->json_object = true;
    else if (format && (!is_string(format) || *text_of(format)))
        refuse(&r->in, "format", "must be \"json\" or a JSON schema");
}

static void read_common_fields(request *r)
{
    refuse_unsupported(&r->in, r->body, UNSUPPORTED);
    r->stream = field_flag(&r->in, r->body, "stream", true);
    read_options(r);
    read_format(r);
    read_thinking(r);
}

/* The pictures of `from`, and then its text. */
static void read_turn(request *r, json_object *from, const char *key, buffer *out)
{
    json_object *pictures = field_array(&r->in, from, "images");
    request_check_size(r, r->shown_bytes += items_in(pictures) * strlen(NO_IMAGE));
    for (size_t i = 0; i < items_in(pictures) && !is_refused(r); i++)
        read_picture(&r->in, slice_of_string(item_of(pictures, i)), out);
    read_content(&r->in, from, key, out);
}

/* ---- Chat */

static void read_call(void *context, json_object *call)
{
    request *r = context;
    json_object *function = field_object(&r->in, call, "function");
    openai_read_call(r, field_text(&r->in, call, "id").data, field_name(&r->in, function, "name"),
                     member_of(function, "arguments"));
}

static void read_assistant_message(request *r, json_object *message, slice text)
{
    history_thinking(&r->history, field_text(&r->in, message, "thinking"));
    history_assistant(&r->history, text);
    each_object(&r->in, message, "tool_calls", read_call, r);
    r->continues = !r->history.calls;
    history_end_turn(&r->history);
}

/* A last message that is the assistant's is continued. */
static void read_message(void *context, json_object *message)
{
    request *r = context;
    const char *role = field_name(&r->in, message, "role");
    buffer text = {0};
    read_turn(r, message, "content", &text);
    r->continues = false;
    if (text_is_nocase(role, "system"))
        history_system(&r->history, buffer_slice(&text));
    else if (text_is_nocase(role, "user"))
        history_user(&r->history, buffer_slice(&text));
    else if (text_is_nocase(role, "assistant"))
        read_assistant_message(r, message, buffer_slice(&text));
    else if (text_is_nocase(role, "tool"))
        history_result(&r->history, field_text(&r->in, message, "tool_call_id").data,
                       buffer_slice(&text));
    else
        refuse(&r->in, "role", "\"%.40s\" is unknown", role);
    buffer_free(&text);
}

void ollama_read_chat(request *r)
{
    read_common_fields(r);
    each_object(&r->in, r->body, "tools", chat_read_tool, r);
    each_object(&r->in, r->body, "messages", read_message, r);
}

/* ---- Generate */

void ollama_read_generate(request *r)
{
    field_reader *in = &r->in;
    slice suffix = field_text(in, r->body, "suffix");
    buffer text = {0};
    read_common_fields(r);
    if (suffix.length) {
        raw_prompt_of_gap(r, "suffix", field_text(in, r->body, "prompt"), suffix);
    } else if (field_flag(in, r->body, "raw", false)) {
        in->pictures = NULL; /* only a template places them */
        read_turn(r, r->body, "prompt", &text);
        raw_prompt_of_text(r, buffer_slice(&text));
    } else {
        read_turn(r, r->body, "prompt", &text);
        history_system(&r->history, field_text(in, r->body, "system"));
        history_user(&r->history, buffer_slice(&text));
    }
    buffer_free(&text);
}

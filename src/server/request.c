#include "server/request.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/system.h"

enum { MOST_BYTES_A_TOKEN = 32 }; /* on average over a full context; prose and code have about 4 */

static const float BANNED = -1e30f;

/* Qwen's advice for its models that can think. */
static const sampling WHILE_THINKING = {.temperature = 1, .top_p = 0.95f, .top_k = 20};
static const sampling NOT_THINKING = {
    .temperature = 0.7f, .top_p = 0.8f, .top_k = 20, .presence_penalty = 1.5f};

void request_start(request *r, const served_model *m, slice body)
{
    error err;
    r->served = m;
    r->body_bytes = body.length;
    r->body = parse_object(&r->in, body, &err);
    if (!r->body)
        refuse(&r->in, "body", "%s", err.text);
    r->kwargs = json_object_new_object();
    r->sources = json_object_new_object();
    r->model = field_text(&r->in, r->body, "model").data;
    r->model = *r->model ? r->model : m->name;
    r->stream = field_flag(&r->in, r->body, "stream", false);
    r->max_tokens = INT_MAX;
    r->thinking_budget =
        field_count(&r->in, member_of(r->body, "thinking"), "budget_tokens", 0, INT_MAX, INT_MAX);
    r->top_logprobs = -1;
    field_count(&r->in, r->body, "n", 1, 1, 1);
}

void request_free(request *r)
{
    history_free(&r->history);
    json_object *owned[] = {r->body, r->kwargs, r->listed, r->callable, r->sources};
    for (size_t i = 0; i < COUNT_OF(owned); i++)
        json_object_put(owned[i]);
    token_list_free(&r->prompt);
    free(r->biases);
}

static void refuse_as_too_long(request *r, size_t tokens)
{
    if (is_refused(r))
        return;
    refuse(&r->in, r->raw ? "prompt" : "messages", "too long");
    r->in.refusal.prompt_tokens = (int)tokens;
    r->in.refusal.context = r->served->context;
}

void request_check_length(request *r)
{
    if (r->prompt.count > (size_t)r->served->context)
        refuse_as_too_long(r, r->prompt.count);
}

static bool is_huge(const request *r, size_t bytes)
{
    return bytes > MAX(MIB, (size_t)r->served->context * MOST_BYTES_A_TOKEN);
}

/* ---- For dialects */

void request_check_size(request *r, size_t bytes)
{
    if (is_huge(r, bytes))
        refuse_as_too_long(r, DIV_UP(bytes, MOST_BYTES_A_TOKEN));
}

static void list_tool(json_object **list, tool_offer tool, json_object *strict)
{
    json_object *entry = json_object_new_object(), *function = json_object_new_object();
    put_slice(entry, "type", slice_of("function"));
    json_object_object_add(entry, "function", function);
    put_slice(function, "name", slice_of(tool.name));
    put_shared(function, "description", member_of(tool.definition, "description"));
    put_shared(function, "parameters", tool.parameters);
    put_shared(function, "strict", strict);
    if (!*list)
        *list = json_object_new_array();
    json_object_array_add(*list, entry);
}

void request_add_tool(request *r, tool_offer tool)
{
    field_text(&r->in, tool.definition, "description");
    if (!tool.deferred)
        list_tool(&r->listed, tool, NULL);
    list_tool(&r->callable, tool, member_of(tool.definition, "strict"));
    put_shared(r->sources, tool.name, tool.source ? tool.source : tool.definition);
}

void request_set_thinking(request *r, bool on)
{
    json_object_object_add(r->kwargs, "enable_thinking", json_object_new_boolean(on));
}

void request_read_effort(request *r, json_object *from, const char *key)
{
    static const struct {
        const char *asked, *given; /* NULL turns thinking off */
    } efforts[] = {{"none", NULL},    {"minimal", NULL},  {"low", "low"},  {"medium", "medium"},
                   {"high", "xhigh"}, {"xhigh", "xhigh"}, {"max", "xhigh"}};
    slice asked = field_text(&r->in, from, key);
    for (size_t i = 0; i < COUNT_OF(efforts); i++) {
        if (!slice_is(asked, efforts[i].asked))
            continue;
        if (efforts[i].given)
            put_slice(r->kwargs, "reasoning_effort", slice_of(efforts[i].given));
        else
            request_set_thinking(r, false);
        return;
    }
    if (asked.length)
        refuse(&r->in, key, "must be none, minimal, low, medium, high, xhigh or max");
}

static void add_stop(request *r, const char *key, json_object *stop)
{
    slice text = slice_of_string(stop);
    if (!is_string(stop) || text.length > MAX_STOP_BYTES || r->n_stops == MAX_STOPS)
        refuse(&r->in, key, "must be up to %d strings of up to %d bytes", MAX_STOPS,
               MAX_STOP_BYTES);
    else if (text.length)
        r->stops[r->n_stops++] = text;
}

void request_read_stops(request *r, const char *key)
{
    json_object *stops = member_of(r->body, key);
    if (stops && !json_object_is_type(stops, json_type_array))
        add_stop(r, key, stops);
    for (size_t i = 0; i < items_in(stops); i++)
        add_stop(r, key, item_of(stops, i));
}

void request_read_format(request *r, const char *key, json_object *format, json_object *holder)
{
    r->json_object = has_type(format, "json_object");
    if (has_type(format, "json_schema") && !(r->schema = field_object(&r->in, holder, "schema")))
        refuse(&r->in, key, "has no schema");
    if (format && !r->json_object && !r->schema && !has_type(format, "text"))
        refuse(&r->in, key, "its type must be text, json_object or json_schema");
}

/* An error for an image would come back with every later turn of the conversation. */
void request_read_part(request *r, json_object *part, buffer *out)
{
    const char *type = member_text(part, "type");
    json_object *source = member_of(part, "source");
    if (strstr(type, "text") || member_of(part, "text"))
        append_line(out, field_text(&r->in, part, "text"));
    else if (has_type(part, "refusal"))
        append_line(out, field_text(&r->in, part, "refusal"));
    else if (has_type(source, "text"))
        append_line(out, field_text(&r->in, source, "data"));
    else if (strstr(type, "image"))
        append_line(out, slice_of("[An image was left out: this model cannot see images.]"));
    else if (*field_name(&r->in, part, "type"))
        append_line(out, slice_of("[An attachment was left out: this model reads only text.]"));
}

typedef struct {
    request *request;
    buffer *out;
} content_reader;

static void visit_part(void *context, json_object *part)
{
    const content_reader *c = context;
    request_read_part(c->request, part, c->out);
}

void request_read_content(request *r, json_object *from, const char *key, buffer *out)
{
    json_object *content = member_of(from, key);
    if (is_string(content))
        append_line(out, slice_of_string(content));
    else if (content && !json_object_is_type(content, json_type_array))
        refuse(&r->in, key, "must be a string or an array");
    else
        each_object(&r->in, from, key, visit_part, &(content_reader){r, out});
    if (out->failed)
        refuse(&r->in, key, "out of memory");
}

/* ---- The rest, which is alike in all APIs */

static void check_tool_choice(request *r)
{
    if (r->choice == CALL_ALWAYS && !r->callable)
        refuse(&r->in, "tool_choice", "asks for a call, but there are no tools");
    if (r->tool_name && !member_of(r->sources, r->tool_name))
        refuse(&r->in, "tool_choice", "%.100s is not among the tools", r->tool_name);
}

/* A huge body may be mostly images, so the rendered text decides. */
static void check_rendered_size(request *r, const conversation *talk)
{
    buffer text = {0};
    error err;
    if (is_refused(r) || !is_huge(r, r->body_bytes))
        return;
    if (chat_render(r->served->template, talk, &text, &err))
        request_check_size(r, text.length);
    else
        refuse(&r->in, "messages", "%s", err.text);
    buffer_free(&text);
}

static void make_prompt(request *r)
{
    const served_model *m = r->served;
    json_object *kwargs = field_object(&r->in, r->body, "chat_template_kwargs");
    for (const member_link *kwarg = first_member(kwargs); kwarg; kwarg = kwarg->next)
        put_shared(r->kwargs, member_key(kwarg), member_value(kwarg));
    conversation talk = {history_finish(&r->history), r->listed, r->kwargs, true, r->continues};
    error err;
    if (!m->template)
        refuse(&r->in, "messages", "the model has no usable chat template; use /v1/completions");
    if (!talk.messages)
        refuse(&r->in, "messages", "there are none");
    check_rendered_size(r, &talk);
    if (!is_refused(r) && !chat_encode(m->template, m->tokenizer, &talk, &r->prompt, &err))
        refuse(&r->in, "messages", "%s", err.text);
    r->thinking = chat_ends_in_thinking(m->tokenizer, &r->prompt);
    history_free(&r->history);
}

static void set_bias(request *r, int32_t token, float bias)
{
    int i = 0;
    while (i < r->sampling.n_biases && r->biases[i].token != token)
        i++;
    r->biases[i] = (logit_bias){token, bias};
    r->sampling.n_biases = MAX(r->sampling.n_biases, i + 1);
}

static void read_biases(request *r)
{
    json_object *given = field_object(&r->in, r->body, "logit_bias");
    int count = given ? json_object_object_length(given) : 0;
    if (count > MAX_BIASES || !(r->biases = calloc((size_t)count + 1, sizeof *r->biases))) {
        refuse(&r->in, "logit_bias", "may name up to %d tokens", MAX_BIASES);
        return;
    }
    r->sampling.biases = r->biases;
    for (const member_link *entry = first_member(given); entry; entry = entry->next) {
        char *end;
        long token = strtol(member_key(entry), &end, 10);
        double bias;
        if (*end || end == member_key(entry) || token < 0 || token >= r->served->vocabulary ||
            !number_from(member_value(entry), &bias) || bias < -100 || bias > 100)
            refuse(&r->in, "logit_bias", "must map token ids below %d to numbers from -100 to 100",
                   r->served->vocabulary);
        else
            set_bias(r, (int32_t)token, (float)bias);
    }
    if (r->choice == CALL_NEVER && r->served->tool_call >= 0)
        set_bias(r, r->served->tool_call, BANNED);
}

static void override(request *r, const char *key, double low, double high, float *setting)
{
    *setting = (float)field_real(&r->in, r->body, key, low, high, *setting);
}

static void read_sampling(request *r)
{
    sampling *how = &r->sampling;
    *how = r->raw || r->served->think < 0 ? r->served->defaults.sampling
           : r->thinking                  ? WHILE_THINKING
                                          : NOT_THINKING;
    override(r, "temperature", 0, 100, &how->temperature);
    override(r, "top_p", 0, 1, &how->top_p);
    override(r, "min_p", 0, 1, &how->min_p);
    override(r, "presence_penalty", -100, 100, &how->presence_penalty);
    override(r, "frequency_penalty", -100, 100, &how->frequency_penalty);
    override(r, "repetition_penalty", 0.01, 100, &how->repeat_penalty);
    int top_k = field_count(&r->in, r->body, "top_k", -1, INT_MAX, how->top_k);
    bool only_the_best = member_of(r->body, "top_p") && how->top_p == 0;
    how->top_k = only_the_best ? 1 : MAX(top_k, 0);

    json_object *seed = member_of(r->body, "seed");
    if (seed && !json_object_is_type(seed, json_type_int))
        refuse(&r->in, "seed", "must be a whole number");
    how->seed = seed ? (uint64_t)json_object_get_int64(seed) : random_seed();
    read_biases(r);
}

void request_finish(request *r)
{
    check_tool_choice(r);
    if (!r->raw)
        make_prompt(r);
    if (!r->prompt.count)
        refuse(&r->in, r->raw ? "prompt" : "messages", "there are no tokens");
    read_sampling(r);
}

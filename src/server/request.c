#include "server/request.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/libc.h"
#include "base/system.h"
#include "server/json_write.h"
#include "server/thinking.h"
#include "text/json_text.h"

enum {
    MOST_BYTES_A_TOKEN = 32, /* on average over a full context; prose and code have about 4 */
    MAX_SHOWN_MIB = 16,
    MAX_BANNED = 32,     /* the tokens that end a turn, and the one that opens a call */
    MANY_VALUES = 20000, /* their pages are worth giving back to the system */
};

static const float BANNED = -1e30f;

/* Other servers' fields, which clients send to any route. */
static const unsupported_field FOREIGN[] = {
    {"grammar", "give a JSON schema instead"},
    {"guided_grammar", "give a JSON schema instead"},
    {"guided_regex", "give a JSON schema instead"},
    {"guided_choice", "give a JSON schema instead"},
    {"structured_outputs", "give a JSON schema in the API's own field"},
    {"stop_token_ids", "give stop strings instead"},
    {"allowed_token_ids", "use logit_bias"},
    {"bad_words", "use logit_bias"},
    {"min_tokens", "see ignore_eos"},
    {"use_beam_search", "this server only samples"},
    {"prompt_logprobs", "this server scores only what it writes"},
    {"truncate_prompt_tokens", "a prompt is never cut"},
    {"chat_template", "the model's own template is used"},
    {"documents", "put their text in a message"},
    {0}};

void request_start(request *r, slice body)
{
    error err;
    r->body = parse_object(&r->in, body, &err);
    if (!r->body)
        refuse(&r->in, "body", "%s", err.text);
    snprintf(r->model, sizeof r->model, "%s", field_label(&r->in, r->body, "model"));
}

void request_bind(request *r, const served_model *m)
{
    r->served = m;
    r->kwargs = json_object_new_object();
    r->pictures.tower = m->tower;
    r->pictures.known = m->known_pictures;
    r->pictures.log = m->options->display.log;
    r->in.pictures = m->tower ? &r->pictures : NULL;
    if (!*r->model)
        snprintf(r->model, sizeof r->model, "%s", m->name);
    r->stream = field_flag(&r->in, r->body, "stream", false);
    r->sends_usage = member_is_true(member_of(r->body, "stream_options"), "include_usage");
    r->max_tokens = m->options->max_tokens == AUTO ? INT_MAX : m->options->max_tokens;
    r->thinking_budget = INT_MAX;
    r->top_logprobs = -1;
    field_count(&r->in, r->body, "n", 1, 1, 1);
    field_count(&r->in, r->body, "best_of", 1, 1, 1);
    refuse_unsupported(&r->in, r->body, FOREIGN);
    request_read_cap(r, "n_predict");
}

static void drop_json(request *r)
{
    history_free(&r->history);
    toolset_drop_definitions(&r->tools);
    buffer_free(&r->schema_note);
    json_object_put(r->body);
    json_object_put(r->kwargs);
    json_object_put(r->callable);
    json_object_put(r->schema);
    r->body = r->kwargs = r->callable = r->schema = NULL;
    if (r->in.values > MANY_VALUES)
        heap_trim();
    r->in.values = 0;
}

void request_settle(request *r)
{
    if (r->callable && r->choice != CALL_NEVER && !is_refused(r))
        json_write(&r->callable_text, "%j", r->callable);
    if (r->callable_text.failed || r->echo.failed || r->record.failed)
        refuse(&r->in, "body", "out of memory");
    drop_json(r);
}

json_object *request_callable(const request *r)
{
    enum { WRAPPING = 4 }; /* the list, a tool and its function hold the parameters */
    json_tokener *parser =
        r->callable_text.length ? json_tokener_new_ex(JSON_MAX_DEPTH + WRAPPING) : NULL;
    if (!parser)
        return NULL;
    json_object *tools =
        json_tokener_parse_ex(parser, r->callable_text.data, (int)r->callable_text.length);
    json_tokener_free(parser);
    return tools;
}

void request_free(request *r)
{
    drop_json(r);
    toolset_free(&r->tools);
    for (int i = 0; i < r->n_stops; i++)
        free((char *)r->stops[i].data);
    buffer_free(&r->callable_text);
    buffer_free(&r->echo);
    buffer_free(&r->record);
    token_list_free(&r->prompt);
    gallery_free(&r->pictures.gallery);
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

/* ---- For dialects */

void request_check_size(request *r, size_t bytes)
{
    if (bytes > MAX(MIB, (size_t)r->served->context * MOST_BYTES_A_TOKEN))
        refuse_as_too_long(r, DIV_UP(bytes, MOST_BYTES_A_TOKEN));
}

void request_show_tool(request *r, const known_tool *tool, buffer *out)
{
    buffer line = {0};
    json_write(
        &line,
        "{'type': 'function', 'function': {'name': %s, 'description': %s, 'parameters': %j}}",
        tool->name, text_of(tool->description), tool->parameters);
    append_line(out, buffer_slice(&line));
    if ((r->shown_bytes += line.length) > MAX_SHOWN_MIB * MIB)
        refuse(&r->in, "tool_name", "the tools named take over %d MiB", MAX_SHOWN_MIB);
    buffer_free(&line);
}

void request_force_tool(request *r, const char *namespace, const char *name)
{
    const known_tool *tool = toolset_find(&r->tools, namespace, name);
    r->choice = CALL_ALWAYS;
    if (toolset_may_call(&r->tools, tool))
        r->tool_name = tool->name;
    else
        refuse(&r->in, "tool_choice", "%.100s is not among the tools", name);
}

void request_read_cap(request *r, const char *key)
{
    int cap = field_count(&r->in, r->body, key, -1, INT_MAX, r->max_tokens);
    r->max_tokens = cap < 0 ? INT_MAX : cap;
}

static void add_stop(request *r, const char *key, json_object *stop)
{
    slice text = slice_of_string(stop);
    if (!is_string(stop) || text.length > MAX_STOP_BYTES || r->n_stops == MAX_STOPS) {
        refuse(&r->in, key, "must be up to %d strings of up to %d bytes", MAX_STOPS,
               MAX_STOP_BYTES);
    } else if (text.length) {
        char *copy = malloc(text.length);
        if (copy)
            r->stops[r->n_stops++] = (slice){memcpy(copy, text.data, text.length), text.length};
        else
            refuse(&r->in, key, "out of memory");
    }
}

void request_read_stops(request *r, const char *key)
{
    json_object *stops = member_of(r->body, key);
    if (stops && !json_object_is_type(stops, json_type_array))
        add_stop(r, key, stops);
    for (size_t i = 0; i < items_in(stops); i++)
        add_stop(r, key, item_of(stops, i));
}

/* Masks give the answer its shape. Descriptions say what goes into it, so the model must read them.
 */
static void set_schema(request *r, json_object *schema, slice description)
{
    buffer text = {0};
    json_object_put(r->schema);
    r->schema = json_object_get(schema);
    buffer_truncate(&r->schema_note, 0);
    append_line(&r->schema_note, description);
    json_write(&text, "%j", schema);
    if (strstr(buffer_slice(&text).data, "\"description\":\"")) {
        append_line(&r->schema_note, slice_of("Answer with JSON that fits this schema:"));
        append_line(&r->schema_note, buffer_slice(&text));
    }
    buffer_free(&text);
}

void request_read_format(request *r, const char *key, json_object *format, json_object *holder)
{
    if (!format)
        return;
    bool is_object = has_type(format, "json_object"), is_text = has_type(format, "text");
    json_object *schema = is_text ? NULL : field_object(&r->in, holder ? holder : format, "schema");
    if (!is_object && !is_text && !has_type(format, "json_schema"))
        refuse(&r->in, key, "its type must be text, json_object or json_schema");
    if (!is_object && !is_text && !schema)
        refuse(&r->in, key, "has no schema");
    r->json_object = is_object && !schema;
    set_schema(r, schema, field_text(&r->in, holder, "description"));
}

/* ---- The rest, which is alike in all APIs */

static void read_foreign_schema(request *r, const char *key)
{
    json_object *schema = field_object(&r->in, r->body, key);
    if (schema && r->schema)
        refuse(&r->in, key, "the request has another schema too");
    if (schema) {
        r->json_object = false;
        set_schema(r, schema, slice_of(""));
    }
}

/* Rendering takes many times the bytes of the text, so the size is checked before it. */
static void make_prompt(request *r)
{
    const served_model *m = r->served;
    read_kwargs(r);
    history_instruct(&r->history, buffer_slice(&r->schema_note));
    conversation talk = {.messages = history_finish(&r->history),
                         .tools = toolset_listed(&r->tools),
                         .kwargs = r->kwargs,
                         .add_generation_prompt = !r->no_opening,
                         .continue_final_message = r->continues};
    error err;
    if (!m->template)
        refuse(&r->in, "messages", "the model has no usable chat template; use /v1/completions");
    if (!talk.messages)
        refuse(&r->in, "messages", "there are none");
    place_pictures(&r->in, talk.messages);
    request_check_size(r, text_bytes(talk.messages) + text_bytes(talk.tools) +
                              text_bytes(talk.kwargs));
    if (!is_refused(r) && !(chat_encode(m->template, m->tokenizer, &talk, &r->prompt, &err) &&
                            gallery_widen(&r->pictures.gallery, m->tower, &r->prompt, &err)))
        refuse(&r->in, "messages", "%s", err.text);
    r->thinking = chat_ends_in_thinking(m->tokenizer, &r->prompt);
    json_object_put(talk.tools);
    history_free(&r->history);
}

static void set_bias(request *r, int32_t token, float bias)
{
    int i = 0;
    while (i < r->settings.sampling.n_biases && r->biases[i].token != token)
        i++;
    r->biases[i] = (logit_bias){token, bias};
    r->settings.sampling.n_biases = MAX(r->settings.sampling.n_biases, i + 1);
}

static void read_biases(request *r)
{
    json_object *given = field_object(&r->in, r->body, "logit_bias");
    int count = given ? json_object_object_length(given) : 0;
    if (count > MAX_BIASES ||
        !(r->biases = calloc((size_t)count + MAX_BANNED, sizeof *r->biases))) {
        refuse(&r->in, "logit_bias", "may name up to %d tokens", MAX_BIASES);
        return;
    }
    r->settings.sampling.biases = r->biases;
    for (const member_link *entry = first_member(given); entry; entry = entry->next) {
        char *end;
        int64_t token = strtoll(member_key(entry), &end, 10);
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
    if (!field_flag(&r->in, r->body, "ignore_eos", false))
        return;
    for (int32_t id = 0;
         id < r->served->vocabulary && r->settings.sampling.n_biases < count + MAX_BANNED; id++)
        if (tokenizer_is_stop(r->served->tokenizer, id))
            set_bias(r, id, BANNED);
}

static void override(request *r, const char *key, double low, double high, float *setting)
{
    *setting = (float)field_real(&r->in, r->body, key, low, high, *setting);
}

static void read_sampling(request *r)
{
    sampling *how = &r->settings.sampling;
    r->settings = r->served->defaults[reply_mode_of(&r->served->style, r->raw, r->thinking)];
    override(r, "temperature", 0, 100, &how->temperature);
    override(r, "top_p", 0, 1, &how->top_p);
    override(r, "min_p", 0, 1, &how->min_p);
    override(r, "presence_penalty", -100, 100, &how->presence_penalty);
    override(r, "frequency_penalty", -100, 100, &how->frequency_penalty);
    override(r, "repeat_penalty", 0.01, 100, &how->repeat_penalty);
    override(r, "repetition_penalty", 0.01, 100, &how->repeat_penalty);
    int top_k = field_count(&r->in, r->body, "top_k", -1, INT_MAX, how->top_k);
    bool only_the_best = member_of(r->body, "top_p") && how->top_p == 0;
    how->top_k = only_the_best ? 1 : MAX(top_k, 0);

    json_object *seed = member_of(r->body, "seed");
    if (seed && !json_object_is_type(seed, json_type_int))
        refuse(&r->in, "seed", "must be a whole number");
    if (seed)
        how->seed = (uint64_t)json_object_get_int64(seed);
    else if (r->served->options->seed == AUTO)
        how->seed = random_seed();
    read_biases(r);
}

void request_finish(request *r)
{
    read_foreign_schema(r, "json_schema");
    read_foreign_schema(r, "guided_json");
    r->callable = toolset_callable(&r->tools);
    if (r->choice == CALL_ALWAYS && !r->callable)
        refuse(&r->in, "tool_choice", "asks for a call, but there are no tools");
    if (!r->raw && !is_refused(r))
        make_prompt(r);
    if (!r->prompt.count)
        refuse(&r->in, r->raw ? "prompt" : "messages", "there are no tokens");
    read_sampling(r);
}

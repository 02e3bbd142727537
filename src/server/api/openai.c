#include "server/api/openai.h"

#include <math.h>
#include <string.h>

#include "server/content.h"

void openai_write_refusal(buffer *out, const refusal *why)
{
    error message = why->why;
    const char *code = why->status == 401 ? "invalid_api_key" : NULL;
    if (!strcmp(why->param, "previous_response_id"))
        code = "previous_response_not_found";
    if (why->prompt_tokens) {
        code = "context_length_exceeded";
        error_write(&message,
                    "This model's maximum context length is %d tokens; the prompt has %d. Shorten "
                    "it, or start the server with a larger --max-context.",
                    why->context, why->prompt_tokens);
    }
    json_write(out, "{'error':{'message':%s,'type':%s,'param':%s,'code':%s}}", message.text,
               refusal_type(why), *why->param ? why->param : NULL, code);
}

/* ---- Tools */

/* Chat completions keep the members of a tool or a choice under the name of its type. */
static json_object *members_of(json_object *typed)
{
    json_object *nested = member_of(typed, member_text(typed, "type"));
    return json_object_is_type(nested, json_type_object) ? nested : typed;
}

void openai_each_named(request *r, json_object *reference, void (*change)(known_tool *tool))
{
    json_object *named = members_of(reference);
    const char *name =
        has_type(reference, "tool_search") ? "tool_search" : field_label(&r->in, named, "name");
    known_tool *tool = toolset_find(&r->tools, field_label(&r->in, named, "namespace"), name);
    if (has_type(reference, "namespace"))
        toolset_each(&r->tools, &r->in, name, change);
    else if (tool)
        change(tool);
    else if (has_type(reference, "function") || has_type(reference, "custom"))
        refuse(&r->in, "name", "%.100s is not among the tools", name);
}

static void allow(known_tool *tool)
{
    tool->allowed = true;
}

static void read_allowed_tool(void *context, json_object *reference)
{
    openai_each_named(context, reference, allow);
}

void openai_read_tool_choice(request *r)
{
    json_object *choice = member_of(r->body, "tool_choice"), *members = members_of(choice);
    const char *mode = text_of(choice);
    r->one_call = !field_flag(&r->in, r->body, "parallel_tool_calls", true);
    if (has_type(choice, "allowed_tools")) {
        r->tools.restricted = true;
        each_object(&r->in, members, "tools", read_allowed_tool, r);
        mode = member_of(members, "mode") ? member_text(members, "mode") : "auto";
    }
    if (has_type(choice, "function") || has_type(choice, "custom")) {
        request_force_tool(r, field_label(&r->in, members, "namespace"),
                           field_name(&r->in, members, "name"));
        r->one_call = true;
    } else if (!strcmp(mode, "required")) {
        r->choice = CALL_ALWAYS;
    } else if (!strcmp(mode, "none")) {
        r->choice = CALL_NEVER;
    } else if (choice && strcmp(mode, "auto") != 0) {
        refuse(&r->in, "tool_choice",
               "must be auto, none, required, allowed_tools, or a function or custom tool");
    }
}

void openai_refuse_tool(request *r, json_object *tool)
{
    refuse(&r->in, "type", "%.60s tools are not supported; offer a function instead",
           field_name(&r->in, tool, "type"));
}

known_tool *openai_add_custom_tool(request *r, tool_offer offer, const char *rules)
{
    buffer text = {0};
    json_write(&text, "{'type':'object','properties':{'input':{'type':'string'");
    if (*rules)
        json_write(&text, ",'description':%s", rules);
    json_write(&text, "}},'required':['input']}");
    offer.kind = TOOL_CUSTOM;
    offer.parameters = json_tokener_parse(buffer_slice(&text).data);
    known_tool *tool = toolset_add(&r->tools, &r->in, offer);
    json_object_put(offer.parameters);
    buffer_free(&text);
    return tool;
}

/* Bytes of the escape at `at`, with its partner if it starts a surrogate pair. */
static size_t escape_length(const char *at)
{
    if (at[1] != 'u')
        return 2;
    return at[2] && strchr("dD", at[2]) && at[3] && strchr("89abAB", at[3]) ? 12 : 6;
}

/* The input is the first string in the arguments. */
json_object *openai_custom_input(const item *call, size_t *done)
{
    slice json = buffer_slice(&call->text);
    const char *colon = strchr(json.data, ':'), *quote = colon ? strchr(colon, '"') : NULL;
    if (!quote)
        return NULL;
    size_t start = MAX(*done, (size_t)(quote + 1 - json.data)), end = start;
    while (end < json.length && json.data[end] != '"') {
        size_t step = json.data[end] == '\\' ? escape_length(json.data + end) : 1;
        if (end + step > json.length)
            break;
        end += step;
    }
    *done = end;
    buffer quoted = {0};
    buffer_printf(&quoted, "\"%.*s\"", (int)(end - start), json.data + start);
    json_object *input = json_tokener_parse(buffer_slice(&quoted).data);
    buffer_free(&quoted);
    return input;
}

/* ---- The conversation */

void openai_read_message(request *r, json_object *message)
{
    static const struct {
        const char *name;
        void (*add)(history *h, slice text);
    } roles[] = {{"system", history_system},
                 {"developer", history_system},
                 {"user", history_user},
                 {"assistant", history_assistant}};
    const char *role = field_name(&r->in, message, "role");
    for (size_t i = 0; i < COUNT_OF(roles); i++) {
        if (strcmp(role, roles[i].name) != 0)
            continue;
        buffer text = {0};
        bool is_own = roles[i].add == history_assistant;
        const char *speaker = field_label(&r->in, message, "name");
        if (!member_of(message, "content") && !is_own)
            refuse(&r->in, "content", "is required");
        if (*speaker && !is_own)
            buffer_printf(&text, "%s:", speaker);
        read_content(&r->in, message, "content", &text);
        append_line(&text, field_text(&r->in, message, "refusal"));
        roles[i].add(&r->history, buffer_slice(&text));
        buffer_free(&text);
        return;
    }
    refuse(&r->in, "role", "\"%.40s\" is unknown", role);
}

void openai_read_call(request *r, const char *id, const char *name, json_object *arguments)
{
    error unused;
    history_call(&r->history, id, name,
                 json_object_is_type(arguments, json_type_object)
                     ? json_object_get(arguments)
                     : parse_object(&r->in, slice_of_string(arguments), &unused));
}

void openai_read_custom_call(request *r, const char *id, const char *name, json_object *call)
{
    json_object *arguments = json_object_new_object();
    put_slice(arguments, "input", field_text(&r->in, call, "input"));
    history_call(&r->history, id, name, arguments);
}

void openai_read_result(request *r, json_object *from, const char *id_key, const char *content_key)
{
    buffer text = {0};
    read_content(&r->in, from, content_key, &text);
    history_result(&r->history, field_text(&r->in, from, id_key).data, buffer_slice(&text));
    buffer_free(&text);
}

/* ---- Chat completions and completions */

static void write_head(answer *a, const completion_kind *kind)
{
    bool streams = a->request->stream;
    json_write(&a->out, "%r{'id':'%r-%r','object':%s,'created':%u,'model':%s,",
               streams ? "data: " : "", kind->id_prefix, a->id, streams ? kind->chunk : kind->whole,
               a->created, a->request->model);
}

static void write_usage(answer *a)
{
    const reply_summary *s = &a->summary;
    json_write(&a->out,
               ",'usage':{'prompt_tokens':%d,'completion_tokens':%d,'total_tokens':%d,"
               "'prompt_tokens_details':{'cached_tokens':%d},"
               "'completion_tokens_details':{'reasoning_tokens':%d}}",
               prompt_tokens(a), s->output_tokens, prompt_tokens(a) + s->output_tokens,
               s->cached_tokens, s->thinking_tokens);
}

void completion_open(answer *a, const completion_kind *kind)
{
    write_head(a, kind);
    json_write(&a->out, "'choices':[{'index':0,");
}

void completion_close(answer *a, bool is_last)
{
    static const char *const reasons[] = {[END_TURN] = "stop",
                                          [END_CALLS] = "tool_calls",
                                          [END_STOP_STRING] = "stop",
                                          [END_LENGTH] = "length",
                                          [END_CONTEXT] = "length"};
    bool is_old_call = a->summary.ending == END_CALLS && a->request->old_functions;
    const char *reason = is_old_call ? "function_call" : reasons[a->summary.ending];
    json_write(&a->out, ",'finish_reason':%s}]", is_last ? reason : NULL);
    if (!a->request->stream)
        write_usage(a);
    json_write(&a->out, a->request->stream ? "}\n\n" : "}");
}

void completion_end_stream(answer *a, const completion_kind *kind)
{
    if (a->request->sends_usage) {
        write_head(a, kind);
        json_write(&a->out, "'choices':[]");
        write_usage(a);
        json_write(&a->out, "}\n\n");
    }
    buffer_text(&a->out, "data: [DONE]\n\n");
}

void completion_fail(answer *a, const refusal *why)
{
    buffer_text(&a->out, "data: ");
    openai_write_refusal(&a->out, why);
    buffer_text(&a->out, "\n\n");
}

double finite_logprob(candidate c)
{
    return fmax(c.logit, -9999);
}

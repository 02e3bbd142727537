/* responses_read.c - the request of OpenAI's POST /v1/responses. */
#include <string.h>

#include "server/api/openai.h"
#include "server/api/readers.h"
#include "server/content.h"
#include "server/thinking.h"

static const unsupported_field UNSUPPORTED[] = {
    {"conversation", "use previous_response_id, or send the whole input"},
    {"prompt", "this server stores no prompts; use instructions"},
    {"background", "a response is made while its request is open"},
    {"moderation", "this server has no moderation model"},
    {"top_logprobs", "use /v1/chat/completions"},
    {0}};

typedef struct {
    request *request;
    size_t recalled_bytes;
} item_reader;

/* ---- Tools */

typedef struct {
    request *request;
    const char *namespace, *preface; /* or NULL */
    buffer *shown;                   /* gets the definitions, if a search has found them */
} tool_reader;

/* OpenAI's servers would run these, and a model can answer without them. */
static bool is_hosted(json_object *tool)
{
    return type_starts_with(tool, "web_search") || has_type(tool, "code_interpreter") ||
           has_type(tool, "image_generation") || has_type(tool, "clock") ||
           has_type(tool, "programmatic_tool_calling") ||
           (has_type(tool, "tool_search") && strcmp(member_text(tool, "execution"), "client") != 0);
}

static void read_tool(void *context, json_object *tool)
{
    tool_reader *within = context;
    request *r = within->request;
    tool_offer offer = {.namespace = within->namespace,
                        .definition = tool,
                        .parameters = field_object(&r->in, tool, "parameters"),
                        .preface = within->preface,
                        .deferred = within->shown || member_is_true(tool, "defer_loading")};
    if (is_hosted(tool))
        return;
    if (has_type(tool, "namespace")) {
        each_object(&r->in, tool, "tools", read_tool,
                    &(tool_reader){.request = r,
                                   .namespace = field_name(&r->in, tool, "name"),
                                   .preface = field_text(&r->in, tool, "description").data,
                                   .shown = within->shown});
        return;
    }
    if (has_type(tool, "tool_search")) {
        offer.name = "tool_search";
        offer.kind = TOOL_SEARCH;
        r->tools.no_search = false;
    } else if (has_type(tool, "function") || has_type(tool, "custom")) {
        offer.name = field_name(&r->in, tool, "name");
    } else {
        openai_refuse_tool(r, tool);
        return;
    }
    const known_tool *added =
        has_type(tool, "custom")
            ? openai_add_custom_tool(r, offer, member_text(member_of(tool, "format"), "definition"))
            : toolset_add(&r->tools, &r->in, offer);
    if (added && within->shown)
        request_show_tool(r, added, within->shown);
    within->preface = NULL; /* a namespace is described once */
}

static void read_additional_tools(request *r, json_object *from)
{
    each_object(&r->in, from, "tools", read_tool, &(tool_reader){.request = r});
}

static void withdraw(known_tool *tool)
{
    tool->withdrawn = true;
}

static void restore(known_tool *tool)
{
    tool->withdrawn = tool->deferred = false;
}

static void remove_tool(void *context, json_object *reference)
{
    openai_each_named(context, reference, withdraw);
}

static void add_tool(void *context, json_object *entry)
{
    request *r = context;
    json_object *definition = field_object(&r->in, entry, "definition");
    if (definition)
        read_tool(&(tool_reader){.request = r}, definition);
    else
        openai_each_named(r, field_object(&r->in, entry, "reference"), restore);
}

/* ---- Items */

static void read_format(request *r, json_object *from)
{
    json_object *format = field_object(&r->in, field_object(&r->in, from, "text"), "format");
    request_read_format(r, "text.format", format, format);
}

static void read_configuration(request *r, json_object *update)
{
    json_object *reasoning = field_object(&r->in, update, "reasoning"),
                *tools = field_object(&r->in, update, "tools");
    if (member_of(reasoning, "effort"))
        set_thinking(r, true);
    read_effort(r, reasoning, "effort");
    read_format(r, update);
    if (member_of(tools, "replace"))
        toolset_each(&r->tools, &r->in, NULL, withdraw);
    each_object(&r->in, tools, "remove", remove_tool, r);
    each_object(&r->in, tools, "replace", add_tool, r);
    each_object(&r->in, tools, "add", add_tool, r);
}

static void read_call(request *r, json_object *call)
{
    buffer full = {0};
    const char *id = field_text(&r->in, call, "call_id").data;
    const char *name = tool_full_name(field_label(&r->in, call, "namespace"),
                                      field_name(&r->in, call, "name"), &full);
    if (has_type(call, "custom_tool_call"))
        openai_read_custom_call(r, id, name, call);
    else
        openai_read_call(r, id, name, member_of(call, "arguments"));
    buffer_free(&full);
}

static void read_result(request *r, json_object *result)
{
    openai_read_result(r, result, "call_id", "output");
}

static void read_search(request *r, json_object *call)
{
    openai_read_call(r, field_text(&r->in, call, "call_id").data, "tool_search",
                     member_of(call, "arguments"));
}

static void read_found_tools(request *r, json_object *found)
{
    buffer shown = {0};
    each_object(&r->in, found, "tools", read_tool, &(tool_reader){.request = r, .shown = &shown});
    history_result(&r->history, field_text(&r->in, found, "call_id").data, buffer_slice(&shown));
    buffer_free(&shown);
}

static void read_reasoning(request *r, json_object *reasoning)
{
    buffer text = {0};
    read_content(&r->in, reasoning, "content", &text);
    if (!text.length)
        read_content(&r->in, reasoning, "summary", &text);
    history_thinking(&r->history, buffer_slice(&text));
    buffer_free(&text);
}

/* What one of Codex's agents tells another. */
static void read_agent_message(request *r, json_object *message)
{
    buffer text = {0};
    buffer_printf(&text, "Message from %s to %s:", field_text(&r->in, message, "author").data,
                  field_text(&r->in, message, "recipient").data);
    read_content(&r->in, message, "content", &text);
    history_user(&r->history, buffer_slice(&text));
    buffer_free(&text);
}

static void read_time(request *r, json_object *reminder)
{
    buffer text = {0};
    buffer_printf(&text, "The time is %s.", field_text(&r->in, reminder, "current_time").data);
    history_system(&r->history, buffer_slice(&text));
    buffer_free(&text);
}

static void read_compaction(request *r, json_object *compaction)
{
    if (member_of(compaction, "encrypted_content"))
        refuse(&r->in, "encrypted_content",
               "only the server that made a %s can read it; start a new conversation",
               member_text(compaction, "type"));
}

static bool is_among(const char *key, const char *const *keys, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!strcmp(key, keys[i]))
            return true;
    return false;
}

/* A conversation may have begun on a server with other tools. Their use is shown like any other: an
 * item of the type NAME_call has the arguments, and it or a NAME_call_output has the result. */
static void read_foreign_use(request *r, json_object *use)
{
    static const char *const plumbing[] = {"id", "call_id", "type", "caller", "execution"};
    static const char *const outcomes[] = {"output", "outputs", "result", "results", "error"};
    const char *type = member_text(use, "type");
    bool is_call = !text_ends_with(type, "_output");
    json_object *arguments = json_object_new_object(), *outcome = json_object_new_object();
    if (has_type(use, "image_generation_call"))
        put_slice(use, "result", slice_of("[The image was left out.]"));
    for (const member_link *m = first_member(use); m; m = m->next) {
        const char *key = member_key(m);
        if (is_among(key, plumbing, COUNT_OF(plumbing)) || (is_call && !strcmp(key, "status")))
            continue;
        put_shared(is_call && !is_among(key, outcomes, COUNT_OF(outcomes)) ? arguments : outcome,
                   key, member_value(m));
    }
    const char *id = member_text(use, member_of(use, "call_id") ? "call_id" : "id");
    buffer text = {0};
    buffer_append(&text, type,
                  strlen(type) - (text_ends_with(type, "_call") ? strlen("_call") : 0));
    if (is_call)
        openai_read_call(r, id, buffer_slice(&text).data, arguments);
    buffer_truncate(&text, 0);
    read_record(&r->in, outcome, &text);
    if (text.length || !is_call)
        history_result(&r->history, id, buffer_slice(&text));
    buffer_free(&text);
    json_object_put(arguments);
    json_object_put(outcome);
}

static const struct {
    const char *type;
    void (*read)(request *r, json_object *item); /* NULL if it says nothing to the model */
} ITEMS[] = {{"", openai_read_message},
             {"message", openai_read_message},
             {"reasoning", read_reasoning},
             {"function_call", read_call},
             {"custom_tool_call", read_call},
             {"function_call_output", read_result},
             {"custom_tool_call_output", read_result},
             {"tool_search_call", read_search},
             {"tool_search_output", read_found_tools},
             {"additional_tools", read_additional_tools},
             {"configuration_update", read_configuration},
             {"agent_message", read_agent_message},
             {"current_time_reminder", read_time},
             {"compaction", read_compaction},
             {"context_compaction", read_compaction},
             {"program", read_foreign_use},
             {"program_output", read_foreign_use},
             {"reasoning_deadline", NULL},
             {"mcp_list_tools", NULL},
             {"other", NULL}};

static void read_whole_item(request *r, json_object *given)
{
    const char *type = field_label(&r->in, given, "type");
    for (size_t i = 0; i < COUNT_OF(ITEMS); i++) {
        if (strcmp(type, ITEMS[i].type) != 0)
            continue;
        if (ITEMS[i].read)
            ITEMS[i].read(r, given);
        return;
    }
    if (text_ends_with(type, "_call") || text_ends_with(type, "_call_output"))
        read_foreign_use(r, given);
    else
        refuse(&r->in, "type", "%.60s items are not supported", type);
}

/* What is stored under the id, which the caller frees, or NULL after a refusal. */
static json_object *recall(item_reader *reader, const char *key, const char *id)
{
    request *r = reader->request;
    buffer text = {0};
    error err;
    json_object *stored = NULL;
    if (!response_store_get(r->served->responses, id, &text))
        refuse(&r->in, key,
               "%.100s was not found: only recent responses are kept, and none over a restart. "
               "Send the whole input",
               id);
    size_t of_pictures = r->in.pictures ? RESPONSE_STORE_BYTES : 0; /* at most */
    reader->recalled_bytes += text.length;
    request_check_size(r, reader->recalled_bytes - MIN(of_pictures, reader->recalled_bytes));
    if (!is_refused(r) && !(stored = parse_object(&r->in, buffer_slice(&text), &err)))
        refuse(&r->in, key, "%s", err.text);
    buffer_free(&text);
    return stored;
}

static void read_item(void *context, json_object *given)
{
    item_reader *reader = context;
    request *r = reader->request;
    bool is_bare = member_of(given, "id") && !member_of(given, "type") && !member_of(given, "role");
    if (!is_bare && !has_type(given, "item_reference")) {
        read_whole_item(r, given);
        return;
    }
    json_object *stored = recall(reader, "item_reference", field_name(&r->in, given, "id"));
    if (stored)
        read_whole_item(r, stored);
    json_object_put(stored);
}

static void read_input(item_reader *reader, json_object *from)
{
    request *r = reader->request;
    json_object *input = member_of(from, "input");
    if (is_string(input))
        history_user(&r->history, slice_of_string(input));
    else if (input && !json_object_is_type(input, json_type_array))
        refuse(&r->in, "input", "must be a string or an array of items");
    else
        each_object(&r->in, from, "input", read_item, reader);
}

static void read_earlier_responses(item_reader *reader, const char *id)
{
    json_object *chain = json_object_new_array(), *stored; /* the latest first */
    while (*id && (stored = recall(reader, "previous_response_id", id))) {
        json_object_array_add(chain, stored);
        if (!member_of(stored, "output"))
            refuse(&reader->request->in, "previous_response_id", "is the id of an item");
        id = member_text(stored, "previous");
    }
    for (size_t i = items_in(chain); i--;) {
        read_input(reader, item_of(chain, i));
        each_object(&reader->request->in, item_of(chain, i), "output", read_item, reader);
    }
    json_object_put(chain);
}

/* ---- The request */

static void read_settings(request *r)
{
    field_reader *in = &r->in;
    refuse_unsupported(in, r->body, UNSUPPORTED);
    if (has_string(field_array(in, r->body, "include"), "message.output_text.logprobs"))
        refuse(in, "include", "logprobs are not supported: use /v1/chat/completions");
    read_thinking(r);
    const char *scope = field_text(in, member_of(r->body, "reasoning"), "context").data;
    if (!strcmp(scope, "current_turn") || !strcmp(scope, "all_turns"))
        json_object_object_add(r->kwargs, "preserve_thinking",
                               json_object_new_boolean(!strcmp(scope, "all_turns")));
    read_format(r, r->body);
    request_read_stops(r, "stop");
    request_read_cap(r, "max_output_tokens");
    if (field_flag(in, member_of(r->body, "prompt_cache_options"), "prewarm", false) ||
        !field_flag(in, r->body, "generate", true))
        r->max_tokens = 0;
}

static void keep_echo(request *r, const char *key, const char *otherwise)
{
    json_object *given = member_of(r->body, key);
    if (given)
        json_write(&r->echo, ",%s:%j", key, given);
    else
        json_write(&r->echo, ",%s:%r", key, otherwise);
}

void responses_read(request *r)
{
    item_reader reader = {.request = r};
    const char *previous = field_label(&r->in, r->body, "previous_response_id");
    json_object *input = member_of(r->body, "input");
    read_settings(r);
    r->tools.no_search = true;
    read_additional_tools(r, r->body);
    history_system(&r->history, field_text(&r->in, r->body, "instructions"));
    read_earlier_responses(&reader, previous);
    read_input(&reader, r->body);
    if (!is_string(input) && !items_in(input) && !*previous && !r->history.system.length)
        refuse(&r->in, "input", "must be a string, or an array of one item or more");
    openai_read_tool_choice(r);
    if (is_refused(r))
        return;

    keep_echo(r, "tools", "[]");
    keep_echo(r, "tool_choice", "\"auto\"");
    keep_echo(r, "parallel_tool_calls", "true");
    keep_echo(r, "previous_response_id", "null");
    if (field_flag(&r->in, r->body, "store", true) && text_bytes(input) <= MAX_STORED_BYTES)
        json_write(&r->record, "{'previous':%s,'input':%j,'output':", previous, input);
}

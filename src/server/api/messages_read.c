/* messages_read.c - the request of Anthropic's POST /v1/messages. */
#include <string.h>

#include "server/api/readers.h"
#include "server/content.h"
#include "server/json_write.h"
#include "server/thinking.h"

static const unsupported_field UNSUPPORTED[] = {
    {"thread", "send the whole conversation without it"},
    {"compaction", "ask for a summary in a message"},
    {"container", "this server runs no code"},
    {"mcp_servers", "this server connects to nothing; offer their tools in `tools`"},
    {0}};

/* ---- Tools */

/* Tools that the client runs, and that Anthropic's own models know without a schema. */
static const struct {
    const char *type, *description, *parameters;
} STANDARD_TOOLS[] = {
    {"bash_", "Runs a command in a bash session that stays open between calls.",
     "{'type':'object','properties':{'command':{'type':'string'},"
     "'restart':{'type':'boolean','description':'true to start a new session instead'}}}"},
    {"text_editor_",
     "Shows or changes a file. view shows a file, or its lines view_range, or lists a folder. "
     "create writes file_text. str_replace puts new_str in place of old_str, which must occur "
     "exactly once. insert adds insert_text after line insert_line.",
     "{'type':'object','properties':{'command':{'enum':['view','create','str_replace','insert']},"
     "'path':{'type':'string'},'view_range':{'type':'array','items':{'type':'integer'}},"
     "'file_text':{'type':'string'},'old_str':{'type':'string'},'new_str':{'type':'string'},"
     "'insert_line':{'type':'integer'},'insert_text':{'type':'string'}},"
     "'required':['command','path']}"},
    {"memory_",
     "Keeps your notes between conversations, as files under /memories. Look there before you "
     "start. view shows a file or lists a folder. create writes file_text. str_replace puts "
     "new_str "
     "in place of old_str. insert adds insert_text after line insert_line. delete removes path. "
     "rename moves old_path to new_path.",
     "{'type':'object','properties':{"
     "'command':{'enum':['view','create','str_replace','insert','delete','rename']},"
     "'path':{'type':'string'},'view_range':{'type':'array','items':{'type':'integer'}},"
     "'file_text':{'type':'string'},'old_str':{'type':'string'},'new_str':{'type':'string'},"
     "'insert_line':{'type':'integer'},'insert_text':{'type':'string'},"
     "'old_path':{'type':'string'},'new_path':{'type':'string'}},'required':['command']}"},
};

/* Anthropic's servers would run these, and a model can answer without them. */
static bool is_hosted(json_object *tool)
{
    return type_starts_with(tool, "web_search_") || type_starts_with(tool, "web_fetch_") ||
           type_starts_with(tool, "code_execution_") || type_starts_with(tool, "advisor_");
}

/* The first two editors insert new_str. */
static const char *editor_note(json_object *tool)
{
    return has_type(tool, "text_editor_20241022") || has_type(tool, "text_editor_20250124")
               ? " Give the text to insert as new_str too."
               : "";
}

static void add_standard_tool(request *r, tool_offer offer)
{
    for (size_t i = 0; i < COUNT_OF(STANDARD_TOOLS); i++) {
        if (!type_starts_with(offer.definition, STANDARD_TOOLS[i].type))
            continue;
        buffer schema = {0}, description = {0};
        json_write(&schema, STANDARD_TOOLS[i].parameters);
        buffer_printf(&description, "%s%s", STANDARD_TOOLS[i].description,
                      editor_note(offer.definition));
        offer.name = field_name(&r->in, offer.definition, "name");
        offer.preface = buffer_slice(&description).data;
        offer.parameters = json_tokener_parse(buffer_slice(&schema).data);
        toolset_add(&r->tools, &r->in, offer);
        json_object_put(offer.parameters);
        buffer_free(&schema);
        buffer_free(&description);
        return;
    }
    refuse(&r->in, "type", "%.60s tools are not supported; give the tool an input_schema",
           member_text(offer.definition, "type"));
}

static void read_tool(void *context, json_object *tool)
{
    request *r = context;
    tool_offer offer = {.definition = tool,
                        .parameters = field_object(&r->in, tool, "input_schema"),
                        .deferred = member_is_true(tool, "defer_loading")};
    if (offer.parameters || !member_of(tool, "type") || has_type(tool, "custom")) {
        offer.name = field_name(&r->in, tool, "name");
        toolset_add(&r->tools, &r->in, offer);
    } else if (type_starts_with(tool, "tool_search_")) {
        r->tools.no_search = true;
    } else if (!is_hosted(tool)) {
        add_standard_tool(r, offer);
    }
}

static void change_tools(void *context, json_object *change)
{
    request *r = context;
    json_object *given = field_object(&r->in, change, "tool");
    json_object *definition = field_object(&r->in, given, "definition");
    if (definition)
        read_tool(r, definition);
    else if (!has_type(given, "tool_reference"))
        refuse(&r->in, "tool", "%.60s is not supported", member_text(given, "type"));
    known_tool *tool =
        toolset_find(&r->tools, NULL, field_label(&r->in, definition ? definition : given, "name"));
    if (tool) {
        tool->withdrawn = has_type(change, "tool_removal");
        tool->deferred &= definition != NULL;
    }
}

static bool is_tool_change(json_object *block)
{
    return has_type(block, "tool_addition") || has_type(block, "tool_removal");
}

static void read_tool_choice(request *r)
{
    json_object *choice = field_object(&r->in, r->body, "tool_choice");
    r->one_call = field_flag(&r->in, choice, "disable_parallel_tool_use", false);
    if (has_type(choice, "tool"))
        request_force_tool(r, NULL, field_name(&r->in, choice, "name"));
    else if (has_type(choice, "any"))
        r->choice = CALL_ALWAYS;
    else if (has_type(choice, "none"))
        r->choice = CALL_NEVER;
    else if (choice && !has_type(choice, "auto"))
        refuse(&r->in, "tool_choice", "its type must be auto, any, tool or none");
}

/* ---- Blocks */

/* Text on its way into a turn or a tool's result. */
typedef struct {
    request *request;
    buffer text;
    bool has_more; /* than text: results, or changes to the tools */
} gathering;

static void read_block(void *context, json_object *block);

static void gather(gathering *g, json_object *from)
{
    if (items_in(member_of(from, "content")))
        each_object(&g->request->in, from, "content", read_block, g);
    else
        read_content(&g->request->in, from, "content", &g->text);
}

static void read_result(request *r, json_object *block)
{
    gathering result = {.request = r};
    const char *status = field_text(&r->in, block, "status").data;
    if (field_flag(&r->in, block, "is_error", false) || !strcmp(status, "failed"))
        append_line(&result.text, slice_of("[The tool failed.]"));
    if (!strcmp(status, "running"))
        append_line(&result.text, slice_of("[The tool is still running.]"));
    if (has_type(block, "tool_result"))
        gather(&result, block);
    else
        read_record(&r->in, member_of(block, "content"), &result.text);
    history_result(&r->history, field_text(&r->in, block, "tool_use_id").data,
                   buffer_slice(&result.text));
    buffer_free(&result.text);
}

static void read_use(request *r, json_object *block)
{
    json_object *input = member_of(block, "input");
    history_call(&r->history, field_text(&r->in, block, "id").data,
                 field_name(&r->in, block, "name"),
                 json_object_is_type(input, json_type_object) ? json_object_get(input) : NULL);
}

static void read_summary(request *r, json_object *compaction)
{
    slice summary = field_text(&r->in, compaction, "content");
    if (summary.length)
        history_user(&r->history, summary);
    each_object(&r->in, compaction, "tool_changes", change_tools, r);
}

/* Reads a block that is no text of its message, and returns whether it was one. The uses and
 * results of server tools, from a conversation that began elsewhere, are shown like any other. */
static bool read_event(request *r, json_object *block)
{
    const char *type = member_text(block, "type");
    if (text_ends_with(type, "tool_result"))
        read_result(r, block);
    else if (text_ends_with(type, "tool_use"))
        read_use(r, block);
    else if (is_tool_change(block))
        change_tools(r, block);
    else if (has_type(block, "compaction"))
        read_summary(r, block);
    else
        return has_type(block, "redacted_thinking") || has_type(block, "fallback") ||
               has_type(block, "mcp_tool_listing");
    return true;
}

static void read_block(void *context, json_object *block)
{
    gathering *g = context;
    request *r = g->request;
    if (read_event(r, block)) {
        g->has_more = true;
    } else if (has_type(block, "tool_reference")) {
        const char *name = field_name(&r->in, block, "tool_name");
        const known_tool *tool = toolset_find(&r->tools, NULL, name);
        if (tool)
            request_show_tool(r, tool, &g->text);
        else
            append_line(&g->text, slice_of(name));
    } else {
        read_part(&r->in, block, &g->text);
    }
}

static void read_assistant_block(void *context, json_object *block)
{
    request *r = context;
    if (has_type(block, "thinking")) {
        history_thinking(&r->history, field_text(&r->in, block, "thinking"));
    } else if (!read_event(r, block)) {
        buffer text = {0};
        read_part(&r->in, block, &text);
        history_assistant(&r->history, buffer_slice(&text));
        buffer_free(&text);
    }
}

/* ---- Messages */

typedef struct {
    request *request;
    size_t users_left; /* user messages that are still to come */
} message_reader;

static bool has_role(json_object *message, const char *role)
{
    return !strcmp(member_text(message, "role"), role);
}

static void read_system_message(const message_reader *reader, json_object *message)
{
    request *r = reader->request;
    gathering g = {.request = r};
    gather(&g, message);
    read_effort(r, field_object(&r->in, message, "output_config"), "effort");
    bool is_cleared = reader->users_left &&
                      slice_is(field_text(&r->in, message, "clear_at"), "next_user_message");
    if (g.text.length && !is_cleared)
        history_system(&r->history, buffer_slice(&g.text));
    buffer_free(&g.text);
}

static void read_message(void *context, json_object *message)
{
    message_reader *reader = context;
    request *r = reader->request;
    json_object *content = member_of(message, "content");
    field_name(&r->in, message, "role");
    if (!content && !member_of(message, "output_config"))
        refuse(&r->in, "content", "is required");
    if (has_role(message, "system")) {
        read_system_message(reader, message);
    } else if (has_role(message, "user")) {
        gathering g = {.request = r};
        reader->users_left--;
        gather(&g, message);
        if (g.text.length || !g.has_more)
            history_user(&r->history, buffer_slice(&g.text));
        buffer_free(&g.text);
    } else if (!has_role(message, "assistant")) {
        refuse(&r->in, "role", "must be user, assistant or system");
    } else if (is_string(content)) {
        history_assistant(&r->history, slice_of_string(content));
    } else {
        each_object(&r->in, message, "content", read_assistant_block, r);
    }
}

static void read_messages(request *r)
{
    message_reader reader = {.request = r};
    json_object *messages = field_array(&r->in, r->body, "messages");
    if (!items_in(messages))
        refuse(&r->in, "messages", "there are none");
    for (size_t i = 0; i < items_in(messages); i++)
        reader.users_left += has_role(item_of(messages, i), "user");
    each_object(&r->in, r->body, "messages", read_message, &reader);
    r->continues = r->history.in_turn && !r->history.calls;
}

void messages_read(request *r)
{
    field_reader *in = &r->in;
    refuse_unsupported(in, r->body, UNSUPPORTED);
    if (member_of(member_of(r->body, "resumption"), "token"))
        refuse(in, "resumption", "this server gives no tokens to resume with");
    set_thinking(r, false);
    read_thinking(r);
    json_object *config = field_object(in, r->body, "output_config");
    json_object *format = field_object(in, config, "format");
    read_effort(r, config, "effort");
    request_read_format(r, "output_format", field_object(in, r->body, "output_format"), NULL);
    request_read_format(r, "output_config.format", format, format);
    request_read_stops(r, "stop_sequences");
    request_read_cap(r, "max_tokens");

    each_object(in, r->body, "tools", read_tool, r);
    buffer system = {0};
    read_content(in, r->body, "system", &system);
    history_system(&r->history, buffer_slice(&system));
    buffer_free(&system);
    read_messages(r);
    read_tool_choice(r);
}

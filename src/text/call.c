/* call.c - a state machine with one function for each part of a call.
 *
 *   <tool_call> <function=NAME> <parameter=KEY> VALUE </parameter> ... </function> </tool_call>
 *   <tool_call> {"name": NAME, "arguments": {...}} </tool_call>
 *   <tool_call> [{"arguments": {...}, "name": NAME}, ...]
 *
 * A tag or a brace that is missing is supplied where only one reading is possible. */
#include "text/call.h"

/* A state's function returns the next state, or one of the last three. */
enum {
    OPENER,
    OPENING,
    XML_NAME,
    XML_BETWEEN,
    XML_KEY,
    XML_VALUE_START,
    XML_VALUE,
    JSON_BEFORE_KEY,
    JSON_KEY,
    JSON_COLON,
    JSON_BEFORE_VALUE,
    JSON_VALUE,
    JSON_AFTER_VALUE,
    CLOSING,
    LIST_ITEM,
    LIST_AFTER_ITEM,
    LIST_END,
    WAIT,
    COMPLETE,
    MALFORMED,
};

typedef struct {
    const char *tag;
    int state;
} choice;

static slice part(slice text, size_t from, size_t to)
{
    return (slice){text.data + from, to - from};
}

static bool skip_spaces(call_reader *r, slice text)
{
    while (r->at < text.length && json_is_space(text.data[r->at]))
        r->at++;
    return r->at < text.length;
}

/* Passes white space and one of the tags, whose list ends with NULL. */
static int choose(call_reader *r, slice text, const choice *choices)
{
    int next = MALFORMED;
    skip_spaces(r, text);
    for (; choices->tag; choices++) {
        tag_match match = tag_at(text, r->at, choices->tag);
        if (match == TAG_PRESENT) {
            r->at += strlen(choices->tag);
            r->start = r->at;
            return choices->state;
        }
        next = match == TAG_POSSIBLE ? WAIT : next;
    }
    return next;
}

static bool begin(call_reader *r, slice name)
{
    json_object *tool = tool_by_name(r->options->tools, name);
    if (r->begun || !name.length || !(tool || (r->options->any_tool && !r->bare)))
        return false;
    r->tool = tool;
    r->schema = member_of(tool, "parameters");
    r->begun = true;
    r->meant = !r->bare;
    r->named = r->at;
    buffer_append(&r->name, name.data, name.length);
    return true;
}

static int read_opener(call_reader *r, slice text)
{
    r->bare = tag_at(text, 0, TAG_CALL) != TAG_PRESENT;
    r->at = r->bare ? 0 : strlen(TAG_CALL);
    return OPENING;
}

static int read_opening(call_reader *r, slice text)
{
    static const choice choices[] = {
        {TAG_FUNCTION, XML_NAME}, {"{", JSON_BEFORE_KEY}, {"[", LIST_ITEM}, {0}};
    return choose(r, text, choices);
}

static int read_list_item(call_reader *r, slice text)
{
    r->listed = true;
    return choose(r, text, (choice[]){{"{", JSON_BEFORE_KEY}, {0}});
}

static int read_list_after_item(call_reader *r, slice text)
{
    int next = choose(r, text, (choice[]){{",", COMPLETE}, {"]", LIST_END}, {0}});
    r->has_next = next == COMPLETE;
    return next;
}

static int read_list_end(call_reader *r, slice text)
{
    return choose(r, text, (choice[]){{TAG_CALL_END, COMPLETE}, {0}}) == WAIT ? WAIT : COMPLETE;
}

/* JSON with neither tag is just JSON. */
static bool needs_closer(const call_reader *r)
{
    return r->bare && !r->is_xml;
}

static int read_closing(call_reader *r, slice text)
{
    int next = choose(r, text, (choice[]){{TAG_CALL_END, COMPLETE}, {"}", CLOSING}, {0}});
    if (next != MALFORMED || needs_closer(r))
        return next;
    /* Another call may follow, or a new line of prose. Anything else may be more of this call. */
    tag_match call = MAX(tag_at(text, r->at, TAG_CALL), tag_at(text, r->at, TAG_FUNCTION));
    if (call)
        return call == TAG_PRESENT ? COMPLETE : WAIT;
    return text.data[r->at - 1] == '\n' && !strchr("<,\"", text.data[r->at]) ? COMPLETE : MALFORMED;
}

/* The rest of a tag, up to its '>'. */
static int read_label(call_reader *r, slice text, slice *label)
{
    for (; r->at < text.length; r->at++) {
        char c = text.data[r->at];
        if (c == '>') {
            *label = json_trim(part(text, r->start, r->at++));
            return COMPLETE;
        }
        if (c == '<' || c == '\n' || (r->at - r->start > MAX_LABEL && (c & 0xC0) != 0x80))
            return MALFORMED;
    }
    return WAIT;
}

static int read_xml_name(call_reader *r, slice text)
{
    slice name;
    int next = read_label(r, text, &name);
    if (next != COMPLETE)
        return next;
    buffer_text(&r->arguments, "{");
    buffer_text(&r->given, "\n");
    r->is_xml = true;
    return begin(r, name) ? XML_BETWEEN : MALFORMED;
}

static bool has_all_required(const call_reader *r)
{
    json_object *required = member_of(r->schema, "required");
    for (size_t i = 0; i < items_in(required); i++)
        if (!argument_is_given(&r->given, slice_of_string(item_of(required, i))))
            return false;
    return true;
}

static int read_xml_between(call_reader *r, slice text)
{
    static const choice choices[] = {
        {TAG_PARAMETER, XML_KEY}, {TAG_FUNCTION_END, CLOSING}, {TAG_CALL_END, COMPLETE}, {0}};
    int next = choose(r, text, choices);
    r->meant |= next != MALFORMED && next != WAIT;
    if (next != MALFORMED || !r->has_arguments)
        return next;
    /* Only <tool_call> can be here. A call that breaks off short of what it needs was given up. */
    return has_all_required(r) ? COMPLETE : MALFORMED;
}

static void set_key(call_reader *r, slice key)
{
    buffer_truncate(&r->key, 0);
    buffer_append(&r->key, key.data, key.length);
}

static int read_xml_key(call_reader *r, slice text)
{
    slice key;
    int next = read_label(r, text, &key);
    if (next != COMPLETE)
        return next;
    buffer_text(&r->arguments, r->has_arguments ? "," : "");
    json_quote(&r->arguments, key);
    buffer_text(&r->arguments, ":");
    r->has_arguments = true;

    set_key(r, key);
    buffer_append(&r->given, key.data, key.length);
    buffer_text(&r->given, "\n");
    r->allowed = schema_member_types(r->schema, buffer_slice(&r->key).data);
    return XML_VALUE_START;
}

static int read_xml_value_start(call_reader *r, slice text)
{
    if (r->at == text.length)
        return WAIT;
    r->at += text.data[r->at] == '\n';
    r->scan = (argument_scan){.schema = r->schema,
                              .given = &r->given,
                              .enforced = r->options->enforced || member_is_true(r->tool, "strict"),
                              .start = r->at,
                              .at = r->at};
    r->first = r->at;
    r->sent = 0;
    return XML_VALUE;
}

static void send_as_string(call_reader *r, slice text)
{
    if (!r->sent) {
        buffer_text(&r->arguments, "\"");
        r->sent = r->scan.start;
    }
    json_escape(&r->arguments, part(text, r->sent, r->scan.at));
    r->sent = r->scan.at;
}

/* Whether the value is a string however it goes on, and so can go out as it forms. */
static bool is_surely_string(call_reader *r, slice text)
{
    unsigned others = argument_types(r->allowed);
    while (r->first < r->scan.at && json_is_space(text.data[r->first]))
        r->first++;
    if (r->first < r->scan.at && r->allowed & JSON_STRING)
        others &= types_beginning_with(text.data[r->first]);
    return !others;
}

static int end_xml_value(call_reader *r, slice text)
{
    if (!is_surely_string(r, text) &&
        argument_as_json(part(text, r->scan.start, r->scan.at), r->allowed, &r->json)) {
        buffer_append(&r->arguments, r->json.data, r->json.length);
    } else {
        send_as_string(r, text);
        buffer_text(&r->arguments, "\"");
    }
    r->at = r->scan.after;
    return XML_BETWEEN;
}

static int read_xml_value(call_reader *r, slice text)
{
    if (argument_ends(&r->scan, text, false))
        return end_xml_value(r, text);
    if (is_surely_string(r, text))
        send_as_string(r, text);
    return WAIT;
}

static int start_json(call_reader *r, slice text, int next)
{
    if (!skip_spaces(r, text))
        return WAIT;
    r->mender = (json_mender){0};
    r->sent = 0;
    r->allowed = JSON_ANY;
    buffer_truncate(&r->json, 0);
    return next;
}

/* One step through a value. Returns the state in hand if it took one. */
static int step_json(call_reader *r, slice text)
{
    /* A string that lacks its closing quote must not run on into the next call. */
    tag_match closer = r->mender.quote ? tag_at(text, r->at, "\n" TAG_CALL_END) : TAG_ABSENT;
    if (closer)
        return closer == TAG_PRESENT ? MALFORMED : WAIT;
    mend_result result = json_mend_step(&r->mender, text, &r->at, &r->json);
    if (r->json.failed || result == MEND_WAITS)
        return WAIT;
    bool is_complete = json_scan_complete(&r->mender.scanner);
    if (result == MEND_STOPPED)
        return is_complete ? COMPLETE : MALFORMED;
    return is_complete && r->json.data[0] == '"' ? COMPLETE : r->state;
}

static int read_json_before_key(call_reader *r, slice text)
{
    return start_json(r, text, JSON_KEY);
}

static int end_json_call(call_reader *r, int next)
{
    buffer_text(&r->arguments, r->has_arguments ? "" : "{");
    return !r->begun ? MALFORMED : r->listed && next == CLOSING ? LIST_AFTER_ITEM : next;
}

static int read_json_key(call_reader *r, slice text)
{
    if (!r->json.length && text.data[r->at] == '}')
        return JSON_AFTER_VALUE;
    int next = step_json(r, text);
    if (next != COMPLETE)
        return next;
    return json_unquote(buffer_slice(&r->json), &r->key) ? JSON_COLON : MALFORMED;
}

static int read_json_colon(call_reader *r, slice text)
{
    return choose(r, text, (choice[]){{":", JSON_BEFORE_VALUE}, {0}});
}

static int read_json_before_value(call_reader *r, slice text)
{
    return start_json(r, text, JSON_VALUE);
}

/* Some models give the arguments as a string that holds an object, or as null. */
static bool take_odd_arguments(call_reader *r)
{
    bool quoted = json_unquote(buffer_slice(&r->json), &r->key);
    slice object = json_trim(buffer_slice(quoted ? &r->key : &r->json));
    if (!object.length || slice_is(object, "null"))
        object = slice_of("{}");
    if (object.data[0] != '{' || !json_mend(object, &r->json))
        return false;
    buffer_append(&r->arguments, r->json.data, r->json.length - 1);
    return true;
}

static void send_json(call_reader *r, size_t end)
{
    buffer_append(&r->arguments, r->json.data + r->sent, end - r->sent);
    r->sent = end;
}

/* Sends on the object of arguments, after a step has added to it. A string waits if the schema
 * allows none there, since it may hold what the schema does allow. */
static void follow_arguments(call_reader *r)
{
    size_t last = r->json.length - 1;
    int depth = r->mender.scanner.depth;
    char sign = r->mender.quote || depth > 1 ? 0 : r->json.data[last];
    bool ends_member = !depth || sign == ',';
    while (r->member < last && json_is_space(r->json.data[r->member]))
        r->member++;
    slice member = part(buffer_slice(&r->json), MIN(r->member, last), last);
    bool waits = !(r->allowed & JSON_STRING) && (!member.length || member.data[0] == '"');
    buffer text = {0};
    if (sign == ':' && json_unquote(json_trim(member), &text))
        r->allowed = schema_member_types(r->schema, buffer_slice(&text).data);
    if (ends_member && waits && argument_as_json(member, r->allowed, &text)) {
        buffer_append(&r->arguments, text.data, text.length);
        r->sent = last;
    }
    r->json.failed |= text.failed;
    buffer_free(&text);
    if (ends_member)
        r->allowed = JSON_ANY;
    if (ends_member || sign == ':' || !last)
        r->member = last + 1;
    if (ends_member || !waits)
        send_json(r, last + (depth > 0));
}

static int read_json_value(call_reader *r, slice text)
{
    slice key = buffer_slice(&r->key);
    bool is_arguments = slice_is(key, "arguments") || slice_is(key, "parameters");
    if (is_arguments && r->has_arguments)
        return MALFORMED;
    size_t before = r->json.length;
    if (is_arguments && !before)
        r->arguments_start = r->at;
    int next = step_json(r, text);
    bool is_object = buffer_slice(&r->json).data[0] == '{';
    if (is_arguments && is_object && r->json.length > before)
        follow_arguments(r);
    if (next != COMPLETE)
        return next;
    r->has_arguments |= is_arguments;
    if (is_arguments)
        r->arguments_end = r->at;
    bool ok = true;
    if (is_arguments)
        ok = is_object || take_odd_arguments(r);
    else if (slice_is(key, "name"))
        ok = json_unquote(buffer_slice(&r->json), &r->key) && begin(r, buffer_slice(&r->key));
    return ok ? JSON_AFTER_VALUE : MALFORMED;
}

static int read_json_after_value(call_reader *r, slice text)
{
    static const choice choices[] = {
        {",", JSON_BEFORE_KEY}, {"}", CLOSING}, {TAG_CALL_END, COMPLETE}, {0}};
    int next = choose(r, text, choices);
    if (next == COMPLETE && !r->has_arguments)
        return MALFORMED;
    return next == CLOSING || next == COMPLETE ? end_json_call(r, next) : next;
}

static int (*const readers[])(call_reader *r, slice text) = {
    [OPENER] = read_opener,
    [OPENING] = read_opening,
    [XML_NAME] = read_xml_name,
    [XML_BETWEEN] = read_xml_between,
    [XML_KEY] = read_xml_key,
    [XML_VALUE_START] = read_xml_value_start,
    [XML_VALUE] = read_xml_value,
    [JSON_BEFORE_KEY] = read_json_before_key,
    [JSON_KEY] = read_json_key,
    [JSON_COLON] = read_json_colon,
    [JSON_BEFORE_VALUE] = read_json_before_value,
    [JSON_VALUE] = read_json_value,
    [JSON_AFTER_VALUE] = read_json_after_value,
    [CLOSING] = read_closing,
    [LIST_ITEM] = read_list_item,
    [LIST_AFTER_ITEM] = read_list_after_item,
    [LIST_END] = read_list_end,
};

reply_call call_so_far(const call_reader *r, slice text)
{
    return (reply_call){
        .tool = r->tool, .is_xml = r->is_xml, .rest = part(text, r->named, text.length)};
}

/* A listed call usually has its name last, so it is put as a judge expects it. */
static reply_call whole_call(call_reader *r, slice text)
{
    if (!r->listed)
        return call_so_far(r, part(text, 0, r->at));
    slice given = part(text, r->arguments_start, r->arguments_end);
    set_key(r, slice_of(",\"arguments\":"));
    if (r->has_arguments)
        buffer_append(&r->key, given.data, given.length);
    buffer_text(&r->key, r->has_arguments ? "}" : "{}}");
    return (reply_call){.tool = r->tool, .rest = buffer_slice(&r->key)};
}

static call_outcome complete(call_reader *r, slice text)
{
    const reply_options *o = r->options;
    if (o->admits && !o->admits(o->judge, whole_call(r, text)))
        return CALL_MALFORMED;
    r->meant = true;
    return CALL_COMPLETE;
}

call_outcome call_read(call_reader *r, slice text)
{
    int next;
    while ((next = readers[r->state](r, text)) < WAIT)
        r->state = next;
    return next == WAIT ? CALL_UNFINISHED : next == COMPLETE ? complete(r, text) : CALL_MALFORMED;
}

static bool lacks_only_closers(const call_reader *r)
{
    return r->state == CLOSING || r->state == LIST_AFTER_ITEM || r->state == LIST_END;
}

bool call_may_end(const call_reader *r, slice text)
{
    argument_scan scan = r->scan;
    if (r->state == XML_VALUE)
        return argument_ends(&scan, text, true);
    return lacks_only_closers(r) && r->at == text.length && !needs_closer(r);
}

call_outcome call_finish(call_reader *r, slice text)
{
    if (r->state == XML_VALUE && argument_ends(&r->scan, text, true))
        r->state = end_xml_value(r, text);
    call_outcome outcome = call_read(r, text);
    return outcome == CALL_UNFINISHED && lacks_only_closers(r) ? complete(r, text) : outcome;
}

void call_start(call_reader *r, const reply_options *options)
{
    *r = (call_reader){.options = options,
                       .name = r->name,
                       .arguments = r->arguments,
                       .key = r->key,
                       .given = r->given,
                       .json = r->json};
    buffer_truncate(&r->name, 0);
    buffer_truncate(&r->arguments, 0);
    buffer_truncate(&r->given, 0);
}

void call_start_next(call_reader *r)
{
    call_start(r, r->options);
    r->state = LIST_ITEM;
}

bool call_memory_ok(const call_reader *r, error *err)
{
    return buffer_ok(&r->name, err) && buffer_ok(&r->arguments, err) && buffer_ok(&r->key, err) &&
           buffer_ok(&r->given, err) && buffer_ok(&r->json, err);
}

void call_free(call_reader *r)
{
    buffer_free(&r->name);
    buffer_free(&r->arguments);
    buffer_free(&r->key);
    buffer_free(&r->given);
    buffer_free(&r->json);
}

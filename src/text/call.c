/* call.c - a state machine with one function for each part of a call.
 *
 *   <tool_call> <function=NAME> <parameter=KEY> VALUE </parameter> ... </function> </tool_call>
 *   <tool_call> {"name": NAME, "arguments": {...}} </tool_call> */
#include "text/call.h"

#include <math.h>
#include <stdlib.h>

#include "text/schema.h"
#include "text/utf8.h"

/* A state's function returns the next state, or one of the last three. */
enum {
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
    if (r->begun || !name.length || !(tool || r->options->any_tool))
        return false;
    r->schema = member_of(tool, "parameters");
    r->begun = true;
    buffer_append(&r->name, name.data, name.length);
    return true;
}

static int read_opening(call_reader *r, slice text)
{
    return choose(r, text, (choice[]){{TAG_FUNCTION, XML_NAME}, {"{", JSON_BEFORE_KEY}, {0}});
}

static int read_closing(call_reader *r, slice text)
{
    return choose(r, text, (choice[]){{TAG_CALL_END, COMPLETE}, {0}});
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
    return begin(r, name) ? XML_BETWEEN : MALFORMED;
}

static const choice after_parameter[] = {
    {TAG_PARAMETER, XML_KEY}, {TAG_FUNCTION_END, CLOSING}, {TAG_CALL_END, COMPLETE}, {0}};

static int read_xml_between(call_reader *r, slice text)
{
    return choose(r, text, after_parameter);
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
    unsigned types = schema_member_types(r->schema, buffer_slice(&r->key).data);
    r->types = types == JSON_ANY ? JSON_OBJECT | JSON_ARRAY : types & ~(unsigned)JSON_STRING;
    return XML_VALUE_START;
}

static int read_xml_value_start(call_reader *r, slice text)
{
    if (r->at == text.length)
        return WAIT;
    r->at += text.data[r->at] == '\n';
    r->start = r->at;
    r->sure = false;
    r->sent = 0;
    return XML_VALUE;
}

static unsigned types_beginning_with(char c)
{
    static const struct {
        const char *firsts;
        unsigned types;
    } starts[] = {{"{", JSON_OBJECT},
                  {"[", JSON_ARRAY},
                  {"-0123456789", JSON_NUMBER},
                  {"tfTF", JSON_BOOLEAN},
                  {"nN", JSON_NULL}};
    for (size_t i = 0; c && i < COUNT_OF(starts); i++)
        if (strchr(starts[i].firsts, c))
            return starts[i].types;
    return 0;
}

/* The value as JSON of one of `types`, which its first character has narrowed; or nothing. */
static slice typed_value(slice value, unsigned types)
{
    static const char *const python[][2] = {{"True", "true"}, {"False", "false"}, {"None", "null"}};
    for (size_t i = 0; i < COUNT_OF(python); i++)
        if (slice_is(value, python[i][0]))
            value = slice_of(python[i][1]);
    bool fits = types && json_is_valid(value);
    if (fits && types == JSON_INTEGER) {
        double number = strtod(value.data, NULL); /* white space or a tag follows it */
        fits = number == floor(number);
    }
    return fits ? value : slice_of("");
}

static void send_as_string(call_reader *r, slice text)
{
    if (!r->sent) {
        buffer_text(&r->arguments, "\"");
        r->sent = r->start;
    }
    json_escape(&r->arguments, part(text, r->sent, r->at));
    r->sent = r->at;
}

/* A value may itself hold the closing tag, so that counts only before what can follow it. */
static tag_match value_ends_at(slice text, size_t at, size_t *after)
{
    at += text.data[at] == '\n';
    tag_match match = tag_at(text, at, TAG_PARAMETER_END);
    if (match != TAG_PRESENT)
        return match;
    *after = past_spaces(text, at + strlen(TAG_PARAMETER_END));
    match = TAG_ABSENT;
    for (const choice *c = after_parameter; c->tag; c++)
        match = MAX(match, tag_at(text, *after, c->tag));
    return match;
}

static int read_xml_value(call_reader *r, slice text)
{
    tag_match end = TAG_POSSIBLE;
    size_t after = 0;
    for (; r->at < text.length && !(end = value_ends_at(text, r->at, &after)); r->at++) {
        if (!r->sure && !json_is_space(text.data[r->at])) {
            r->types &= types_beginning_with(text.data[r->at]);
            r->sure = true;
        }
    }
    if (end != TAG_PRESENT) {
        if (!r->types)
            send_as_string(r, text);
        return WAIT;
    }
    slice json = typed_value(json_trim(part(text, r->start, r->at)), r->types);
    if (json.length) {
        buffer_append(&r->arguments, json.data, json.length);
    } else {
        send_as_string(r, text);
        buffer_text(&r->arguments, "\"");
    }
    r->at = after;
    return XML_BETWEEN;
}

static int start_json(call_reader *r, slice text, int next)
{
    if (!skip_spaces(r, text))
        return WAIT;
    r->start = r->at;
    r->scanner = (json_scanner){0};
    return next;
}

static int scan_json(call_reader *r, slice text)
{
    for (; r->at < text.length; r->at++)
        if (!json_scan(&r->scanner, text.data[r->at]))
            return json_scan_complete(&r->scanner) ? COMPLETE : MALFORMED;
    return WAIT;
}

/* Decodes the value just scanned into `out`, if it is a string. */
static bool unquote(const call_reader *r, slice text, buffer *out)
{
    if (text.data[r->start] != '"')
        return false;
    buffer_truncate(out, 0);
    buffer_append(out, text.data + r->start, r->at - r->start);
    json_object *string = json_tokener_parse(buffer_slice(out).data);
    buffer_truncate(out, 0);
    utf8_append_valid(out, slice_of_string(string));
    json_object_put(string);
    return true;
}

static int read_json_before_key(call_reader *r, slice text)
{
    return start_json(r, text, JSON_KEY);
}

static int read_json_key(call_reader *r, slice text)
{
    int next = scan_json(r, text);
    if (next != COMPLETE)
        return next;
    return unquote(r, text, &r->key) ? JSON_COLON : MALFORMED;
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
static bool take_odd_arguments(call_reader *r, slice text)
{
    slice object =
        unquote(r, text, &r->key) ? json_trim(buffer_slice(&r->key)) : part(text, r->start, r->at);
    if (!object.length || slice_is(object, "null"))
        object = slice_of("{}");
    if (object.data[0] != '{' || !json_is_valid(object))
        return false;
    buffer_append(&r->arguments, object.data, object.length - 1);
    return true;
}

static int read_json_value(call_reader *r, slice text)
{
    slice key = buffer_slice(&r->key);
    bool is_arguments = slice_is(key, "arguments") || slice_is(key, "parameters");
    bool is_object = text.data[r->start] == '{';
    if (is_arguments && r->has_arguments)
        return MALFORMED;
    size_t from = r->at;
    int next = scan_json(r, text);
    if (is_arguments && is_object && r->at > from)
        buffer_append(&r->arguments, text.data + from, r->at - from - !r->scanner.depth);
    if (next != COMPLETE)
        return next;
    r->has_arguments |= is_arguments;
    bool ok = true;
    if (is_arguments)
        ok = is_object || take_odd_arguments(r, text);
    else if (slice_is(key, "name"))
        ok = unquote(r, text, &r->key) && begin(r, buffer_slice(&r->key));
    return ok ? JSON_AFTER_VALUE : MALFORMED;
}

static int read_json_after_value(call_reader *r, slice text)
{
    int next = choose(r, text, (choice[]){{",", JSON_BEFORE_KEY}, {"}", CLOSING}, {0}});
    if (next != CLOSING)
        return next;
    buffer_text(&r->arguments, r->has_arguments ? "" : "{");
    return r->begun ? CLOSING : MALFORMED;
}

static int (*const readers[])(call_reader *r, slice text) = {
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
};

call_outcome call_read(call_reader *r, slice text)
{
    int next;
    while ((next = readers[r->state](r, text)) < WAIT)
        r->state = next;
    return next == WAIT ? CALL_UNFINISHED : next == COMPLETE ? CALL_COMPLETE : CALL_MALFORMED;
}

bool call_lacks_only_tag(const call_reader *r, slice text)
{
    return r->state == CLOSING && r->at == text.length;
}

void call_start(call_reader *r, const reply_options *options)
{
    *r = (call_reader){.at = strlen(TAG_CALL),
                       .options = options,
                       .name = r->name,
                       .arguments = r->arguments,
                       .key = r->key};
    buffer_truncate(&r->name, 0);
    buffer_truncate(&r->arguments, 0);
}

void call_free(call_reader *r)
{
    buffer_free(&r->name);
    buffer_free(&r->arguments);
    buffer_free(&r->key);
}

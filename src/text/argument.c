#include "text/argument.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/libc.h"
#include "text/json_mend.h"

/* ---- Where a value ends */

typedef struct {
    slice text;
    bool whole;
} source;

static tag_match match_at(source in, size_t at, const char *tag)
{
    tag_match match = tag_at(in.text, at, tag);
    return match == TAG_POSSIBLE && in.whole ? TAG_ABSENT : match;
}

/* <tool_call> and the first token of either form. */
static tag_match opener_at(source in, size_t at)
{
    tag_match match = match_at(in, at, TAG_CALL);
    if (match != TAG_PRESENT)
        return match;
    at = past_spaces(in.text, at + strlen(TAG_CALL));
    return MAX(match_at(in, at, TAG_FUNCTION), match_at(in, at, "{"));
}

/* </function>, </tool_call> or both. */
static tag_match closer_at(source in, size_t at, size_t *after)
{
    tag_match function = match_at(in, at, TAG_FUNCTION_END);
    if (function == TAG_PRESENT) {
        *after = at + strlen(TAG_FUNCTION_END);
        at = past_spaces(in.text, *after);
    }
    tag_match call = match_at(in, at, TAG_CALL_END);
    if (call == TAG_PRESENT)
        *after = at + strlen(TAG_CALL_END);
    return call ? call : function;
}

/* A value may itself hold </parameter>, so that counts only before what can follow it. */
static tag_match closed_at(argument_scan *s, source in, size_t at)
{
    static const char *const followers[] = {TAG_PARAMETER, TAG_FUNCTION_END, TAG_CALL_END};
    tag_match match = match_at(in, at, TAG_PARAMETER_END);
    if (match != TAG_PRESENT)
        return match;
    s->after = past_spaces(in.text, at + strlen(TAG_PARAMETER_END));
    match = opener_at(in, s->after);
    for (size_t i = 0; i < COUNT_OF(followers); i++)
        match = MAX(match, match_at(in, s->after, followers[i]));
    return match;
}

bool argument_is_given(const buffer *given, slice key)
{
    char line[MAX_LABEL + 8];
    int length =
        snprintf(line, sizeof line, "\n%.*s\n", (int)MIN(key.length, MAX_LABEL + 4), key.data);
    return slice_find(buffer_slice(given), (slice){line, (size_t)length});
}

/* Another of the tool's parameters, which has no value yet. */
static tag_match next_parameter_at(argument_scan *s, source in, size_t at)
{
    tag_match match = match_at(in, at, TAG_PARAMETER);
    if (match != TAG_PRESENT)
        return match;
    char key[MAX_LABEL + 1];
    size_t from = at + strlen(TAG_PARAMETER), length = 0;
    for (; length < MAX_LABEL && !match_at(in, from + length, ">"); length++) {
        if (from + length == in.text.length)
            return TAG_ABSENT;
        key[length] = in.text.data[from + length];
    }
    key[length] = 0;
    match = match_at(in, from + length, ">");
    if (match != TAG_PRESENT)
        return match;
    s->after = at;
    bool is_due =
        schema_names_member(s->schema, key) && !argument_is_given(s->given, slice_of(key));
    return is_due ? TAG_PRESENT : TAG_ABSENT;
}

/* Whether another call or the end of the text comes before any </parameter>. */
static tag_match stays_unclosed(argument_scan *s, source in, size_t from)
{
    for (s->looked = MAX(s->looked, from); s->looked < in.text.length; s->looked++) {
        tag_match closed = match_at(in, s->looked, TAG_PARAMETER_END);
        tag_match next = MAX(opener_at(in, s->looked), match_at(in, s->looked, "\n" TAG_FUNCTION));
        if (closed == TAG_PRESENT)
            return TAG_ABSENT;
        if (closed || next)
            return MAX(closed, next);
    }
    return in.whole ? TAG_PRESENT : TAG_POSSIBLE;
}

/* The call's own closing tags. Prose may follow them only if both are there, as a model sets them.
 */
static tag_match call_closed_at(argument_scan *s, source in, size_t at, bool starts_line)
{
    size_t after = 0;
    tag_match match = closer_at(in, at, &after);
    if (match != TAG_PRESENT)
        return match;
    s->after = at;
    if (starts_line && after - at >= strlen(TAG_FUNCTION_END TAG_CALL_END))
        return s->enforced ? TAG_PRESENT : stays_unclosed(s, in, after);
    after = past_spaces(in.text, after);
    return after == in.text.length && in.whole ? TAG_PRESENT : opener_at(in, after);
}

/* Passes a tag of a call that the value quotes, so that it cannot end the value. */
static tag_match pass_quoted_tag(argument_scan *s, source in, size_t at, bool starts_line)
{
    size_t after = at + 1;
    tag_match match;
    if (!s->quoting) {
        match = MAX(opener_at(in, at), starts_line ? match_at(in, at, TAG_FUNCTION) : TAG_ABSENT);
        s->quoting = match == TAG_PRESENT ? QUOTING_CALL : NOT_QUOTING;
    } else if ((match = closer_at(in, at, &after)) == TAG_PRESENT) {
        s->quoting = NOT_QUOTING;
    } else {
        bool in_value = s->quoting == QUOTING_VALUE;
        match = MAX(match, match_at(in, at, in_value ? TAG_PARAMETER_END : TAG_PARAMETER));
        if (match == TAG_PRESENT)
            s->quoting = in_value ? QUOTING_CALL : QUOTING_VALUE;
    }
    s->at = match == TAG_PRESENT ? after : s->at;
    return match;
}

static tag_match end_at(argument_scan *s, source in, size_t at, bool starts_line)
{
    tag_match match = s->quoting == QUOTING_VALUE ? TAG_ABSENT : closed_at(s, in, at);
    if (!match && !s->quoting && starts_line)
        match = next_parameter_at(s, in, at);
    return match || s->quoting ? match : call_closed_at(s, in, at, starts_line);
}

bool argument_ends(argument_scan *s, slice text, bool whole)
{
    source in = {.text = text, .whole = whole};
    while (s->at < text.length) {
        size_t tag = s->at + (text.data[s->at] == '\n');
        bool starts_line = tag > s->at || tag == s->start;
        tag_match match = match_at(in, tag, "<");
        if (match == TAG_PRESENT) {
            match = end_at(s, in, tag, starts_line);
            if (match)
                return match == TAG_PRESENT;
            match = pass_quoted_tag(s, in, tag, starts_line);
        }
        if (match == TAG_POSSIBLE)
            return false;
        if (match == TAG_ABSENT)
            s->at += tag < text.length && text.data[tag] == '<' ? tag + 1 - s->at : 1;
    }
    return false;
}

/* ---- What a value stands for */

unsigned argument_types(unsigned allowed)
{
    return allowed == JSON_ANY ? JSON_OBJECT | JSON_ARRAY : allowed & ~(unsigned)JSON_STRING;
}

unsigned types_beginning_with(char c)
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

static bool take_exact(slice value, buffer *out)
{
    static const char *const python[][2] = {{"True", "true"}, {"False", "false"}, {"None", "null"}};
    value = json_trim(value);
    for (size_t i = 0; i < COUNT_OF(python); i++)
        if (slice_is(value, python[i][0]))
            value = slice_of(python[i][1]);
    buffer_truncate(out, 0);
    buffer_append(out, value.data, value.length);
    return json_is_valid(value);
}

static bool take_mended(slice value, buffer *out)
{
    if (!json_mend(value, out))
        return false;
    if (out->data[0] != '"')
        return true;
    buffer inside = {0};
    json_unquote(buffer_slice(out), &inside);
    bool ok = json_mend(buffer_slice(&inside), out);
    out->failed |= inside.failed;
    buffer_free(&inside);
    return ok;
}

bool argument_as_json(slice value, unsigned allowed, buffer *out)
{
    if (!(allowed & JSON_STRING ? take_exact : take_mended)(value, out))
        return false;
    const char *json = buffer_slice(out).data;
    unsigned types = argument_types(allowed) & types_beginning_with(*json);
    double number = types == JSON_INTEGER ? strtod(json, NULL) : 0;
    return types && number == floor(number);
}

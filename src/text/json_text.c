#include "text/json_text.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "format/json_file.h"
#include "text/utf8.h"

enum {
    VALUE,
    ITEM_OR_END,
    KEY_OR_END,
    KEY,
    COLON,
    AFTER_VALUE,
    STRING,
    ESCAPE,
    HEX,
    LITERAL,
    /* The parts of a number, named by what was read last. */
    MINUS,
    ZERO,
    DIGIT,
    DECIMAL_POINT,
    FRACTION,
    EXPONENT_MARK,
    EXPONENT_SIGN,
    EXPONENT,
};

#define DIGITS "0123456789"

static const struct {
    int from, to;
    const char *on;
} number_moves[] = {
    {VALUE, MINUS, "-"},
    {VALUE, ZERO, "0"},
    {VALUE, DIGIT, DIGITS},
    {MINUS, ZERO, "0"},
    {MINUS, DIGIT, DIGITS},
    {ZERO, DECIMAL_POINT, "."},
    {ZERO, EXPONENT_MARK, "eE"},
    {DIGIT, DIGIT, DIGITS},
    {DIGIT, DECIMAL_POINT, "."},
    {DIGIT, EXPONENT_MARK, "eE"},
    {DECIMAL_POINT, FRACTION, DIGITS},
    {FRACTION, FRACTION, DIGITS},
    {FRACTION, EXPONENT_MARK, "eE"},
    {EXPONENT_MARK, EXPONENT_SIGN, "+-"},
    {EXPONENT_MARK, EXPONENT, DIGITS},
    {EXPONENT_SIGN, EXPONENT, DIGITS},
    {EXPONENT, EXPONENT, DIGITS},
};

bool json_is_space(char c)
{
    return c == ' ' || c == '\n' || c == '\t' || c == '\r';
}

slice json_trim(slice text)
{
    while (text.length && json_is_space(text.data[0]))
        text = (slice){text.data + 1, text.length - 1};
    while (text.length && json_is_space(text.data[text.length - 1]))
        text.length--;
    return text;
}

static bool move(json_scanner *s, int state)
{
    s->state = state;
    return true;
}

static bool scan_number(json_scanner *s, int from, char c)
{
    for (size_t i = 0; c && i < COUNT_OF(number_moves); i++)
        if (number_moves[i].from == from && strchr(number_moves[i].on, c))
            return move(s, number_moves[i].to);
    return false;
}

static bool scan_value(json_scanner *s, char c)
{
    if (c == '{' || c == '[') {
        if (s->depth == JSON_MAX_DEPTH)
            return false;
        s->in_object[s->depth++] = c == '{';
        return move(s, c == '{' ? KEY_OR_END : ITEM_OR_END);
    }
    s->in_key = false;
    s->word = c == 't' ? "rue" : c == 'f' ? "alse" : c == 'n' ? "ull" : NULL;
    if (s->word)
        return move(s, LITERAL);
    return c == '"' ? move(s, STRING) : scan_number(s, VALUE, c);
}

static bool scan_key(json_scanner *s, char c)
{
    s->in_key = true;
    return c == '"' && move(s, STRING);
}

static bool scan_end(json_scanner *s, char c)
{
    if (c != (s->in_object[s->depth - 1] ? '}' : ']'))
        return false;
    s->depth--;
    return move(s, AFTER_VALUE);
}

static bool scan_after_value(json_scanner *s, char c)
{
    if (!s->depth)
        return false;
    if (c == ',')
        return move(s, s->in_object[s->depth - 1] ? KEY : VALUE);
    return json_is_space(c) ? move(s, AFTER_VALUE) : scan_end(s, c);
}

static bool value_may_end(int state)
{
    return state == AFTER_VALUE || state == ZERO || state == DIGIT || state == FRACTION ||
           state == EXPONENT;
}

bool json_scan(json_scanner *s, char c)
{
    if (s->state <= AFTER_VALUE && json_is_space(c))
        return s->depth;
    switch (s->state) {
    case VALUE:
        return scan_value(s, c);
    case ITEM_OR_END:
        return scan_end(s, c) || scan_value(s, c);
    case KEY_OR_END:
        return scan_end(s, c) || scan_key(s, c);
    case KEY:
        return scan_key(s, c);
    case COLON:
        return c == ':' && move(s, VALUE);
    case STRING:
        if (c == '"')
            return move(s, s->in_key ? COLON : AFTER_VALUE);
        return c == '\\' ? move(s, ESCAPE) : (uint8_t)c >= ' ';
    case ESCAPE:
        s->hex_digits = 4;
        return c && strchr("\"\\/bfnrtu", c) && move(s, c == 'u' ? HEX : STRING);
    case HEX:
        return isxdigit((uint8_t)c) && move(s, --s->hex_digits ? HEX : STRING);
    case LITERAL:
        return s->word && c == *s->word && move(s, *++s->word ? LITERAL : AFTER_VALUE);
    default:
        return scan_number(s, s->state, c) || (value_may_end(s->state) && scan_after_value(s, c));
    }
}

bool json_scan_complete(const json_scanner *s)
{
    return !s->depth && value_may_end(s->state);
}

bool json_is_valid(slice text)
{
    json_scanner s = {0};
    for (size_t at = 0; at < text.length; at++)
        if (!json_scan(&s, text.data[at]))
            return false;
    return json_scan_complete(&s);
}

bool json_escape_of(char byte, char out[JSON_ESCAPE_BYTES])
{
    static const char letters[] = {['\b'] = 'b', ['\f'] = 'f', ['\n'] = 'n', ['\r'] = 'r',
                                   ['\t'] = 't', ['"'] = '"',  ['\\'] = '\\'};
    uint8_t c = (uint8_t)byte;
    if (c < sizeof letters && letters[c])
        memcpy(out, (char[]){'\\', letters[c], 0}, 3);
    else if (c < ' ')
        snprintf(out, JSON_ESCAPE_BYTES, "\\u%04x", c);
    else
        return false;
    return true;
}

void json_escape(buffer *out, slice text)
{
    char escape[JSON_ESCAPE_BYTES];
    for (size_t at = 0; at < text.length; at++) {
        if (json_escape_of(text.data[at], escape))
            buffer_text(out, escape);
        else
            buffer_append(out, text.data + at, 1);
    }
}

void json_quote(buffer *out, slice text)
{
    buffer_text(out, "\"");
    json_escape(out, text);
    buffer_text(out, "\"");
}

bool json_unquote(slice json, buffer *out)
{
    if (!slice_starts_with(json, "\""))
        return false;
    buffer_truncate(out, 0);
    buffer_append(out, json.data, json.length);
    json_object *string = json_tokener_parse(buffer_slice(out).data);
    buffer_truncate(out, 0);
    utf8_append_valid(out, slice_of_string(string));
    json_object_put(string);
    return true;
}

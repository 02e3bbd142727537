#include "base/buffer.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Makes room for `more` bytes and a NUL. */
static bool reserve(buffer *b, size_t more)
{
    if (b->failed || more < b->capacity - b->length)
        return !b->failed;
    size_t capacity = 2 * (b->length + more) + 64;
    char *data = more < SIZE_MAX / 8 ? realloc(b->data, capacity) : NULL;
    if (data) {
        b->data = data;
        b->capacity = capacity;
    }
    b->failed = !data;
    return data;
}

void buffer_append(buffer *b, const void *bytes, size_t length)
{
    if (!reserve(b, length))
        return;
    if (length)
        memcpy(b->data + b->length, bytes, length);
    b->length += length;
    b->data[b->length] = 0;
}

void buffer_text(buffer *b, const char *text)
{
    buffer_append(b, text, strlen(text));
}

void buffer_printf(buffer *b, const char *format, ...)
{
    va_list args, again;
    va_start(args, format);
    va_copy(again, args);
    size_t length = (size_t)vsnprintf(NULL, 0, format, args);
    if (reserve(b, length))
        b->length += (size_t)vsnprintf(b->data + b->length, length + 1, format, again);
    va_end(again);
    va_end(args);
}

void buffer_truncate(buffer *b, size_t length)
{
    b->length = length;
    if (b->data)
        b->data[length] = 0;
}

bool buffer_ok(const buffer *b, error *err)
{
    return !b->failed || error_set(err, "out of memory after %zu bytes", b->length);
}

void buffer_free(buffer *b)
{
    free(b->data);
    *b = (buffer){0};
}

slice buffer_slice(const buffer *b)
{
    return (slice){b->data ? b->data : "", b->length};
}

slice slice_of(const char *text)
{
    return (slice){text, strlen(text)};
}

bool slice_take(slice *rest, char separator, slice *item)
{
    if (!rest->data)
        return false;
    const char *end = memchr(rest->data, separator, rest->length);
    *item = (slice){rest->data, end ? (size_t)(end - rest->data) : rest->length};
    *rest = end ? (slice){end + 1, rest->length - item->length - 1} : (slice){0};
    return true;
}

slice slice_trim(slice s)
{
    while (s.length && isspace((unsigned char)s.data[0]))
        s = (slice){s.data + 1, s.length - 1};
    while (s.length && isspace((unsigned char)s.data[s.length - 1]))
        s.length--;
    return s;
}

bool text_ends_with(const char *text, const char *suffix)
{
    return strlen(text) >= strlen(suffix) && !strcmp(text + strlen(text) - strlen(suffix), suffix);
}

bool slice_is(slice s, const char *text)
{
    return s.length == strlen(text) && (!s.length || !memcmp(s.data, text, s.length));
}

bool slice_starts_with(slice s, const char *start)
{
    return slice_is((slice){s.data, MIN(s.length, strlen(start))}, start);
}

int slice_order(slice a, slice b)
{
    int order = memcmp(a.data, b.data, MIN(a.length, b.length));
    return order ? order : (a.length > b.length) - (a.length < b.length);
}

static int ascii_lower(char c)
{
    return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
}

bool slice_starts_with_nocase(slice s, const char *start)
{
    for (size_t i = 0; start[i]; i++)
        if (i == s.length || ascii_lower(s.data[i]) != ascii_lower(start[i]))
            return false;
    return true;
}

bool text_is_nocase(const char *text, const char *other)
{
    return strlen(text) == strlen(other) && slice_starts_with_nocase(slice_of(text), other);
}

#include "text/jinja/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <utf8proc.h>

#include "base/libc.h"

/* Bytes that count as one step: when the C library scans them, and when we decode them. */
enum { SCANNED_PER_STEP = 256, DECODED_PER_STEP = 16 };

text text_literal(const char *literal)
{
    return (text){literal, strlen(literal), NULL};
}

text text_part(text t, size_t from, size_t to)
{
    return (text){t.data + from, to - from, t.origins ? t.origins + from : NULL};
}

bool text_is(text t, const char *literal)
{
    return slice_is((slice){t.data, t.length}, literal);
}

int text_compare(job *j, text a, text b)
{
    job_spend(j, MIN(a.length, b.length) / SCANNED_PER_STEP);
    return slice_order((slice){a.data, a.length}, (slice){b.data, b.length});
}

const char *text_terminated(job *j, text t)
{
    return memcpy(JOB_NEW(j, char, t.length + 1), t.data, t.length);
}

int32_t text_next(text t, size_t *at)
{
    int32_t c;
    utf8proc_ssize_t length =
        utf8proc_iterate((const uint8_t *)t.data + *at, (utf8proc_ssize_t)(t.length - *at), &c);
    *at += (size_t)MAX(length, 1);
    return c;
}

static bool continues_char(char byte)
{
    return (byte & 0xC0) == 0x80;
}

size_t text_count(job *j, text t)
{
    job_spend(j, t.length / DECODED_PER_STEP);
    size_t count = 0;
    for (size_t at = 0; at < t.length; at++)
        count += !continues_char(t.data[at]);
    return count;
}

size_t text_offset(job *j, text t, size_t position)
{
    size_t at = 0;
    while (at < t.length && (continues_char(t.data[at]) || position--))
        at++;
    job_spend(j, at / DECODED_PER_STEP);
    return at;
}

size_t text_find(job *j, text t, text part, size_t from)
{
    const char *found =
        slice_find((slice){t.data + from, t.length - from}, (slice){part.data, part.length});
    size_t end = found ? (size_t)(found - t.data) : t.length;
    job_spend(j, 1 + (end - from + part.length) / SCANNED_PER_STEP);
    return found ? end : NOT_FOUND;
}

size_t text_find_last(job *j, text t, text part)
{
    if (!part.length)
        return t.length;
    size_t starts = t.length < part.length ? 0 : t.length - part.length + 1;
    job_spend(j, 1 + starts / SCANNED_PER_STEP);
    for (size_t at = starts; at--;) {
        if (t.data[at] != part.data[0])
            continue;
        job_spend(j, 1 + part.length / SCANNED_PER_STEP);
        if (!memcmp(t.data + at, part.data, part.length))
            return at;
    }
    return NOT_FOUND;
}

bool is_python_space(int32_t c)
{
    if (c < 0xA0)
        return (c >= '\t' && c <= '\r') || (c >= 0x1C && c <= ' ') || c == 0x85;
    return c == 0x2028 || c == 0x2029 || utf8proc_category(c) == UTF8PROC_CATEGORY_ZS;
}

/* The length of the first character if it is to be stripped, and otherwise 0. */
static size_t strippable(job *j, text t, const text *set)
{
    size_t length = 0;
    int32_t c = text_next(t, &length);
    bool found =
        set ? text_find(j, *set, text_part(t, 0, length), 0) != NOT_FOUND : is_python_space(c);
    return found ? length : 0;
}

text text_strip(job *j, text t, const text *set, text_ends ends)
{
    size_t before = t.length, length;
    while (ends & LEFT && t.length && (length = strippable(j, t, set)))
        t = text_part(t, length, t.length);
    while (ends & RIGHT && t.length) {
        size_t last = t.length - 1;
        while (last && continues_char(t.data[last]))
            last--;
        if (!strippable(j, text_part(t, last, t.length), set))
            break;
        t.length = last;
    }
    job_spend(j, (before - t.length) / DECODED_PER_STEP);
    return t;
}

static void reserve(writer *w, size_t more)
{
    if (more <= w->capacity - w->length)
        return;
    if (more > JINJA_MAX_TEXT - w->length)
        job_fail(w->job, "the template makes more than %d MiB of text", JINJA_MAX_TEXT >> 20);
    w->capacity = MIN(2 * w->length + more, (size_t)JINJA_MAX_TEXT);
    char *data = JOB_NEW(w->job, char, 2 * w->capacity);
    if (w->length) {
        memcpy(data, w->data, w->length);
        memcpy(data + w->capacity, w->origins, w->length);
    }
    w->data = data;
    w->origins = (uint8_t *)data + w->capacity;
}

void write_text(writer *w, text t)
{
    if (!t.length)
        return;
    reserve(w, t.length);
    memcpy(w->data + w->length, t.data, t.length);
    if (t.origins)
        memcpy(w->origins + w->length, t.origins, t.length);
    w->length += t.length;
}

void write_literal(writer *w, const char *literal)
{
    write_text(w, text_literal(literal));
}

void write_char(writer *w, int32_t c, text_origin origin)
{
    uint8_t bytes[4], origins[4];
    memset(origins, (int)origin, sizeof origins);
    size_t length = (size_t)utf8proc_encode_char(utf8proc_codepoint_valid(c) ? c : 0xFFFD, bytes);
    write_text(w, (text){(const char *)bytes, length, origins});
}

void write_format(writer *w, const char *format, ...)
{
    char short_text[64];
    va_list args;
    va_start(args, format);
    vsnprintf(short_text, sizeof short_text, format, args);
    va_end(args);
    write_literal(w, short_text);
}

text written(const writer *w)
{
    return (text){w->data ? w->data : "", w->length, w->origins};
}

text text_join(job *j, text a, text b)
{
    writer w = {.job = j};
    reserve(&w, a.length + b.length);
    write_text(&w, a);
    write_text(&w, b);
    return written(&w);
}

text text_import(job *j, slice bytes, text_origin origin)
{
    writer w = {.job = j};
    size_t start = 0;
    for (size_t at = 0; at < bytes.length;) {
        int length = utf8_measure((slice){bytes.data + at, bytes.length - at});
        if (length > 0) {
            at += (size_t)length;
            continue;
        }
        write_text(&w, (text){bytes.data + start, at - start, NULL});
        write_literal(&w, UTF8_REPLACEMENT);
        at = length ? at + (size_t)-length : bytes.length;
        start = at;
    }
    write_text(&w, (text){bytes.data + start, bytes.length - start, NULL});
    if (w.length)
        memset(w.origins, (int)origin, w.length);
    return written(&w);
}

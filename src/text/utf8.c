#include "text/utf8.h"

#include <string.h>

int utf8_measure(slice text)
{
    const uint8_t *bytes = (const uint8_t *)text.data, lead = bytes[0];
    if (lead < 0x80)
        return 1;
    if (lead < 0xC2 || lead > 0xF4)
        return -1;
    /* The second byte's range rules out long forms, surrogates and what lies past U+10FFFF. */
    uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    int length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
    for (int i = 1; i < length; i++) {
        if ((size_t)i == text.length)
            return 0;
        if (bytes[i] < low || bytes[i] > high)
            return -i;
        low = 0x80;
        high = 0xBF;
    }
    return length;
}

void utf8_stream_feed(utf8_stream *s, slice bytes, buffer *out)
{
    size_t at = 0;
    while (s->n_held && at < bytes.length) {
        s->held[s->n_held++] = bytes.data[at];
        int length = utf8_measure((slice){s->held, (size_t)s->n_held});
        if (length < 0) {
            utf8_stream_finish(s, out);
            break;
        }
        at++;
        if (length) {
            buffer_append(out, s->held, (size_t)length);
            s->n_held = 0;
        }
    }
    while (at < bytes.length) {
        size_t start = at;
        int length = 1;
        while (at < bytes.length &&
               (length = utf8_measure((slice){bytes.data + at, bytes.length - at})) > 0)
            at += (size_t)length;
        buffer_append(out, bytes.data + start, at - start);
        if (length < 0) {
            buffer_text(out, UTF8_REPLACEMENT);
            at += (size_t)-length;
        } else if (!length) {
            s->n_held = (int)(bytes.length - at);
            memcpy(s->held, bytes.data + at, bytes.length - at);
            return;
        }
    }
}

void utf8_stream_finish(utf8_stream *s, buffer *out)
{
    if (s->n_held)
        buffer_text(out, UTF8_REPLACEMENT);
    s->n_held = 0;
}

void utf8_append_valid(buffer *out, slice text)
{
    utf8_stream stream = {0};
    utf8_stream_feed(&stream, text, out);
    utf8_stream_finish(&stream, out);
}

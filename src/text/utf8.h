/* utf8.h - making bytes into valid UTF-8, whole or as they arrive.
 *
 * Each longest prefix of a character that leads nowhere becomes one U+FFFD, as in Python and in
 * browsers. NUL is an ordinary character. */
#pragma once
#include "base/buffer.h"

#define UTF8_REPLACEMENT "\xEF\xBF\xBD"

/* The bytes of the first character of `text`, which is not empty. If they are no character, the
 * negated count of bytes to replace; 0 if the text ends inside a character. */
int utf8_measure(slice text);

void utf8_append_valid(buffer *out, slice text);

/* The start of a character whose rest is yet to come. A zeroed stream is empty and ready. */
typedef struct {
    char held[4];
    int n_held;
} utf8_stream;

/* Appends the characters that `bytes` complete. */
void utf8_stream_feed(utf8_stream *s, slice bytes, buffer *out);
/* Appends U+FFFD if a character is unfinished, and leaves the stream empty. */
void utf8_stream_finish(utf8_stream *s, buffer *out);

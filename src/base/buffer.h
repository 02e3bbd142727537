/* buffer.h - bytes that grow. A zeroed buffer is empty and ready.
 *
 * A failed growth is remembered and later appends do nothing, so a writer appends freely and asks
 * buffer_ok once at the end. */
#pragma once
#include "base/error.h"

typedef struct {
    char *data; /* NULL until the first append; after it, data[length] is NUL */
    size_t length, capacity;
    bool failed;
} buffer;

/* Bytes that someone else owns. They need not end in NUL, and may hold one. */
typedef struct {
    const char *data;
    size_t length;
} slice;

void buffer_append(buffer *b, const void *bytes, size_t length);
void buffer_text(buffer *b, const char *text);
void buffer_printf(buffer *b, const char *format, ...) __attribute__((format(printf, 2, 3)));
void buffer_truncate(buffer *b, size_t length); /* length is at most b->length */
bool buffer_ok(const buffer *b, error *err);
void buffer_free(buffer *b); /* leaves it empty and ready */

slice buffer_slice(const buffer *b); /* data is never NULL */
slice slice_of(const char *text);
slice slice_trim(slice s); /* less the white space at either end */

/* Takes what comes before the next separator, which may be empty. False once the last is taken, and
 * for a `rest` whose data is NULL. */
bool slice_take(slice *rest, char separator, slice *item);

#define EACH_PART(item, text, separator) \
    for (slice item, item##_rest = slice_of(text); slice_take(&item##_rest, separator, &(item));)

bool text_ends_with(const char *text, const char *suffix);
bool slice_is(slice s, const char *text);
bool slice_starts_with(slice s, const char *start);
int slice_order(slice a, slice b); /* as strcmp */

/* Both ignore the case of ASCII letters, in any locale. */
bool text_is_nocase(const char *text, const char *other);
bool slice_starts_with_nocase(slice s, const char *start);

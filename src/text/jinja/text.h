/* text.h - the interpreter's strings: valid UTF-8 that remembers who wrote each byte.
 *
 * Cutting, joining and quoting all carry the origins along, so however a template reworks a user's
 * text, the tokenizer can still tell it from the template's own markers. */
#pragma once
#include "text/job.h"
#include "text/tokenizer.h"

enum { JINJA_MAX_TEXT = 64 << 20 }; /* bytes of the output, and of any one string */

typedef struct {
    const char *data; /* never NULL */
    size_t length;
    const uint8_t *origins; /* [length] text_origin; NULL if all is the template's */
} text;

text text_literal(const char *literal);
/* A copy, with invalid UTF-8 replaced. */
text text_import(job *j, slice bytes, text_origin origin);
text text_part(text t, size_t from, size_t to); /* in bytes */
bool text_is(text t, const char *literal);
int text_compare(job *j, text a, text b);
const char *text_terminated(job *j, text t); /* a copy with a NUL after it */

/* The character at byte `*at`, which moves past it. */
int32_t text_next(text t, size_t *at);
size_t text_count(job *j, text t);                   /* of characters */
size_t text_offset(job *j, text t, size_t position); /* of that character, in bytes */

/* The byte offset of `part` at or after `from`, or NOT_FOUND. */
size_t text_find(job *j, text t, text part, size_t from);
size_t text_find_last(job *j, text t, text part);
#define NOT_FOUND SIZE_MAX

bool is_python_space(int32_t c);

/* Strips the characters of `set`, or white space if that is NULL. */
typedef enum { LEFT = 1, RIGHT = 2, BOTH_ENDS = LEFT | RIGHT } text_ends;
text text_strip(job *j, text t, const text *set, text_ends ends);

/* Builds a text. Start with {.job = j}. */
typedef struct {
    job *job;
    char *data;
    uint8_t *origins;
    size_t length, capacity;
} writer;

void write_text(writer *w, text t);
void write_literal(writer *w, const char *literal);
void write_char(writer *w, int32_t c, text_origin origin);
void write_format(writer *w, const char *format, ...) __attribute__((format(printf, 2, 3)));
text written(const writer *w);

text text_join(job *j, text a, text b);

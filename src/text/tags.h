/* tags.h - the tags that a model writes, and finding them in text that is still arriving. */
#pragma once
#include <string.h>

#include "text/json_text.h"

#define TAG_THINK "<think>"
#define TAG_THINK_END "</think>"
#define TAG_CALL "<tool_call>"
#define TAG_CALL_END "</tool_call>"
#define TAG_FUNCTION "<function="
#define TAG_FUNCTION_END "</function>"
#define TAG_PARAMETER "<parameter="
#define TAG_PARAMETER_END "</parameter>"

enum { MAX_LABEL = 256 };

/* Whether a name or key can stand in <function=NAME> or <parameter=KEY>. */
static inline bool is_label(const char *text)
{
    size_t length = strlen(text);
    return length && length <= MAX_LABEL && !strpbrk(text, "<>\n") &&
           json_trim(slice_of(text)).length == length;
}

/* In order of strength. */
typedef enum { TAG_ABSENT, TAG_POSSIBLE, TAG_PRESENT } tag_match;

static inline tag_match tag_at(slice text, size_t at, const char *tag)
{
    size_t length = strlen(tag), left = text.length - at;
    if (memcmp(text.data + at, tag, MIN(length, left)) != 0)
        return TAG_ABSENT;
    return left < length ? TAG_POSSIBLE : TAG_PRESENT;
}

/* The first offset from `at` where the tag is present or possible, which may be the text's end. */
static inline size_t tag_search(slice text, size_t at, const char *tag)
{
    while (at < text.length && (text.data[at] != tag[0] || !tag_at(text, at, tag)))
        at++;
    return at;
}

/* Looks past white space, but only so far, so that waiting for more text stays cheap. */
static inline size_t past_spaces(slice text, size_t at)
{
    size_t end = MIN(text.length, at + 64);
    while (at < end && json_is_space(text.data[at]))
        at++;
    return at;
}

/* json_text.h - JSON as text that is still arriving: checking it and quoting into it.
 *
 * json-c takes much that is not JSON, and a model's text is passed on as it was written, so the
 * check is our own. */
#pragma once
#include "base/buffer.h"

enum { JSON_MAX_DEPTH = 128 };

/* Checks one value, with no white space around it. A zeroed scanner is at the start. */
typedef struct {
    int state, depth;
    bool in_object[JSON_MAX_DEPTH];
    bool in_key;
    const char *word; /* the rest of true, false or null */
    int hex_digits;   /* still to come */
} json_scanner;

/* False if the value cannot go on with `c`. */
bool json_scan(json_scanner *s, char c);
bool json_scan_complete(const json_scanner *s);

bool json_is_valid(slice text);
bool json_is_space(char c);
slice json_trim(slice text); /* less JSON's white space at either end */

enum { JSON_ESCAPE_BYTES = 7 };

/* If the byte needs an escape in a string, writes that with a NUL after it and returns true. */
bool json_escape_of(char byte, char out[JSON_ESCAPE_BYTES]);

void json_escape(buffer *out, slice text); /* the inside of a string */
void json_quote(buffer *out, slice text);

/* Replaces `out` with the text of a JSON string, as valid UTF-8. False if `json`, which is valid,
 * is no string. */
bool json_unquote(slice json, buffer *out);

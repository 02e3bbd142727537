/* json_mend.h - makes JSON of the nearly-JSON that models write, as it arrives.
 *
 * It mends what has one reading: single quotes, keys without quotes, a comma before a closing
 * bracket, True, False and None, and control characters inside a string. JSON passes unchanged. */
#pragma once
#include "text/json_text.h"

/* For one value, with no white space before it. A zeroed mender is at the start. */
typedef struct {
    json_scanner scanner; /* of what has been written */
    char quote;           /* that ends the string in hand, or 0 */
} json_mender;

typedef enum {
    MEND_STEPPED,
    MEND_WAITS,   /* for more text */
    MEND_STOPPED, /* the value cannot go on: it is complete, or beyond mending */
} mend_result;

/* Takes a character or a word at `*at`, and appends its JSON to `out`. */
mend_result json_mend_step(json_mender *m, slice text, size_t *at, buffer *out);

/* Replaces `out` with the JSON for a whole text. False if there is none. */
bool json_mend(slice text, buffer *out);

/* call.h - reads one tool call as it arrives, in any form, and gives its arguments as JSON. */
#pragma once
#include "text/argument.h"
#include "text/json_mend.h"
#include "text/reply.h"

typedef enum { CALL_UNFINISHED, CALL_COMPLETE, CALL_MALFORMED } call_outcome;

/* Start with {0} and call_start; free with call_free. Offsets count from the start of the call. */
typedef struct {
    size_t at;        /* how far it has read */
    buffer name;      /* of the tool, once `begun` */
    bool begun;       /* the tool is one that may be called */
    bool meant;       /* it is begun, and is more than a mention of a tag or a piece of JSON */
    buffer arguments; /* JSON for the caller to take; the closing brace is never in it */
    bool has_next;    /* it is complete, and a comma has promised another call in its list */

    const reply_options *options;
    int state;
    bool bare, is_xml; /* a bare call lacks <tool_call> */
    bool listed;       /* it is an item of <tool_call>[...] */
    json_object *tool, *schema;
    size_t named; /* where the name ends */
    size_t start; /* of the name or key in hand */
    buffer key, given;
    bool has_arguments;
    size_t arguments_start, arguments_end; /* in a call that is JSON */

    buffer json;      /* of the value in hand */
    unsigned allowed; /* its types, by the schema */
    size_t sent; /* how much of it has gone to `arguments`: of the text in XML, else of `json` */

    argument_scan scan;
    size_t first; /* of the XML value's characters that is no white space, as far as is known */

    json_mender mender;
    size_t member; /* where in `json` the key or the value of an argument starts */
} call_reader;

void call_start(call_reader *r, const reply_options *options);
void call_start_next(call_reader *r); /* the one that has_next tells of; its text starts at `at` */
bool call_memory_ok(const call_reader *r, error *err);
void call_free(call_reader *r);

/* `text` is valid UTF-8 that starts at <tool_call> or just after where that should be, and is no
 * shorter than last time. */
call_outcome call_read(call_reader *r, slice text);

/* Whether all that `text` lacks is closing tags which a model may leave out as it stops. If so,
 * call_finish reads the rest. */
bool call_may_end(const call_reader *r, slice text);
call_outcome call_finish(call_reader *r, slice text);

/* The part of `text` after the name, with the tool, once the call has begun. */
reply_call call_so_far(const call_reader *r, slice text);

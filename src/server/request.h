/* request.h - what a client asks for, in the one form that all APIs come down to.
 *
 * A dialect fills it from the body with the helpers below; request_finish then makes the prompt.
 * Parsed JSON can take hundreds of times the bytes of its text, so request_settle frees all of it
 * before the request waits for the engine. */
#pragma once
#include "server/history.h"
#include "server/served.h"
#include "server/toolset.h"

enum { MAX_STOPS = 64, MAX_STOP_BYTES = 1024, MAX_TOP_LOGPROBS = 20, MAX_BIASES = 1024 };

typedef enum { CALL_IF_NEEDED, CALL_NEVER, CALL_ALWAYS } tool_choice;

typedef struct {
    field_reader in;
    const served_model *served;
    char model[MAX_NAME_BYTES + 1]; /* as the client names it */
    request_kind kind;              /* but for a reply, it has no prompt */
    bool stream;

    /* Until request_settle. */
    json_object *body;
    json_object *kwargs;   /* for the template */
    json_object *callable; /* from request_finish: the tools that may be called, or NULL */
    json_object *schema;   /* of the answer, or NULL */
    buffer schema_note;    /* what the model is told of the schema */
    history history;

    picture_reader pictures;

    bool continues;     /* the last message is the start of the reply */
    bool no_opening;    /* the prompt ends without opening the assistant's turn */
    bool raw;           /* the dialect has made the prompt itself */
    bool fills_gap;     /* and any marker of files or gaps ends the reply */
    size_t shown_bytes; /* of a raw prompt's text, or of what short names in the body have brought
                           in */

    toolset tools;
    tool_choice choice;
    const char *tool_name; /* the only one that may be called, or NULL */
    bool one_call;
    buffer callable_text; /* from request_settle */

    bool json_object;
    slice stops[MAX_STOPS]; /* copies */
    int n_stops;
    int max_tokens, thinking_budget; /* INT_MAX for no limit */
    bool has_budget;                 /* of its own, if only "none" */
    int top_logprobs;                /* -1 for no logprobs at all */

    /* What the dialect needs of the body when it answers. */
    bool sends_usage, old_functions;
    buffer echo;   /* goes into the reply */
    buffer record; /* goes into the store, unless it is empty */

    /* From request_finish. */
    token_list prompt;
    bool thinking;           /* the reply starts inside thinking */
    reply_settings settings; /* with no hooks */
    logit_bias *biases;
} request;

/* Parses the body, which names the model. `r` starts zeroed and needs request_free either way. */
void request_start(request *r, slice body);
void request_bind(request *r, const served_model *m); /* before the dialect reads it */
void request_finish(request *r);
void request_check_length(request *r);
void request_settle(request *r);
void request_free(request *r);

/* What `callable` was before request_settle. The caller frees it. NULL if memory is short too. */
json_object *request_callable(const request *r);

static inline bool is_refused(const request *r)
{
    return r->in.refusal.status;
}

/* ---- For dialects */

/* Refuses a text so large that it is not worth counting its tokens. */
void request_check_size(request *r, size_t bytes);

/* Appends a tool's definition, for where the history names a deferred one. */
void request_show_tool(request *r, const known_tool *tool, buffer *out);

/* Makes this the one tool that must be called. Call it once all tools are known. */
void request_force_tool(request *r, const char *namespace, const char *name);

void request_read_cap(request *r, const char *key);   /* -1 for none, 0 to only read the prompt */
void request_read_stops(request *r, const char *key); /* a string or an array of them */
/* `format` has the type; `holder` has the schema. A later format replaces an earlier one. */
void request_read_format(request *r, const char *key, json_object *format, json_object *holder);

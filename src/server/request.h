/* request.h - what a client asks for, in the one form that all APIs come down to.
 *
 * A dialect fills it from the body with the helpers below; request_finish then makes the prompt.
 * Strings and JSON values point into the body, which the request owns. */
#pragma once
#include "server/fields.h"
#include "server/history.h"
#include "server/served.h"

enum { MAX_STOPS = 64, MAX_STOP_BYTES = 1024, MAX_TOP_LOGPROBS = 20, MAX_BIASES = 1024 };

typedef enum { CALL_IF_NEEDED, CALL_NEVER, CALL_ALWAYS } tool_choice;

typedef struct {
    field_reader in;
    const served_model *served;
    json_object *body;
    size_t body_bytes;
    const char *model; /* as the client names it */
    bool stream;

    history history;
    bool continues;      /* the last message is the start of the reply */
    json_object *kwargs; /* for the template */
    bool raw;            /* the dialect has made the prompt itself */

    json_object *listed;   /* the tools that the prompt shows, or NULL */
    json_object *callable; /* those and the deferred ones, or NULL */
    json_object *sources;  /* for each name, what the dialect wants to remember of the tool */
    size_t shown_bytes;    /* of deferred tools' definitions, where the history names them */
    tool_choice choice;
    const char *tool_name; /* the only one that may be called, or NULL */
    bool one_call;

    bool json_object;
    json_object *schema;
    slice stops[MAX_STOPS];
    int n_stops;
    int max_tokens, thinking_budget; /* INT_MAX for no limit */
    int top_logprobs;                /* -1 for no logprobs at all */

    /* From request_finish. */
    token_list prompt;
    bool thinking; /* the reply starts inside thinking */
    sampling sampling;
    logit_bias *biases;
} request;

/* Parses the body. `r` starts zeroed and needs request_free either way. */
void request_start(request *r, const served_model *m, slice body);
void request_finish(request *r);
void request_check_length(request *r);
void request_free(request *r);

static inline bool is_refused(const request *r)
{
    return r->in.refusal.status;
}

/* ---- For dialects */

/* `definition` has the description and perhaps "strict". */
typedef struct {
    const char *name;
    json_object *definition, *parameters, *source;
    bool deferred;
} tool_offer;

/* Refuses a text so large that it is not worth counting its tokens. */
void request_check_size(request *r, size_t bytes);

void request_add_tool(request *r, tool_offer tool);
void request_set_thinking(request *r, bool on);

void request_read_effort(request *r, json_object *from, const char *key);
void request_read_stops(request *r, const char *key); /* a string or an array of them */
/* `format` has the type; `holder` has the schema. */
void request_read_format(request *r, const char *key, json_object *format, json_object *holder);

/* Appends the text of a part. What the model cannot take in becomes a note. */
void request_read_part(request *r, json_object *part, buffer *out);

/* Appends the text of `key`, which is a string or an array of parts. */
void request_read_content(request *r, json_object *from, const char *key, buffer *out);

/* openai.h - what OpenAI's three APIs have in common. */
#pragma once
#include "server/answer.h"

void openai_write_refusal(buffer *out, const refusal *why);

/* `tool_choice` and `parallel_tool_calls`. Call it once all tools are known. */
void openai_read_tool_choice(request *r);

/* Changes the tool that a reference names, or those of the namespace that it names. */
void openai_each_named(request *r, json_object *reference, void (*change)(known_tool *tool));

void openai_refuse_tool(request *r, json_object *tool); /* for its type */

/* `rules` is the grammar of its input, which the model is shown, or "". */
known_tool *openai_add_custom_tool(request *r, tool_offer offer, const char *rules);

/* Decodes as much of a custom call's input as has come, from `*done` on, and moves that. The caller
 * frees the result. */
json_object *openai_custom_input(const item *call, size_t *done);

/* A message with the role system, developer, user or assistant. */
void openai_read_message(request *r, json_object *message);

/* A call in the history. Arguments that are no JSON object are left out. */
void openai_read_call(request *r, const char *id, const char *name, json_object *arguments);
void openai_read_custom_call(request *r, const char *id, const char *name, json_object *call);
void openai_read_result(request *r, json_object *from, const char *id_key, const char *content_key);

/* ---- Chat completions and completions */

typedef struct {
    const char *id_prefix, *whole, *chunk; /* the last two are values of "object" */
} completion_kind;

/* These two surround the members of the one choice, in a whole reply or in a chunk. */
void completion_open(answer *a, const completion_kind *kind);
void completion_close(answer *a, bool is_last);

void completion_end_stream(answer *a, const completion_kind *kind); /* after the last choice */
void completion_fail(answer *a, const refusal *why);

double finite_logprob(candidate c);

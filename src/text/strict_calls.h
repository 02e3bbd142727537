/* strict_calls.h - holds a model to the schemas of strict tools, in a reply that is otherwise free.
 *
 * The reply parser says when such a call has opened, and its grammar masks tokens until it closes.
 * A call that shows itself only afterwards, as one inside thinking or in a list does, is judged
 * whole. */
#pragma once
#include "text/grammar.h"
#include "text/reply.h"

typedef struct strict_calls strict_calls;

bool has_strict_tool(json_object *tools);

/* Whether the strict tools' schemas can be enforced in `form`, the one that the model is shown. */
bool strict_calls_check(const token_index *index, json_object *tools, call_form form, error *err);

/* Borrows `index` and `tools`. NULL if memory is short. */
strict_calls *strict_calls_new(const token_index *index, json_object *tools);
void strict_calls_free(strict_calls *s); /* accepts NULL */

/* For reply_options, with a strict_calls as the judge. */
bool strict_calls_admit(void *judge, reply_call call);

/* The grammar that the next token must fit and be accepted by, or NULL if that token is free. Ask
 * after each reply_feed. */
grammar *strict_calls_follow(strict_calls *s, const reply_parser *p);

/* grammar.h - enforced output: which tokens may come next, so that a reply is JSON that fits a
 * schema, or is calls of given tools.
 *
 * Ask grammar_allows about the best few tokens, and fetch grammar_mask only if too few of them
 * pass. Then grammar_accept each token of the reply, forced ones too. Some token is always allowed;
 * a stop token only once the output is complete, and other control tokens never. */
#pragma once
#include "text/chat.h"

/* The vocabulary, arranged for masks. Make one per tokenizer, which it borrows; threads may share
 * it. */
typedef struct token_index token_index;

token_index *token_index_new(const tokenizer *t, error *err);
void token_index_free(token_index *index); /* accepts NULL */

/* What the reply must be. With both a schema and tools it may be either. Nothing here is kept. */
typedef struct {
    bool thinking; /* the reply starts inside thinking, which is free up to </think> */

    bool json_object;    /* any JSON object */
    json_object *schema; /* JSON that fits this, or NULL */

    json_object *tools;    /* calls of these, given as to a template, or NULL */
    const char *tool_name; /* of this one only, or NULL */
    call_form form;
    bool one_call;
    /* Instead of a reply, what follows the name in one call of a strict tool, and then anything.
     * Each call starts with grammar_begin_call. */
    bool after_name;
} grammar_options;

/* One reply's rules, its place in them, and what it has worked out so far. For one thread at a
 * time. */
typedef struct grammar grammar;

/* Borrows `index`. A schema that cannot be enforced is an error that names the keyword; in a tool
 * without "strict": true, that keyword is passed over instead. */
grammar *grammar_new(const token_index *index, const grammar_options *options, error *err);
void grammar_free(grammar *g);          /* accepts NULL */
size_t grammar_bytes(const grammar *g); /* of its rules; accepts NULL */

bool grammar_allows(grammar *g, int32_t token);

/* Bit token % 64 of word token / 64, for tokenizer_count tokens. Good until the next
 * grammar_accept. NULL if memory is short. */
const uint64_t *grammar_mask(grammar *g, error *err);

/* An error, with no change, if the token is not allowed. */
bool grammar_accept(grammar *g, int32_t token, error *err);

/* Each returns whether the text can still be completed. If not, no token is allowed. */
bool grammar_begin_call(grammar *g, const char *tool);
bool grammar_take(grammar *g, slice text);

bool grammar_complete(const grammar *g); /* whether the reply may end here */

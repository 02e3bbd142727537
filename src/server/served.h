/* served.h - what requests need to know of the model. Threads share it: only the store
 * changes, and that has a lock. */
#pragma once
#include "engine/sequence.h"
#include "server/response_store.h"
#include "text/grammar.h"

typedef struct {
    char name[128];
    int context, vocabulary;
    const tokenizer *tokenizer;
    chat_template *template;
    error no_template; /* why, if that is NULL */
    token_index *index;

    reply_settings defaults;
    int32_t think, tool_call; /* the opening tags, or -1 */
    token_list end_of_thinking;

    response_store *responses;
} served_model;

/* Borrows the model and the tokenizer. `m` starts zeroed and needs served_close either way. */
bool served_open(served_model *m, const model *weights, const tokenizer *t, int context,
                 const reply_settings *defaults, error *err);
void served_close(served_model *m);

/* turn.h - one prompt and its reply, for `hearth run`: streaming, logit dumps and the summary. */
#pragma once
#include "cli/loaded.h"
#include "cli/npy.h"
#include "text/repetition.h"

typedef struct {
    const loaded *model;
    const options *options;
    sequence *sequence;
    npy_file logits, draft_logits; /* if open */

    const token_list *prompt;
    token_list output;
    buffer text;
    utf8_stream stream;
    repetition_watch repetition;
    bool stuck; /* the reply was cut for repeating itself */
} turn;

/* Answers a prompt, and prints as the options say. If the prompt goes on from what the sequence has
 * read, that part is not read again. `t->text` is then the reply. */
bool turn_take(turn *t, const token_list *prompt, error *err);

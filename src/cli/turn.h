/* turn.h - one prompt and its reply, for `hearth run`: streaming, logit dumps and the summary. */
#pragma once
#include "bench/npy.h"
#include "instance/transcript.h"

typedef struct {
    instance *instance;
    const options *options;
    sequence *sequence;
    npy_file logits, draft_logits; /* if open */

    const token_list *prompt;
    token_list output;
    buffer text;       /* as the model wrote it, tags and all */
    reply_text parsed; /* the same, for the transcript */
    utf8_stream stream;
    reply_writer writer;
} turn;

/* Answers a prompt, and prints as the options say. If the prompt goes on from what the sequence has
 * read, that part is not read again. `t->parsed` is then the reply. */
bool turn_take(turn *t, const token_list *prompt, const gallery *pictures, error *err);
void turn_free(turn *t); /* with its sequence */

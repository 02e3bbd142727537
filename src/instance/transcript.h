/* transcript.h - a conversation that grows, and the prompts of `hearth run` and libhearth. */
#pragma once
#include "instance/instance.h"
#include "text/chat.h"

typedef struct {
    const instance *instance;
    chat_template *template; /* read when first needed */
    json_object *messages;
} transcript;

/* A reply so far. A zeroed one is empty. */
typedef struct {
    buffer thinking, answer;
} reply_text;

reply_sink reply_text_add; /* its context is a reply_text */
void reply_text_free(reply_text *reply);

transcript transcript_new(const instance *inst);
void transcript_free(transcript *t); /* accepts a zeroed one */
bool transcript_read_template(transcript *t, error *err);

void transcript_add(transcript *t, const char *role, slice text);
void transcript_add_reply(transcript *t, const reply_text *reply);

/* Each replaces `prompt`, and checks it as prompt_fits does. The second takes text with no
 * template, and parses its special tokens. */
bool transcript_prompt(transcript *t, bool no_think, token_list *prompt, error *err);
bool raw_prompt(const instance *inst, slice text, token_list *prompt, error *err);

bool prompt_fits(const instance *inst, const token_list *prompt, error *err); /* and is not empty */

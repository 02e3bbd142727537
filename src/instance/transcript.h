/* transcript.h - a conversation that grows, and the prompts of `hearth run` and libhearth. */
#pragma once
#include "instance/gallery.h"
#include "instance/instance.h"
#include "text/chat.h"

typedef struct {
    const instance *instance;
    chat_template *template; /* read when first needed */
    json_object *messages;   /* as /v1/chat/completions takes them */
    json_object *attached;   /* the parts that start the next user's message, or NULL */
    gallery pictures;        /* of the last prompt */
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

/* Checks a picture, and keeps it for the next user's message. */
bool transcript_attach(transcript *t, slice file, error *err);
void transcript_detach(transcript *t);

void transcript_add(transcript *t, const char *role, slice text);
void transcript_add_reply(transcript *t, const reply_text *reply);

/* Each replaces `prompt`, and checks it as prompt_fits does. The first replaces t->pictures too.
 * The second takes text with no template, and parses its special tokens. */
bool transcript_prompt(transcript *t, bool no_think, token_list *prompt, error *err);
bool raw_prompt(const instance *inst, slice text, token_list *prompt, error *err);

/* For a prompt with no template: makes t->pictures those of one message, and gives its text. */
bool transcript_open_message(transcript *t, json_object *message, slice *text, error *err);

bool prompt_fits(const instance *inst, const token_list *prompt, error *err); /* and is not empty */

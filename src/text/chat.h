/* chat.h - a conversation becomes a prompt, by the model's Jinja template.
 *
 * A template never changes once made, so threads may share it. */
#pragma once
#include <json.h>

#include "text/tokenizer.h"

enum { CHAT_TEMPLATE_LIMIT = 1 << 20 }; /* bytes of source */

typedef struct chat_template chat_template;

/* All copy what they need. A template from a model's file also gets bos_token and
 * eos_token. On failure: NULL, err set, nothing held. */
chat_template *chat_template_new(slice source, error *err);
chat_template *chat_template_of(const gguf *g, const tokenizer *t, error *err);
chat_template *chat_template_for(slice source, const gguf *g, const tokenizer *t,
                                 error *err); /* in place of the file's own */
void chat_template_free(chat_template *c);    /* accepts NULL */

typedef enum {
    CALLS_JSON, /* <tool_call>{"name": ..., "arguments": ...}</tool_call> */
    CALLS_XML,  /* <tool_call><function=NAME><parameter=KEY>... */
    CALLS_LIST, /* <tool_call>[{"name": ..., "arguments": ...}, ...] */
} call_form;

call_form chat_template_call_form(const chat_template *c);
bool chat_template_has_calls(const chat_template *c); /* whether it teaches the model any form */
bool chat_template_shows_pictures(const chat_template *c); /* parts of the type "image" */

/* All borrowed and left unchanged. */
typedef struct {
    json_object *messages; /* an array */
    json_object *tools;    /* an array, or NULL */
    json_object *kwargs;   /* an object of further variables, such as enable_thinking, or NULL */
    bool add_generation_prompt;
    /* Instead of that: end the prompt with the last message's content, for the model to go on. */
    bool continue_final_message;
} conversation;

/* Appends the prompt. A template's own refusal is an error like any other. */
bool chat_render(const chat_template *c, const conversation *talk, buffer *out, error *err);

/* Appends the prompt's tokens. Only the template's own text makes markers: in tools, kwargs and
 * messages their text stays text, except that an assistant's message keeps tags such as <think>.
 * The template decides about BOS. */
bool chat_encode(const chat_template *c, const tokenizer *t, const conversation *talk,
                 token_list *out, error *err);

/* Whether the reply to a prompt starts inside thinking. */
bool chat_ends_in_thinking(const tokenizer *t, const token_list *prompt);

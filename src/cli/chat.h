/* chat.h - the conversation of `hearth run`, whoever answers it. */
#pragma once
#include "instance/transcript.h"

typedef enum {
    ANSWERED,
    TOO_LONG, /* for the context */
    REFUSED,  /* another message may fare better */
    BROKEN,
} answer_outcome;

typedef struct {
    /* Prints the reply to `messages` as it comes, and leaves it in `reply`, which starts empty. */
    answer_outcome (*answer)(void *context, json_object *messages, reply_text *reply, error *err);
    void *context;
} responder;

extern const size_t MAX_INPUT; /* bytes of one message */

/* `system` is NULL for none. The files `images` go with the first message. A person at a terminal
 * gets a line editor and commands, and can go on after a refusal. Otherwise each line of standard
 * input is a message, and a refusal is a failure.
 */
bool chat_with(responder to, const char *system, const text_list *images, error *err);
bool chat_once(responder to, const char *system, const text_list *images, slice message,
               error *err);

bool attach_files(transcript *t, const text_list *paths, error *err);

/* The file of the lines that were typed. */
bool chat_history_path(char path[PATH_BYTES], error *err);

void drop_line_ends(buffer *text);

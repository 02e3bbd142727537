/* history.h - gathers a conversation, in whatever shape an API gives it, into the messages that a
 * chat template expects. The same conversation gives the same messages through every API. */
#pragma once
#include "base/buffer.h"
#include "format/json_file.h"

/* A zeroed one is empty and ready. Thinking, text and calls that follow one another make one
 * assistant turn. */
typedef struct {
    json_object *messages; /* without the system's, until history_finish */
    bool past_system, has_user, in_turn;
    buffer system, thinking, text;
    json_object *calls;   /* of the latest assistant turn */
    json_object *results; /* since then */
} history;

/* The leading ones are joined. A later one becomes a user turn where it stands. */
void history_system(history *h, slice text);
void history_instruct(history *h, slice text); /* joins the leading ones, whenever it comes */
void history_user(history *h, slice text);

void history_thinking(history *h, slice text);
void history_assistant(history *h, slice text); /* a leading <think> block becomes thinking */
void history_call(history *h, const char *id, const char *name, json_object *arguments); /* takes */
void history_end_turn(history *h);

/* Results are put in the order of their calls. */
void history_result(history *h, const char *call_id, slice text);

/* The messages, which the history still owns; NULL if there are none, or memory was short.
 * Templates want a user turn: a lone system text becomes one, and otherwise an empty one comes
 * first. */
json_object *history_finish(history *h);
void history_free(history *h);

enum { PICTURE_MARK = 0xff }; /* see pictures.h */

/* After a newline, unless either is empty or they meet at a picture. */
void append_line(buffer *lines, slice text);

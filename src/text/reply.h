/* reply.h - splits what a model writes into thinking, answer and tool calls, as it arrives.
 *
 * The result does not depend on where the input is cut. Text is held back only while it may be
 * part of a character, a tag or a stop string, and every event holds valid UTF-8. White space
 * around thinking and around calls is dropped.
 *
 * Three forms of call are read: Qwen's XML, whose values get their types from the tool's schema;
 * <tool_call>{"name": ..., "arguments": ...}</tool_call>; and Granite's <tool_call>[{...}, ...].
 * A tag inside Markdown's code is text.
 * docs/api.md lists the slips that are mended. */
#pragma once
#include <json.h>

#include "base/buffer.h"

typedef enum {
    REPLY_THINKING,  /* more of the thinking; never empty */
    REPLY_TEXT,      /* more of the answer; never empty */
    REPLY_CALL,      /* a call begins, and the text is the tool's name */
    REPLY_ARGUMENTS, /* more of its arguments; at REPLY_CALL_END the pieces make a JSON object */
    REPLY_CALL_END,  /* the call is complete */
    /* The call that began proved malformed. Forget it if you can: its JSON stays unclosed, and all
     * that the model wrote for it follows as REPLY_TEXT. */
    REPLY_CALL_FAILED,
} reply_event;

/* `text` is good only during the call. */
typedef void reply_sink(void *context, reply_event event, slice text);

/* A call whose name has been read. */
typedef struct {
    json_object *tool; /* its "function", or NULL if it is not among the tools */
    bool is_xml;
    slice rest; /* what the model has written after the name and its '>' or quote */
} reply_call;

typedef struct {
    bool raw;      /* no tags at all: everything is answer text */
    bool thinking; /* the prompt ended inside <think>; if not, the reply may open one itself */
    bool enforced; /* a grammar makes the answer either calls, or JSON in which no tag counts */

    /* An array of {"type": "function", "function": {"name", "parameters"}}, which must outlive the
     * parser. With NULL, calls are text. */
    json_object *tools;
    bool any_tool; /* pass on a call whose name is not among them, which otherwise is text */
    bool one_call; /* stop after the first call */

    /* If given, judges each call as it ends. One that is not admitted is malformed. */
    bool (*admits)(void *judge, reply_call call);
    void *judge;

    const slice *stops; /* end the answer, and are not part of it; copied */
    int n_stops;

    reply_sink *sink;
    void *context;
} reply_options;

typedef struct {
    bool thinking; /* inside thinking now */
    int calls;     /* complete ones */
    int stop;      /* which stop string ended the answer, or -1 */
    bool done;     /* by a stop string or one_call: generate no more, as it is ignored */
} reply_status;

typedef struct reply_parser reply_parser;

reply_parser *reply_parser_new(const reply_options *options, error *err);
void reply_parser_free(reply_parser *p); /* accepts NULL */

/* Takes any bytes, such as a token's piece; leave out control tokens. To close thinking early,
 * feed "\n</think>\n\n" as the model is fed it. False only when memory is short. */
bool reply_feed(reply_parser *p, slice bytes, error *err);

/* The call that the answer is inside, good until the next reply_feed. Returns a number that differs
 * for each call, or 0 if there is none. */
size_t reply_open_call(const reply_parser *p, reply_call *call);

/* Whether the model, if it ended its turn now, would end it inside thinking with no call. Ask at a
 * stop token, before reply_finish: the thinking can still be closed and the reply continued. */
bool reply_only_thought(const reply_parser *p);

/* Releases what is held back; call it once. `turn_ended` is true after a stop token, and then calls
 * that end the thinking, with no answer after them, count. It is false at a length limit, and then
 * a call under way gets neither its closing brace nor REPLY_CALL_END. */
bool reply_finish(reply_parser *p, bool turn_ended, error *err);

reply_status reply_parser_status(const reply_parser *p);

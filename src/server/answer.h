/* answer.h - a reply as a list of items, and what an API must provide to send one.
 *
 * The answer keeps every item whole. If the request streams, it also calls the dialect at each
 * change, and the events gather in `out`. An item stays open until the next one or the end.
 *
 * Clients mend cut JSON and run the result, so no reply ends well with half a call in it. A whole
 * reply takes a call once it is complete. A stream takes it once it has arguments, and if it is
 * then never completed, sends nothing more but an error. */
#pragma once
#include "hub/local.h"
#include "server/generation.h"
#include "server/json_write.h"

enum { ID_BYTES = 25 };

typedef enum { ITEM_THINKING, ITEM_TEXT, ITEM_CALL } item_kind;

typedef struct {
    item_kind kind;
    int index, call_index;  /* among all items, and among the calls */
    char id[ID_BYTES];      /* random, so unique across restarts */
    buffer name, text;      /* a call's text is its arguments */
    const known_tool *tool; /* of a call, unless the request lacks it */
    bool complete;          /* of a call */
    size_t streamed;        /* for the dialect */
} item;

typedef struct dialect dialect;

typedef struct {
    const request *request;
    const dialect *dialect;
    char id[ID_BYTES];
    uint64_t created;
    double began; /* by clock_seconds */

    item *items;
    int n_items, n_calls;
    buffer call_name, call_text; /* of a call that has begun, and is no item yet */
    bool abandoned;              /* the last item is a call that proved malformed */
    buffer scores;               /* of scored_token */
    reply_summary summary;

    buffer out;
    int events; /* for the dialect */
} answer;

struct dialect {
    /* A route that asks for no reply of the model has one of these, and write_refusal. The second
     * needs no loaded model: the request is bound only if it happens to be held, and `context` is 0
     * if it is not known. */
    void (*query)(request *r, buffer *out);
    void (*describe)(request *r, const local_model *m, int context, buffer *out);

    request_kind (*kind_of)(const request *r); /* by the body alone; may be NULL */
    void (*read)(request *r);
    void (*write_refusal)(buffer *out, const refusal *why);
    void (*write_whole)(answer *a);

    /* A stream. `begin`, `open`, `close` and `score` may be NULL, and `cut` where there are no
     * calls. */
    const char *stream_type; /* NULL for server-sent events */
    void (*begin)(answer *a);
    void (*open)(answer *a, item *it);
    void (*extend)(answer *a, item *it, slice more); /* `it` already has it */
    void (*close)(answer *a, item *it);
    void (*score)(answer *a, const scored_token *token);
    void (*keep_alive)(answer *a);
    void (*end)(answer *a);
    void (*cut)(answer *a); /* instead of `end`, when the cap came inside a call */
    void (*fail)(answer *a, const refusal *why);
};

extern const dialect chat_dialect, completions_dialect, responses_dialect, messages_dialect;
extern const dialect count_dialect;
extern const dialect ollama_chat_dialect, ollama_generate_dialect, ollama_show_dialect;
extern const dialect infill_dialect, tokenize_dialect, detokenize_dialect;

static inline bool is_query(const dialect *d)
{
    return d->query || d->describe;
}

void answer_begin(answer *a, const request *r, const dialect *d);
news_reader answer_reader(answer *a);
void answer_end(answer *a, const reply_summary *summary); /* writes the rest, or the whole */
void answer_free(answer *a);                              /* accepts a zeroed one */

/* ---- For dialects */

item *answer_open(answer *a, item_kind kind); /* NULL if memory is short */

#define EACH_ITEM(it, a) for (item *it = (a)->items; it && it < (a)->items + (a)->n_items; it++)

/* Ends a stream that was cut inside a call with the error that says so. */
void answer_fail_cut(answer *a);

/* Writes the text of all items of a kind as one string, or null if there are none. */
void answer_write_joined(answer *a, item_kind kind);

static inline const scored_token *scores_of(const answer *a, size_t *count)
{
    *count = a->scores.length / sizeof(scored_token);
    return (const scored_token *)a->scores.data;
}

static inline tool_kind kind_of_call(const item *call)
{
    return call->tool ? call->tool->kind : TOOL_FUNCTION;
}

static inline int prompt_tokens(const answer *a)
{
    return (int)a->request->prompt.count;
}

static inline bool was_cut_off(const answer *a)
{
    return a->summary.ending == END_LENGTH || a->summary.ending == END_CONTEXT;
}

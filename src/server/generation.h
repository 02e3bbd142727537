/* generation.h - a request on the engine's thread: from sampled tokens to news for the client.
 *
 * To what instance/reply.h does with each token, it adds enforced output and log probabilities.
 * The news waits in a mailbox until the HTTP thread fetches it. */
#pragma once
#include "base/thread.h"
#include "scheduler/scheduler.h"
#include "server/request.h"
#include "text/strict_calls.h"

typedef struct {
    ending ending;
    int stop; /* which stop string */
    int cached_tokens, output_tokens, thinking_tokens;
    double prompt_seconds, decode_seconds;
} reply_summary;

/* A token of the answer, and the likeliest ones in its place. Here `logit` is a log probability,
 * before any penalty, filter or temperature. */
typedef struct {
    candidate chosen, best[MAX_TOP_LOGPROBS];
} scored_token;

typedef struct {
    const request *request;
    engine_request submitted;
    reply_summary summary; /* like the request's results, good once the generation has ended */

    reply_writer writer;
    json_object *tools;   /* for the writer's parser; both are made at the first token */
    grammar *whole_form;  /* of the reply, or NULL */
    strict_calls *strict; /* in a reply that has none, or NULL; made with the parser */
    grammar *grammar;     /* that binds the next token, or NULL */
    uint64_t *free_mask;  /* for when none does; there is one if `strict` is needed */
    const float *logits;

    buffer fetched; /* mail that the HTTP thread has taken, and has handed over up to n_handed */
    size_t n_handed;
    bool fetched_all;

    void (*wake)(void *context);
    void *context;
    mutex lock; /* guards the rest */
    buffer mailbox;
    bool ended;
} generation;

/* Makes the request, or refuses the request. `wake` is called from any thread when there is news.
 * `g` starts zeroed and then needs generation_free, which also accepts one that is still zeroed. */
void generation_start(generation *g, request *r, void (*wake)(void *context), void *context);
void generation_free(generation *g);

typedef struct {
    reply_sink *on_text;
    void (*on_score)(void *context, const scored_token *token);
    void *context;
} news_reader;

/* Hands over some of the news, and calls `wake` if more is left. Returns whether that was the last,
 * after which no other thread has `g`. */
bool generation_fetch(generation *g, const news_reader *to);

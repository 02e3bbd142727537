/* reply.h - how a reply is written, whichever front end asks: the defaults for sampling, what
 * becomes of each sampled token, and where the reply ends.
 *
 * The server's scheduler drives many replies together, and gives each token to reply_take. A front
 * end with one sequence calls reply_read_prompt and reply_decode, with the same hook. */
#pragma once
#include "engine/sequence.h"
#include "instance/options.h"
#include "text/repetition.h"
#include "text/reply.h"

typedef enum {
    MODE_PLAIN, /* text with no template, or a model that cannot think */
    MODE_THINKING,
    MODE_NOT_THINKING,
    REPLY_MODES,
} reply_mode;

/* What replies need to know of a model. It never changes, so threads may share it. */
typedef struct {
    const tokenizer *tokenizer;
    bool can_think;
    token_list end_of_thinking;
    sampling defaults[REPLY_MODES];
} reply_style;

/* Borrows the tokenizer. `style` starts zeroed and needs reply_style_close either way. */
bool reply_style_open(reply_style *style, const gguf *file, const tokenizer *t, error *err);
void reply_style_close(reply_style *style);

/* `thinking` says that the prompt ends inside <think>. */
reply_mode reply_mode_of(const reply_style *style, bool raw, bool thinking);

/* Sampling and drafting by the options, or else by the defaults. No hooks. */
reply_settings reply_settings_of(const reply_style *style, reply_mode mode, const options *o);

typedef enum { END_TURN, END_CALLS, END_STOP_STRING, END_LENGTH, END_CONTEXT } ending;

/* One reply. The caller sets the first group and zeroes the rest. */
typedef struct {
    const reply_style *style;
    reply_parser *parser;            /* gets the text; reply_writer_free frees it */
    int max_tokens, thinking_budget; /* INT_MAX for no limit */
    bool ignores_eos;                /* neither a stop token nor repetition ends the reply */

    /* Sees each token that the reply keeps, before the parser does. False ends the reply with it.
     * May be NULL. */
    bool (*on_token)(void *context, int32_t token);
    void *context;

    int tokens, thinking_tokens;
    bool turn_ended; /* by a stop token */
    bool looped;     /* it was cut for repeating itself */
    bool failed;
    error fault;

    repetition_watch repetition;
    bool closes_thinking;
    size_t closed; /* tokens of the end of thinking that have been put in */
} reply_writer;

void reply_writer_free(reply_writer *w);

/* The on_token of reply_hooks, with a writer as its context. */
bool reply_take(void *writer, int32_t *token);

/* Call the first once, after the last token. It releases what the parser holds back. */
bool reply_end(reply_writer *w, error *err);
ending reply_ending(const reply_writer *w);

/* For a sequence that has its prompt and has begun its reply. The first reads up to the first
 * sampled token, and tells `watch` of each batch. The second writes the rest, and ends the reply.
 */
bool reply_read_prompt(const reply_writer *w, sequence *s, prompt_watch watch, error *err);
bool reply_decode(reply_writer *w, sequence *s, error *err);

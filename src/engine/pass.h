/* pass.h - one forward pass over a list of tokens, of the model or of its draft layer.
 *
 * A decode step, of one sequence or several, and a prefill chunk are the same call. A pass has a
 * body, which every token goes through, and a head, which only the output tokens do. */
#pragma once
#include "engine/internal.h"
#include "engine/vision/pictures.h"

/* Consecutive positions of one sequence. */
typedef struct {
    int seq_id, position, count;
    int committed;         /* see token_place */
    const int32_t *tokens; /* the whole sequence; the draft layer reads one position ahead */
    const picture_list *pictures;
    int source; /* draft layer: the index of the first position's hidden state */
} span;

typedef enum {
    PASS_MODEL,
    PASS_DRAFT,       /* hidden states are those of the model's last pass */
    PASS_DRAFT_CHAIN, /* hidden states are the outputs of the last draft pass */
} pass_kind;

typedef struct {
    pass_kind kind;
    bool prefill;
    const span *spans;
    int n_spans;
    bool heads_follow; /* pass_head will be called, though there is no output now */
    int n_outputs;
    int32_t outputs[MAX_STEP_TOKENS]; /* in the model's decode step: every token, in order */

    /* For the model's prefill: hears between layers what share is done. False fails the pass. */
    bool (*goes_on)(void *context, double done);
    void *context;

    /* Likewise: the tokens of the same read that come before and after this batch. Every batch but
     * the last is a whole chunk. The earlier shards work on those to come, and so are ahead of the
     * sequence until the read ends. */
    int before, after;
} pass;

int pass_longest_read(const engine *e); /* in tokens */

/* Runs body and head. Each output then has its logits and its top-k list. */
bool pass_run(engine *e, const pass *p, error *err);

/* The head alone, for other outputs of the prefill pass that ran last. */
bool pass_head(engine *e, const pass *p, error *err);

/* Runs the head for the first `n_tokens` tokens of that pass, and hands out their logits. */
typedef void logits_sink(void *context, int position, const float *logits);
bool pass_report(engine *e, pass *p, int n_tokens, logits_sink *sink, void *context, error *err);

candidate *pass_top_k(engine *e, int output);
const float *pass_logits(engine *e, int output); /* on the host, until the next call */

/* forward.c: one shard's part of pass_run, with its KV pages in place; and of pass_head. */
bool forward_run(engine *e, shard *s, const pass *p, error *err);
bool forward_head(engine *e, shard *s, const pass *p, error *err);

/* inputs.c: fills a shard's pass_io for a pass, and returns its count of tokens. */
int inputs_write(engine *e, const shard *to, const pass *p);
void traced_routing_write(engine *e, const pass *p); /* likewise the shards' traced_picks, if any */

/* The rows of the n-gram table that the token at `position` reads. Returns their count. */
int ngram_rows(const ngram_shape *shape, const int32_t *tokens, int position, uint64_t *rows);

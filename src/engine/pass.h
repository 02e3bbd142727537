/* pass.h - one forward pass over a list of rows, of the model or of its draft layer.
 *
 * A verify window, several sequences' windows and a prompt chunk are all the same call. A pass has
 * a body, which every row goes through, and a head, which only picked rows do. */
#pragma once
#include "engine/internal.h"

/* Consecutive positions of one sequence. */
typedef struct {
    int seq_id, position, count;
    int committed;         /* see token_place */
    const int32_t *tokens; /* the whole sequence; a draft cell reads the token after its position */
    int source;            /* draft layer: the row that holds the first cell's hidden state */
} span;

typedef enum {
    PASS_MODEL,
    PASS_DRAFT,       /* hidden states are the rows of the model's last pass */
    PASS_DRAFT_CHAIN, /* hidden states are the rows that the last draft pass picked */
} pass_kind;

typedef struct {
    pass_kind kind;
    bool prefill;
    const span *spans;
    int n_spans;
    bool heads_follow; /* pass_head will be called, though no row is picked now */
    int n_outputs;
    int32_t outputs[MAX_STEP_TOKENS]; /* a window of the model picks all its rows, in order */

    /* For a prompt of the model: hears between layers what share is done. False fails the pass. */
    bool (*goes_on)(void *context, double done);
    void *context;
} pass;

/* Runs body and head. Pick i then has its logits in e->logits and its top-k list in e->io. */
bool pass_run(engine *e, const pass *p, error *err);

/* The head alone, for other picks of the prompt pass that ran last. */
bool pass_head(engine *e, const pass *p, error *err);

/* Runs that head for each of the first `rows` rows, and hands out their logits. */
typedef void logits_sink(void *context, int position, const float *logits);
bool pass_report(engine *e, pass *p, int rows, logits_sink *sink, void *context, error *err);

const float *pass_logits(engine *e, int output); /* on the host, until the next call */

/* inputs.c: fills e->io for a pass, and returns its count of rows. */
int inputs_write(engine *e, const pass *p);

/* The table rows that the token at `position` reads. Returns their count. */
int ngram_rows(const ngram_shape *shape, const int32_t *tokens, int position, uint64_t *rows);

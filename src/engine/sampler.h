/* sampler.h - from logits to a token.
 *
 * The steps are bias and penalties, the filter, top-k, temperature, top-p and min-p. The draw is
 * the largest logit after Gumbel noise that depends on the seed, the position and the token alone.
 * So a seed gives one text however the tokens were batched, and a draft that is drawn with the same
 * noise tends to agree with the model. */
#pragma once
#include "device/ops.h"
#include "text/tokenizer.h"

typedef struct {
    int32_t token;
    float bias;
} logit_bias;

/* Rules out tokens. `mask` has bit token % 64 of word token / 64, or is NULL with err set; it is
 * asked for only when too few of the best tokens pass `allows`. */
typedef struct {
    bool (*allows)(void *context, int32_t token);
    const uint64_t *(*mask)(void *context, error *err);
    void *context;
} token_filter;

/* Zeroed settings are greedy. Penalties count the tokens of the reply, not those of the prompt. */
typedef struct {
    float temperature;
    int top_k; /* 0 turns off top-k, top-p, min-p and each penalty */
    float top_p, min_p;
    float presence_penalty, frequency_penalty, repeat_penalty;
    uint64_t seed;
    const logit_bias *biases; /* borrowed; each token at most once */
    int n_biases;
    token_filter filter; /* zeroed for none */
} sampling;

typedef struct {
    sampling settings;
    const tokenizer *tokenizer;
    int vocabulary;
    uint32_t *counts;   /* [vocabulary], zeroed at the start of a reply */
    candidate *scratch; /* [vocabulary], and at least TOP_K */
} sampler;

enum {
    SAMPLE_UNDECIDED = -1, /* the answer may lie outside the top-k list */
    SAMPLE_FAILED = -2,    /* err is set */
};

/* The token at `position`. Where sample_top_k decides, it agrees with sample_logits. */
int32_t sample_top_k(const sampler *s, const candidate *top_k, int position, error *err);
int32_t sample_logits(const sampler *s, const float *logits, int position, error *err);

/* A guess at the token at `position`, from a draft's top-k list, or a negative number. `confidence`
 * is its share of the probability that the top-k list holds. */
int32_t sample_draft(const sampler *s, const candidate *top_k, int position, float *confidence);

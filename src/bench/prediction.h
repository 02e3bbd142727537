/* prediction.h - what a model expects of the next token, in brief, and its distance from another.
 *
 * A whole row of logits can take a megabyte. A prediction keeps the likely tokens, and lumps the
 * rest together. */
#pragma once
#include "base/common.h"
#include "device/ops.h"

enum { MOST_LIKELY = 1 << 15 }; /* a token is likely from a probability of 1 / MOST_LIKELY on */

/* Stored as it lies in memory, and followed by its `count` likely tokens. */
typedef struct {
    double log_total; /* a token's log-probability is its logit less this */
    double loss;      /* minus that of the token that followed */
    int32_t best, count;
} prediction;

static inline const candidate *likely_tokens(const prediction *p)
{
    return (const candidate *)(p + 1);
}

static inline size_t prediction_bytes(int count)
{
    return sizeof(prediction) + (size_t)count * sizeof(candidate);
}

/* `p` has prediction_bytes(MOST_LIKELY). False if the logits give no distribution. */
bool prediction_make(prediction *p, const float *logits, int vocabulary, int32_t next);

/* KL(saved || now) in nats, where `now` was made of `logits`. Lumping can only lower it. */
double prediction_divergence(const prediction *saved, const prediction *now, const float *logits);

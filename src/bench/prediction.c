#include "bench/prediction.h"

#include <math.h>

static const double LEAST_REST = 1e-12; /* less is lost in the rounding of 1 - the likely */

bool prediction_make(prediction *p, const float *logits, int vocabulary, int32_t next)
{
    int32_t best = 0;
    for (int32_t i = 1; i < vocabulary; i++)
        best = logits[i] > logits[best] ? i : best;
    double total = 0;
    for (int32_t i = 0; i < vocabulary; i++)
        total += exp((double)logits[i] - logits[best]);
    double log_total = logits[best] + log(total), least = log_total - log(MOST_LIKELY);
    *p = (prediction){log_total, log_total - logits[next], best, 0};
    candidate *likely = (candidate *)(p + 1);
    for (int32_t i = 0; i < vocabulary && p->count < MOST_LIKELY; i++)
        if (logits[i] >= least)
            likely[p->count++] = (candidate){i, logits[i]};
    return isfinite(p->loss);
}

double prediction_divergence(const prediction *saved, const prediction *now, const float *logits)
{
    double sum = 0, p_rest = 1, q_rest = 1;
    for (int i = 0; i < saved->count; i++) {
        candidate c = likely_tokens(saved)[i];
        double log_p = c.logit - saved->log_total, log_q = logits[c.token] - now->log_total;
        sum += exp(log_p) * (log_p - log_q);
        p_rest -= exp(log_p);
        q_rest -= exp(log_q);
    }
    p_rest = fmax(p_rest, LEAST_REST);
    return fmax(sum + p_rest * log(p_rest / fmax(q_rest, LEAST_REST)), 0);
}

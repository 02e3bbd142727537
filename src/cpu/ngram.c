/* ngram.c - the gate and the convolution of the n-gram embedding on the CPU. */
#include "cpu/internal.h"

/* Adds the gated value to one stream of one token, and leaves its norm in place of the key. */
static void gate_stream(void *context, int item, int worker)
{
    (void)worker;
    const ngram_op *op = ((cpu_call *)context)->op;
    int n = op->hidden, channel = item % op->n_hc * n;
    float *key = op->key + (size_t)item * (size_t)n;
    float *residual = op->residual + (size_t)item * (size_t)n;
    const float *value = op->value + (size_t)(item / op->n_hc) * (size_t)n;

    rms_norm(key, key, op->key_norm + channel, n, op->eps);
    for (int d = 0; d < n; d++)
        key[d] *= op->query_norm[channel + d];
    float s = dot(key, residual, n) * inverse_rms(dot(residual, residual, n), n, op->eps);
    float gate = ngram_gate(s / sqrtf((float)n));
    for (int d = 0; d < n; d++) {
        key[d] = gate * value[d];
        residual[d] += key[d];
    }
    rms_norm(key, key, op->conv_norm + channel, n, op->eps);
}

static void convolve_stream(void *context, int item, int worker)
{
    (void)worker;
    const ngram_op *op = ((cpu_call *)context)->op;
    int token = item / op->n_hc, first = item % op->n_hc * op->hidden;
    int wide = op->n_hc * op->hidden;
    token_place place = op->batch.places[token];
    const float *ring = (const float *)of_sequence(op->history, place.seq_id);
    for (int c = first; c < first + op->hidden; c++) {
        float sum = 0;
        for (int k = 0; k < CONV_TAPS; k++)
            sum += op->taps[CONV_TAPS * c + k] *
                   look_back(op->key + c, ring + c, NGRAM_RING(op->dilation), wide, token, place,
                             (CONV_TAPS - 1 - k) * op->dilation);
        op->residual[(size_t)token * (size_t)wide + (size_t)c] += silu(sum);
    }
}

void cpu_ngram(device *d, const ngram_op *op)
{
    cpu_parallel(d, op, op->batch.n_tokens * op->n_hc, gate_stream);
    cpu_parallel(d, op, op->batch.n_tokens * op->n_hc, convolve_stream);
    cpu_remember(op->batch, op->key, op->n_hc * op->hidden, op->history, NGRAM_RING(op->dilation));
}

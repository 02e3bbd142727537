/* ngram.c - the gate and the convolution of the n-gram embedding.
 *
 *   key, residual  [token][stream][hidden]
 *   value          [token][hidden]
 *   history        a ring of each sequence's latest keys
 *
 * All three kernels are bound by VRAM in prefill, and by the latency of a launch in decode. */
#include "gpu/lib/vec8.h"
#include "gpu/misc/args.h"

/* A work-group adds the gated value to one stream of one token, and leaves that value, normed,
 * in place of the key. */
KERNEL(ngram_gate, ngram_op, WIDE_THREADS, 1)
{
    SMEM(group_sum_memory, memory);
    int n = a->hidden, channel = group_x() % a->n_hc * n;
    float *key = a->key + (size_t)group_x() * n, *residual = a->residual + (size_t)group_x() * n;
    const float *value = a->value + (size_t)(group_x() / a->n_hc) * n;
    float keys = 0, residuals = 0, values = 0, overlap = 0;
    AWAIT_INPUTS();
    for (int d = thread_id(); d < n; d += thread_count()) {
        keys = fmaf(key[d], key[d], keys);
        residuals = fmaf(residual[d], residual[d], residuals);
        values = fmaf(value[d], value[d], values);
        overlap = fmaf(key[d] * a->key_norm[channel + d], residual[d] * a->query_norm[channel + d],
                       overlap);
    }
    overlap = group_sum(overlap, memory);
    overlap *= inverse_rms(group_sum(keys, memory), n, a->eps);
    overlap *= inverse_rms(group_sum(residuals, memory), n, a->eps);
    float gate = ngram_gate(overlap / sqrtf((float)n));
    float scale = inverse_rms(gate * gate * group_sum(values, memory), n, a->eps);
    for (int d = thread_id(); d < n; d += thread_count()) {
        float gated = gate * value[d];
        key[d] = gated * scale * a->conv_norm[channel + d];
        add_once(residual + d, gated);
    }
}

/* A thread takes one channel of one token. Taps from before the batch come from the ring. */
KERNEL(ngram_convolve, ngram_op, THREADS, 4)
{
    int token = group_x(), c = group_y() * thread_count() + thread_id(), wide = a->n_hc * a->hidden;
    AWAIT_INPUTS();
    if (c >= wide)
        return;
    token_place place = a->batch.places[token];
    const float *ring = (const float *)of_sequence(a->history, place.seq_id);
    float_quad taps = ((const float_quad *)a->taps)[c];
    float sum = 0;
    UNROLL
    for (int k = 0; k < CONV_TAPS; k++)
        sum = fmaf(taps.v[k],
                   look_back(a->key + c, ring + c, NGRAM_RING(a->dilation), wide, token, place,
                             (CONV_TAPS - 1 - k) * a->dilation),
                   sum);
    add_once(a->residual + (size_t)token * wide + c, silu(sum));
}

/* A thread copies one channel to the ring, if its token is among the span's latest. */
KERNEL(remember, remember_args, THREADS, 4)
{
    int token = group_x(), c = group_y() * thread_count() + thread_id();
    AWAIT_INPUTS();
    token_place place = a->batch.places[token];
    if (c < a->width && place.after < a->ring_size)
        ((float *)of_sequence(a->rings,
                              place.seq_id))[place.position % a->ring_size * a->width + c] =
            a->values[(size_t)token * a->width + c];
}

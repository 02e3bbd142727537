/* partials.h - what the hyper-connection reads of decode and of prefill share. */
#pragma once
#include "gpu/hyper/args.h"
#include "gpu/lib/vec8.h"

FN float *partial_of(const hc_args *a, int token, int stream)
{
    return a->partial + (token * a->op.n_hc + stream) * (a->op.down.rows + HC_EXTRA);
}

FN float *inverse_rms_of(const hc_args *a, int token, int stream)
{
    return partial_of(a, token, stream) + a->op.down.rows + MAX_HC;
}

/* Sums the streams' shares of the vec8 at `col`. The vec8 after the last holds the gains, which
 * it writes if asked. */
FN void find_low(float low[VEC8], const hc_args *a, int token, int col, bool writes_gains)
{
    const hc_op *op = &a->op;
    float sums[VEC8] = {0};
    UNROLL
    for (int c = 0; c < MAX_HC; c++) {
        float part[VEC8], share = c < op->n_hc ? quick_divide(1, (float)op->n_hc) : 0;
        vec8_load(part, partial_of(a, token, MIN(c, op->n_hc - 1)) + col);
        UNROLL
        for (int i = 0; i < VEC8; i++)
            sums[i] = fmaf(part[i], share, sums[i]);
    }
    UNROLL
    for (int i = 0; i < VEC8; i++)
        low[i] = silu(sums[i]);
    if (col < op->down.rows || !writes_gains)
        return;
    UNROLL
    for (int c = 0; c < MAX_HC; c++)
        if (c < op->inject.rows)
            op->gain[token * op->n_hc + c] = 2 * sigmoid(sums[c]);
}

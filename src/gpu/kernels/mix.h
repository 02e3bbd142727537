/* mix.h - what the hyper-connection reads of a window and of a prompt share. */
#pragma once
#include "gpu/kernels/strips.h"

FN float *partial_of(const mix_args *a, int row, int stream)
{
    return a->partial + (row * a->op.streams + stream) * (a->op.down.rows + MIX_EXTRA);
}

FN float *inverse_rms_of(const mix_args *a, int row, int stream)
{
    return partial_of(a, row, stream) + a->op.down.rows + MAX_STREAMS;
}

/* Sums the streams' shares of the strip at `col`. The strip after the last holds the gains, which
 * it writes if asked. */
FN void find_low(float low[STRIP], const mix_args *a, int row, int col, bool writes_gains)
{
    const mix_op *op = &a->op;
    float sums[STRIP] = {0};
    UNROLL
    for (int c = 0; c < MAX_STREAMS; c++) {
        float part[STRIP], share = c < op->streams ? quick_divide(1, (float)op->streams) : 0;
        strip_load(part, partial_of(a, row, MIN(c, op->streams - 1)) + col);
        UNROLL
        for (int i = 0; i < STRIP; i++)
            sums[i] = fmaf(part[i], share, sums[i]);
    }
    UNROLL
    for (int i = 0; i < STRIP; i++)
        low[i] = silu(sums[i]);
    if (col < op->down.rows || !writes_gains)
        return;
    UNROLL
    for (int c = 0; c < MAX_STREAMS; c++)
        if (c < op->inject.rows)
            op->gain[row * op->streams + c] = 2 * sigmoid(sums[c]);
}

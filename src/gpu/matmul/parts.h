/* parts.h - the dense matrices that share one launch, for the GEMV and the float GEMM. */
#pragma once
#include "gpu/lib/vec8.h"
#include "gpu/matmul/args.h"

/* The matrix whose rows this work-group takes. */
FN const dense_matmul *own_part(const gemv_args *a)
{
    int part = 0;
    UNROLL
    for (int i = 1; i < MAX_MATMULS; i++)
        part += i < a->count && group_x() >= a->parts[i].first_group;
    return &a->parts[part];
}

/* A token's results from `row` on, as far as the matrix has rows. `to` is for its row 0. */
FN void write_four_rows(const dense_matmul *p, address to, int row, float_quad y)
{
    const destination *out = &p->out;
    int step = p->m.weights.rows;
    to.to += row;
    if (!out->n_hc && !p->bias && step % 4 == 0) {
        float_quad scaled = {
            {out->scale * y.v[0], out->scale * y.v[1], out->scale * y.v[2], out->scale * y.v[3]}};
        *(float_quad *)to.to = scaled;
        return;
    }
    ROLLED
    for (int i = 0; i < MIN(4, step - row); i++, to.to++) {
        float value = i == 0 ? y.v[0] : i == 1 ? y.v[1] : i == 2 ? y.v[2] : y.v[3];
        put_result(out, to, step, value + (p->bias ? p->bias[row + i] : -0.0f));
    }
}

/* prefill.c - a hyper-connection read in prefill, for matrices of 16 bits.
 *
 *   hc_norm         residual [token][stream][hidden] -> normed, likewise in F16
 *   the GEMM down   normed -> partial [token][stream][rank + HC_EXTRA]
 *   hc_down_finish  partial -> low [token][rank] in F16, and the gains
 *   the GEMM up     low and residual -> out [token][hidden]; the gates never leave the chip
 *
 * As in decode, each stream's share of `down` is a matmul of its own. The GEMMs are in
 * prefill_mma.c and prefill_squares.c. The two kernels here are bound by VRAM. */
#include "gpu/hyper/prefill.h"

/* A work-group takes a stream of a token. */
KERNEL(hc_norm, hc_args, WIDE_THREADS, 2)
{
    AWAIT_INPUTS();
    SMEM(group_sum_memory, memory);
    const hc_op *op = &a->op;
    int token = group_x() / op->n_hc, stream = group_x() % op->n_hc;
    bool active = thread_id() * VEC8 < op->hidden;
    int col = active ? thread_id() * VEC8 : 0;
    float x[VEC8], norm[VEC8];
    vec8_load(x, op->residual + stream_at(op, token, stream) + col);
    vec8_load(norm, op->norm + stream * op->hidden + col);
    float scale =
        inverse_rms(group_sum(active ? vec8_dot(x, x, 0) : 0, memory), op->hidden, op->eps);
    UNROLL
    for (int i = 0; i < VEC8; i++)
        x[i] = x[i] * scale * norm[i];
    if (active)
        *(word_quad *)(a->normed + stream_at(op, token, stream) + col) = vec8_to_halves(x);
    if (!thread_id())
        *inverse_rms_of(a, token, stream) = scale;
}

/* A thread takes a vec8 of `low`, or a token's gains. */
KERNEL(hc_down_finish, hc_args, THREADS, 4)
{
    AWAIT_INPUTS();
    int rank = a->op.down.rows, vecs = rank / VEC8 + 1, i = group_x() * THREADS + thread_id();
    int token = i / vecs, col = i % vecs * VEC8;
    float low[VEC8];
    if (token >= a->op.n_tokens)
        return;
    find_low(low, a, token, col, true);
    if (col < rank)
        *(word_quad *)(a->low + token * rank + col) = vec8_to_halves(low);
}

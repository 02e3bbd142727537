/* prefill.c - a prompt's hyper-connection read, for matrices of 16 bits, on tile instructions.
 *
 * The normed streams and `low` are kept as F16, and the gates never leave the chip. As in a window,
 * each stream's share of `down` is a matmul of its own. */
#include "gpu/hyper/partials.h"

#if HAS_MMA
#include "gpu/matmul/gemm_f16.h"

FN void store_halves(uint16_t *to, const float v[VEC8])
{
    word_quad halves;
    UNROLL
    for (int i = 0; i < 4; i++)
        halves.v[i] = pack_halves(v[2 * i], v[2 * i + 1], false);
    *(word_quad *)to = halves;
}

/* Past the end it is the last. */
FN int token_at(const hc_op *op, int place)
{
    return MIN(group_y() * TILE_TOKENS + place, op->n_tokens - 1);
}

FN size_t stream_at(const hc_op *op, int token, int stream)
{
    return (size_t)(token * op->n_hc + stream) * (size_t)op->hidden;
}

/* The rows of `inject` count on from those of `down`. */
FN const uint8_t *row_of_down(const hc_op *op, int row)
{
    row = MIN(row, op->down.rows + op->inject.rows - 1);
    return row < op->down.rows ? op->down.data + (size_t)row * op->down.row_bytes
                               : op->inject.data + (row - op->down.rows) * op->inject.row_bytes;
}

/* Four threads take a token's group. */
FN void blend_vec8(const hc_args *a, int place)
{
    const hc_op *op = &a->op;
    int token = token_at(op, place), col = thread_id() % 4 * VEC8, d = group_x() * GROUP + col;
    float v[VEC8] = {0}, gates[VEC8], x[VEC8], norm[VEC8];
    UNROLL
    for (int c = 0; c < MAX_HC; c++) {
        int stream = MIN(c, op->n_hc - 1);
        float share =
            c == stream ? quick_divide(*inverse_rms_of(a, token, stream), (float)op->n_hc) : 0;
        vec8_load(x, op->residual + stream_at(op, token, stream) + d);
        vec8_load(norm, op->norm + stream * op->hidden + d);
        vec8_load(gates, tiles()->results[place] + c * GROUP + col);
        UNROLL
        for (int i = 0; i < VEC8; i++)
            v[i] = fmaf(sigmoid(gates[i]), x[i] * share * norm[i], v[i]);
    }
    vec8_publish(op->out, (size_t)token * op->hidden + d, v,
                 token == group_y() * TILE_TOKENS + place);
}
#endif

/* A work-group takes a stream of a token. */
KERNEL(hc_norm, hc_args, WIDE_THREADS, 2)
{
    AWAIT_INPUTS();
#if HAS_MMA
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
        store_halves(a->normed + stream_at(op, token, stream) + col, x);
    if (!thread_id())
        *inverse_rms_of(a, token, stream) = scale;
#endif
}

/* The grid is tiles of rows, tiles of tokens, and streams. */
KERNEL(hc_down_gemm, hc_args, THREADS, 2)
{
    AWAIT_INPUTS();
#if HAS_MMA
    const hc_op *op = &a->op;
    int first = group_x() * TILE_ROWS, stream = group_z();
    halves_source from;
    from.bytes = 2 * op->hidden;
    UNROLL
    for (int k = 0; k < LINES_EACH; k++) {
        from.weights[k] = row_of_down(op, first + line_of(k)) + stream * from.bytes;
        from.inputs[k] =
            (const uint8_t *)(a->normed + stream_at(op, token_at(op, line_of(k)), stream));
    }
    multiply_halves(op->down.type, &from);
    int quad = thread_id() % LANES,
        tokens = MIN(op->n_tokens - group_y() * TILE_TOKENS, TILE_TOKENS);
    if (first + 4 * quad > op->down.rows)
        return;
    for (int place = thread_id() / LANES; place < tokens; place += THREADS / LANES)
        ((float_quad *)(partial_of(a, token_at(op, place), stream) + first))[quad] =
            ((const float_quad *)tiles()->results[place])[quad];
#endif
}

/* A thread takes a vec8 of `low`, or a token's gains. */
KERNEL(hc_down_finish, hc_args, THREADS, 4)
{
    AWAIT_INPUTS();
#if HAS_MMA
    int rank = a->op.down.rows, vecs = rank / VEC8 + 1, i = group_x() * THREADS + thread_id();
    int token = i / vecs, col = i % vecs * VEC8;
    float low[VEC8];
    if (token >= a->op.n_tokens)
        return;
    find_low(low, a, token, col, true);
    if (col < rank)
        store_halves(a->low + token * rank + col, low);
#endif
}

/* A work-group makes one group of a tile of tokens, from GROUP rows of `up` in each stream. */
KERNEL(hc_up_gemm, hc_args, THREADS, 2)
{
    AWAIT_INPUTS();
#if HAS_MMA
    const hc_op *op = &a->op;
    halves_source from;
    from.bytes = op->up.row_bytes;
    UNROLL
    for (int k = 0; k < LINES_EACH; k++) {
        int stream = MIN(k, op->n_hc - 1), token = token_at(op, line_of(k));
        int row = stream * op->hidden + group_x() * GROUP + line_of(0);
        from.weights[k] = op->up.data + (size_t)row * op->up.row_bytes;
        from.inputs[k] = (const uint8_t *)(a->low + token * op->up.cols);
        if (thread_id() % 8 < op->n_hc)
            prefetch(op->residual + stream_at(op, token, thread_id() % 8) + group_x() * GROUP);
    }
    multiply_halves(op->up.type, &from);
    UNROLL
    for (int first = 0; first < TILE_TOKENS; first += THREADS / 4)
        blend_vec8(a, first + thread_id() / 4);
#endif
}

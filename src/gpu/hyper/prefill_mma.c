/* prefill_mma.c - a hyper-connection read in prefill, for matrices of 16 bits, on tensor cores.
 *
 *   hc_norm         residual [token][stream][hidden] -> normed, likewise in F16
 *   hc_down_gemm    normed -> partial [token][stream][rank + HC_EXTRA]
 *   hc_down_finish  partial -> low [token][rank] in F16, and the gains
 *   hc_up_gemm      low and residual -> out [token][hidden]; the gates never leave the chip
 *
 * As in decode, each stream's share of `down` is a matmul of its own. The two GEMMs are bound by
 * the tensor cores and the copies that feed them, and the other two kernels by VRAM. */
#include "gpu/hyper/partials.h"

#if COMPILES(FEATURE_MMA_F16 | FEATURE_ASYNC_COPY)
/* ---- The GEMM: TILE_ROWS rows of F16 or BF16 times TILE_TOKENS tokens of F16, in float sums.
 *
 * HALVES_STAGES steps, of a line of each row, are on their way at a time. A sub-group takes 32 rows
 * and 64 tokens. BF16 weights become F16, which is exact from 2^-17 to 65,504. */

enum { LINES_EACH = TILE_ROWS * 8 / THREADS };

/* Eight threads share a line. Each has a piece of the rows line_of(0), line_of(1) and so on. */
typedef struct {
    const uint8_t *weights[LINES_EACH], *inputs[LINES_EACH];
    int bytes; /* of a row */
} halves_source;

typedef float halves_sums[2][8][4];

FN halves_tiles *tiles(void)
{
    return (halves_tiles *)smem();
}

FN int line_of(int k)
{
    return thread_id() / 8 + k * (THREADS / 8);
}

FN void fetch_lines(const halves_source *from, int start, int stage)
{
    int piece = thread_id() % 8, at = start + piece * 16, to = (piece ^ line_of(0) % 8) * 16;
    if (at < from->bytes) {
        UNROLL
        for (int k = 0; k < LINES_EACH; k++) {
            copy_start16(tiles()->stages[stage].weights[line_of(k)] + to, from->weights[k] + at);
            copy_start16(tiles()->stages[stage].inputs[line_of(k)] + to, from->inputs[k] + at);
        }
    }
    copies_commit();
}

FN int first_row(void)
{
    return thread_id() / LANES % 4 * 32;
}

FN int first_token(void)
{
    return thread_id() / LANES / 4 * 64;
}

/* Sixteen columns, from that piece of the lines on. */
FN void multiply_pieces(bool bfloat, int stage, int piece, halves_sums y)
{
    uint32_t weights[2][4], loaded[4];
    UNROLL
    for (int r = 0; r < 2; r++) {
        tile_load_swizzled(loaded, tiles()->stages[stage].weights[first_row() + 16 * r], piece);
        UNROLL
        for (int i = 0; i < 4; i++) {
            uint32_t w = loaded[i % 2 * 2 + i / 2];
            weights[r][i] =
                bfloat ? pack_halves(widen_half(w, 0, true), widen_half(w, 1, true), false) : w;
        }
    }
    UNROLL
    for (int k = 0; k < 8; k++) {
        if (k % 2 == 0)
            tile_load_swizzled(loaded, tiles()->stages[stage].inputs[first_token() + 8 * k], piece);
        UNROLL
        for (int r = 0; r < 2; r++)
            mma_float(TYPE_F16, y[r][k], weights[r], loaded[k % 2 * 2], loaded[k % 2 * 2 + 1]);
    }
}

FN void multiply_lines(bool bfloat, const halves_source *from, halves_sums y)
{
    enum { AHEAD = HALVES_STAGES - 1 };
    UNROLL
    for (int stage = 0; stage < AHEAD; stage++)
        fetch_lines(from, stage * LINE, stage);
    ROLLED
    for (int start = 0, stage = 0; start < from->bytes;
         start += LINE, stage = stage == AHEAD ? 0 : stage + 1) {
        copies_await(AHEAD - 1);
        barrier();
        fetch_lines(from, start + AHEAD * LINE, stage ? stage - 1 : AHEAD);
        UNROLL
        for (int piece = 0; piece < LINE / 16; piece += 2)
            if (piece < 4 || start + LINE <= from->bytes) /* a row may end in half a line */
                multiply_pieces(bfloat, stage, piece, y);
    }
}

/* Leaves the results in shared memory. It ends with a barrier. */
FN void multiply_halves(weight_type type, const halves_source *from)
{
    halves_sums y = {{{0}}};
    if (type == TYPE_BF16)
        multiply_lines(true, from, y);
    else
        multiply_lines(false, from, y);
    barrier();
    int lane = thread_id() % LANES;
    UNROLL
    for (int n = 0; n < 2 * 8 * 4; n++) {
        int r = n / 32, k = n / 4 % 8, i = n % 4;
        tiles()->results[first_token() + 8 * k + lane % 4 * 2 + i % 2]
                        [first_row() + 16 * r + lane / 4 + i / 2 * 8] = y[r][k][i];
    }
    barrier();
}

/* ---- The read */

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
    int token = token_at(op, place), col = thread_id() % 4 * VEC8,
        d = group_x() * QUANT_GROUP + col;
    float v[VEC8] = {0}, gates[VEC8], x[VEC8], norm[VEC8];
    UNROLL
    for (int c = 0; c < MAX_HC; c++) {
        int stream = MIN(c, op->n_hc - 1);
        float share =
            c == stream ? quick_divide(*inverse_rms_of(a, token, stream), (float)op->n_hc) : 0;
        vec8_load(x, op->residual + stream_at(op, token, stream) + d);
        vec8_load(norm, op->norm + stream * op->hidden + d);
        vec8_load(gates, tiles()->results[place] + c * QUANT_GROUP + col);
        UNROLL
        for (int i = 0; i < VEC8; i++)
            v[i] = fmaf(sigmoid(gates[i]), x[i] * share * norm[i], v[i]);
    }
    vec8_publish(op->out, (size_t)token * op->hidden + d, v,
                 token == group_y() * TILE_TOKENS + place);
}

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
        store_halves(a->normed + stream_at(op, token, stream) + col, x);
    if (!thread_id())
        *inverse_rms_of(a, token, stream) = scale;
}

/* The grid is tiles of rows, tiles of tokens, and streams. */
KERNEL(hc_down_gemm, hc_args, THREADS, 2)
{
    AWAIT_INPUTS();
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
        store_halves(a->low + token * rank + col, low);
}

/* A work-group makes one group of a tile of tokens, from QUANT_GROUP rows of `up` in each stream.
 */
KERNEL(hc_up_gemm, hc_args, THREADS, 2)
{
    AWAIT_INPUTS();
    const hc_op *op = &a->op;
    halves_source from;
    from.bytes = op->up.row_bytes;
    UNROLL
    for (int k = 0; k < LINES_EACH; k++) {
        int stream = MIN(k, op->n_hc - 1), token = token_at(op, line_of(k));
        int row = stream * op->hidden + group_x() * QUANT_GROUP + line_of(0);
        from.weights[k] = op->up.data + (size_t)row * op->up.row_bytes;
        from.inputs[k] = (const uint8_t *)(a->low + token * op->up.cols);
        if (thread_id() % 8 < op->n_hc)
            prefetch(op->residual + stream_at(op, token, thread_id() % 8) +
                     group_x() * QUANT_GROUP);
    }
    multiply_halves(op->up.type, &from);
    UNROLL
    for (int first = 0; first < TILE_TOKENS; first += THREADS / 4)
        blend_vec8(a, first + thread_id() / 4);
}
#endif

/* prefill_mma.c - the two GEMMs of prefill.c on tensor cores, with asynchronous copies. They are
 * bound by the tensor cores and the copies that feed them. */
#include "gpu/hyper/prefill.h"

#if COMPILES(FEATURE_MMA_F16 | FEATURE_ASYNC_COPY)
/* TILE_ROWS rows of F16 or BF16 times TILE_TOKENS tokens of F16, in float sums.
 *
 * HALVES_STAGES steps, of a line of each row, are on their way at a time. A sub-group takes 32 rows
 * and 64 tokens. BF16 weights become F16, which is exact from 2^-17 to 65,504. */

typedef float halves_sums[2][8][4];

FN halves_tiles *tiles(void)
{
    return (halves_tiles *)smem();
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

KERNEL(hc_down_gemm, hc_args, THREADS, 2)
{
    AWAIT_INPUTS();
    halves_source from;
    find_down_lines(&from, a);
    multiply_halves(a->op.down.type, &from);
    write_partials(a, 0, TILE_TOKENS);
}

KERNEL(hc_up_gemm, hc_args, THREADS, 2)
{
    AWAIT_INPUTS();
    halves_source from;
    find_up_lines(&from, a);
    multiply_halves(a->op.up.type, &from);
    blend(a, 0, TILE_TOKENS);
}
#endif

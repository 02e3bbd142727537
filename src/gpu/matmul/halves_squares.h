/* halves_squares.h - the GEMM of halves.h in squares.
 *
 * A step is a line of each row and token. A warp takes 32 rows and every other 16 tokens, while the
 * next step is on its way to registers. BF16 weights become F16, which is exact from 2^-17 to
 * 65,504. Bound by the products. */
#pragma once
#include "gpu/lib/square.h"
#include "gpu/matmul/halves.h"

enum { ROW_SQUARES = 2, TOKEN_SQUARES = 4, PITCH = LINE + 16, HALF_TILE = TILE_TOKENS / 2 };

typedef float square_sums[TOKEN_SQUARES][ROW_SQUARES][SQUARE_EACH];

typedef struct {
    word_quad weights[LINES_EACH], inputs[LINES_EACH];
} fetched;

FN halves_squares *tiles(void)
{
    return (halves_squares *)smem();
}

FN int first_row(int square)
{
    return (warp_id() / 2 * ROW_SQUARES + square) * SQUARE;
}

FN int first_token(int square)
{
    return (square * 2 + warp_id() % 2) * SQUARE;
}

/* Pieces past the end of a row are copies of the last. Floats are rounded at once, though that
 * waits for them: RDNA 2 has no registers to keep them in. */
FN void fetch_step(fetched *f, const halves_source *from, bool wide_inputs, int start)
{
    int at = MIN(start + thread_id() % 8 * 16, from->bytes - 16);
    UNROLL
    for (int k = 0; k < LINES_EACH; k++) {
        f->weights[k] = quad_to_registers(from->weights[k] + at);
        if (wide_inputs) {
            float wide[VEC8];
            vec8_load(wide, (const float *)(from->inputs[k] + 2 * at));
            f->inputs[k] = vec8_to_halves(wide);
        } else {
            f->inputs[k] = quad_to_registers(from->inputs[k] + at);
        }
    }
}

FN void store_step(const fetched *f, bool bfloat)
{
    UNROLL
    for (int k = 0; k < LINES_EACH; k++) {
        word_quad w = f->weights[k];
        UNROLL
        for (int i = 0; i < 4; i++)
            if (bfloat)
                w.v[i] =
                    pack_halves(widen_half(w.v[i], 0, true), widen_half(w.v[i], 1, true), false);
        ((word_quad *)tiles()->step.weights[line_of(k)])[thread_id() % 8] = w;
        ((word_quad *)tiles()->step.inputs[line_of(k)])[thread_id() % 8] = f->inputs[k];
    }
}

FN void multiply_step(int bytes, square_sums y)
{
    ROLLED
    for (int at = 0; at < bytes; at += SQUARE_DEPTH) {
        square_rows weights[ROW_SQUARES];
        UNROLL
        for (int r = 0; r < ROW_SQUARES; r++)
            square_rows_load(&weights[r], tiles()->step.weights[first_row(r)] + at, PITCH);
        UNROLL
        for (int s = 0; s < TOKEN_SQUARES; s++) {
            square_tokens inputs;
            square_tokens_load(&inputs, tiles()->step.inputs[first_token(s)] + at, PITCH);
            UNROLL
            for (int r = 0; r < ROW_SQUARES; r++)
                square_f16(y[s][r], &weights[r], &inputs);
        }
    }
}

/* Only the first `rows` of the tile are wanted. It ends with a barrier. */
FN void multiply(weight_type type, const halves_source *from, bool wide_inputs, int rows,
                 square_sums y)
{
    fetched next;
    fetch_step(&next, from, wide_inputs, 0);
    ROLLED
    for (int start = 0; start < from->bytes; start += LINE) {
        store_step(&next, type == TYPE_BF16);
        barrier();
        if (start + LINE < from->bytes)
            fetch_step(&next, from, wide_inputs, start + LINE);
        if (first_row(0) < rows)
            multiply_step(MIN(LINE, from->bytes - start), y);
        barrier();
    }
}

/* Shared memory has room for the results of half of the tokens. */
FN void share_results(square_sums y, int half)
{
    if (half)
        barrier();
    UNROLL
    for (int n = 0; n < TOKEN_SQUARES / 2 * ROW_SQUARES; n++) {
        int s = n / ROW_SQUARES, r = n % ROW_SQUARES;
        UNROLL
        for (int i = 0; i < SQUARE_EACH; i++)
            tiles()->results[first_token(s) + square_token(i)][first_row(r) + square_row(i)] =
                y[half * TOKEN_SQUARES / 2 + s][r][i];
    }
    barrier();
}

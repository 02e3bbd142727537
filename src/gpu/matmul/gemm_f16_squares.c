/* gemm_f16_squares.c - the GEMM of gemm_float.c for F16 weights, in squares. The activations are
 * rounded to F16, as in gemm_float_mma.c. */
#include "gpu/matmul/parts.h"

#if COMPILES(FEATURE_SQUARES)
#include "gpu/matmul/halves_squares.h"

KERNEL(gemm_f16_squares, gemv_args, THREADS, 1)
{
    enum { QUADS = TILE_ROWS / 4 };
    AWAIT_INPUTS();
    const dense_matmul *p = own_part(a);
    const matrix *m = &p->m.weights;
    int top = (group_x() - p->first_group) * TILE_ROWS, first = group_y() * TILE_TOKENS;
    halves_source from;
    from.bytes = 2 * m->cols;
    UNROLL
    for (int k = 0; k < LINES_EACH; k++) { /* past the end, they are copies of the last */
        size_t token = (size_t)MIN(first + line_of(k), a->n_tokens - 1);
        from.weights[k] = m->data + (size_t)MIN(top + line_of(k), m->rows - 1) * m->row_bytes;
        from.inputs[k] = (const uint8_t *)(a->in.x + token * m->cols);
    }
    square_sums y = {{{0}}};
    multiply(TYPE_F16, &from, true, m->rows - top, y);
    int quad = thread_id() % QUADS, row = top + 4 * quad;
    UNROLL
    for (int half = 0; half < 2; half++, first += HALF_TILE) {
        share_results(y, half);
        int tokens = row < m->rows ? MIN(HALF_TILE, a->n_tokens - first) : 0;
        ROLLED
        for (int t = thread_id() / QUADS; t < tokens; t += THREADS / QUADS)
            write_four_rows(p, address_of(&p->out, first + t, m->rows, 0), row,
                            ((const float_quad *)results_of(t))[quad]);
    }
}
#endif

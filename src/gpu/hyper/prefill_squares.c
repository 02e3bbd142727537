/* prefill_squares.c - the two GEMMs of prefill.c in squares. */
#include "gpu/hyper/prefill.h"

#if COMPILES(FEATURE_SQUARES)
#include "gpu/matmul/halves_squares.h"

KERNEL(hc_down_squares, hc_args, THREADS, 1)
{
    AWAIT_INPUTS();
    const hc_op *op = &a->op;
    halves_source from;
    square_sums y = {{{0}}};
    find_down_lines(&from, a);
    multiply(op->down.type, &from, false, op->down.rows + op->inject.rows - group_x() * TILE_ROWS,
             y);
    UNROLL
    for (int half = 0; half < 2; half++) {
        share_results(y, half);
        write_partials(a, half * HALF_TILE, HALF_TILE);
    }
}

KERNEL(hc_up_squares, hc_args, THREADS, 1)
{
    AWAIT_INPUTS();
    halves_source from;
    square_sums y = {{{0}}};
    find_up_lines(&from, a);
    multiply(a->op.up.type, &from, false, TILE_ROWS, y);
    UNROLL
    for (int half = 0; half < 2; half++) {
        share_results(y, half);
        blend(a, half * HALF_TILE, HALF_TILE);
    }
}
#endif

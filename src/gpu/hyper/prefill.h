/* prefill.h - what the forms of the two GEMMs of prefill.c share: where a work-group's TILE_ROWS
 * rows and TILE_TOKENS tokens come from, and what becomes of its results.
 *
 * For `down` the grid is tiles of rows, tiles of tokens, and streams. For `up` a work-group makes
 * one group of a tile of tokens, from QUANT_GROUP rows in each stream. */
#pragma once
#include "gpu/hyper/partials.h"
#include "gpu/matmul/halves.h"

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

FN void find_down_lines(halves_source *from, const hc_args *a)
{
    const hc_op *op = &a->op;
    int first = group_x() * TILE_ROWS, stream = group_z();
    from->bytes = 2 * op->hidden;
    UNROLL
    for (int k = 0; k < LINES_EACH; k++) {
        from->weights[k] = row_of_down(op, first + line_of(k)) + stream * from->bytes;
        from->inputs[k] =
            (const uint8_t *)(a->normed + stream_at(op, token_at(op, line_of(k)), stream));
    }
}

FN void find_up_lines(halves_source *from, const hc_args *a)
{
    const hc_op *op = &a->op;
    from->bytes = op->up.row_bytes;
    UNROLL
    for (int k = 0; k < LINES_EACH; k++) {
        int stream = MIN(k, op->n_hc - 1), token = token_at(op, line_of(k));
        int row = stream * op->hidden + group_x() * QUANT_GROUP + line_of(0);
        from->weights[k] = op->up.data + (size_t)row * op->up.row_bytes;
        from->inputs[k] = (const uint8_t *)(a->low + token * op->up.cols);
        if (thread_id() % 8 < op->n_hc)
            prefetch(op->residual + stream_at(op, token, thread_id() % 8) +
                     group_x() * QUANT_GROUP);
    }
}

/* Shared memory has the results of `count` tokens of the tile, from `first` on. */
FN void write_partials(const hc_args *a, int first, int count)
{
    enum { QUADS = TILE_ROWS / 4 };
    const hc_op *op = &a->op;
    int quad = thread_id() % QUADS, first_row = group_x() * TILE_ROWS;
    if (first_row + 4 * quad > op->down.rows)
        return;
    count = MIN(op->n_tokens - group_y() * TILE_TOKENS - first, count);
    for (int t = thread_id() / QUADS; t < count; t += THREADS / QUADS)
        ((float_quad *)(partial_of(a, token_at(op, first + t), group_z()) + first_row))[quad] =
            ((const float_quad *)results_of(t))[quad];
}

/* Four threads take a token's group. */
FN void blend_vec8(const hc_args *a, int place, const float *results)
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
        vec8_load(gates, results + c * QUANT_GROUP + col);
        UNROLL
        for (int i = 0; i < VEC8; i++)
            v[i] = fmaf(sigmoid(gates[i]), x[i] * share * norm[i], v[i]);
    }
    vec8_publish(op->out, (size_t)token * op->hidden + d, v,
                 token == group_y() * TILE_TOKENS + place);
}

FN void blend(const hc_args *a, int first, int count)
{
    UNROLL
    for (int t = 0; t < count; t += THREADS / 4)
        blend_vec8(a, first + t + thread_id() / 4, results_of(t + thread_id() / 4));
}

/* gemv.c - dense matrices times a few tokens.
 *
 *   weights  [rows][cols]    of any type; up to MAX_MATMULS matrices share the input
 *   in       [tokens][cols]  int8 for a block type, floats for a float type
 *   grid     runs of rows, through all the matrices
 *
 * Bound by VRAM: each weight is read once for all the tokens of a step. A work-group starts
 * fetching its rows while the kernel before it still runs. */
#include "gpu/matmul/gemv_q.h"
#include "gpu/matmul/parts.h"

/* FLOAT_TILE_ROWS rows times n tokens. Thread 4 t + r returns the result of row r for token t. */
FN float float_rows(weight_type type, int tile_tokens, const matrix *w, int first, const float *x,
                    int n)
{
    float *table = (float *)smem();
    int count = tile_tokens * FLOAT_TILE_ROWS;
    float sums[LANE_GROUP] = {0};
    for (int col = thread_id() * VEC8; col < w->cols; col += thread_count() * VEC8) {
        float inputs[MAX_TOKENS][VEC8], weights[VEC8];
        UNROLL
        for (int t = 0; t < tile_tokens; t++)
            vec8_load(inputs[t], x + (MIN(t, n - 1) * w->cols + col));
        UNROLL
        for (int r = 0; r < FLOAT_TILE_ROWS; r++) {
            vec8_of_weights(weights, type,
                            w->data + (size_t)MIN(first + r, w->rows - 1) * w->row_bytes, col);
            UNROLL
            for (int t = 0; t < tile_tokens; t++)
                sums[t * FLOAT_TILE_ROWS + r] =
                    vec8_dot(weights, inputs[t], sums[t * FLOAT_TILE_ROWS + r]);
        }
    }
    float sum = lanes_sums(sums, count);
    barrier();
    parts_of(table, thread_id() % LANE_GROUP * count / LANE_GROUP)[thread_id() / LANE_GROUP] = sum;
    barrier();
    return thread_id() < count ? sum_of_parts(table, thread_id()) : 0;
}

FN void gemv_floats(int tile_tokens, const gemv_args *a, const dense_matmul *p, int first,
                    uint64_t *stamp)
{
    const matrix *w = &p->m.weights;
    int end = MIN(first + p->m.group_rows, w->rows), t = thread_id() / FLOAT_TILE_ROWS;
    prefetch_all(w->data + (size_t)first * w->row_bytes, (end - first) * w->row_bytes);
    clear_absent_lane_groups((float *)smem(), 1);
    ROLLED
    for (int from = 0; from < a->n_tokens; from += tile_tokens) {
        ROLLED
        for (int row = first; row < end; row += FLOAT_TILE_ROWS) {
            const float *x = a->in.x + (size_t)from * w->cols;
            int n = MIN(tile_tokens, a->n_tokens - from), r = row + thread_id() % FLOAT_TILE_ROWS;
            if (!from && row == first)
                AWAIT_INPUTS();
            float y = w->type == TYPE_BF16 ? float_rows(TYPE_BF16, tile_tokens, w, row, x, n)
                                           : float_rows(w->type, tile_tokens, w, row, x, n);
            if (t < n && r < end)
                put_result(&p->out, address_of(&p->out, from + t, w->rows, r), w->rows,
                           p->bias ? y + p->bias[r] : y);
        }
    }
}

/* A tile has no more partials than there are threads. */
FN void gemv(int tile_tokens, const gemv_args *a, uint64_t *stamp)
{
    const dense_matmul *p = own_part(a);
    held_tile held = {{{{0}}}};
    row_tile tile = tile_of(&p->m, 1, tile_tokens, group_x() - p->first_group, &held);
    int height = p->m.weights.rows;
    if (!p->m.rows_at) {
        gemv_floats(tile_tokens, a, p, tile.first, stamp);
        return;
    }
    tile.weights[0] = p->m.weights.data;
    walker me = {0};
    tile.streams |= tile_tokens > 1;
    smem_load_open();
    open_tiles(&tile);
    AWAIT_ALONE();
    do {
        ROLLED
        for (int done = 0; done < a->n_tokens; done += tile_tokens) {
            token_set tokens = set_of(&tile, a->in, done, a->n_tokens);
            UNROLL
            for (int t = 0; t < tile_tokens; t++)
                tokens.starts[t] = MIN(done + t, a->n_tokens - 1) * p->m.groups;
            group_dots(&tile, &tokens, &me, false);
            partial_owner owner = owner_of(&tile, &tokens, thread_id());
            barrier();
            if (done + tile_tokens >= a->n_tokens)
                leave_tile(&tile);
            if (!owner.filled)
                continue;
            int row = tile.first + owner.row;
            address to = address_of(&p->out, done + owner.token, height, row);
            float y = accumulate(&tile, owner);
            put_result(&p->out, to, height, p->bias ? y + p->bias[row] : y);
        }
    } while (next_tile(&tile));
}

GEMV_KERNEL(gemv1, gemv_args, 1)
{
    gemv(1, a, stamp);
}

GEMV_KERNEL(gemv4, gemv_args, 4)
{
    gemv(4, a, stamp);
}

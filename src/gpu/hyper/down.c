/* down.c - the first of the two kernels of a hyper-connection read in decode; up.c follows.
 *
 *   residual  [token][stream][hidden]
 *   down      [rank][stream][hidden], and `inject` likewise
 *   partial   [token][stream][rank + HC_EXTRA]
 *   grid      tiles of rows, streams, and for hc_down_mma tiles of tokens
 *
 * Bound by latency, since the matrices are small. Both kernels have their weights on chip before
 * the residual is ready. The norm needs no step of its own: a stream's 1 / rms is a factor of
 * that stream's share of `down`, which one work-group computes along with it. */
#include "gpu/hyper/partials.h"
#include "gpu/matmul/gemv_mma.h"

/* A work-group's rows of `down`, or of `inject`, over one stream. */
typedef struct {
    const matrix *w;
    const uint8_t *data;
    int first, rows; /* the first counts on from `down` into `inject` */
} some_rows;

FN some_rows my_rows(const hc_op *op, int tile_rows)
{
    bool injects = group_x() * tile_rows >= op->down.rows;
    const matrix *w = injects ? &op->inject : &op->down;
    int from = injects ? 0 : group_x() * tile_rows;
    some_rows tile = {.w = w,
                      .data = w->data + (size_t)from * w->row_bytes,
                      .first = injects ? op->down.rows : from,
                      .rows = MIN(tile_rows, w->rows - from)};
    return tile;
}

FN void put_sum(const hc_args *a, some_rows tile, int token, int row, float sum, float squares)
{
    float scale = inverse_rms(squares, a->op.hidden, a->op.eps);
    if (row < tile.rows)
        partial_of(a, token, group_y())[tile.first + row] = sum * scale;
    if (!row && !group_x())
        *inverse_rms_of(a, token, group_y()) = scale;
}

/* ---- For any card and type */

/* Each of the n tokens from `base` on has a table: its rows' sums, and then that of its squares. */
FN void deliver_sums(const hc_args *a, some_rows tile, float *tables, int base, int n)
{
    const hc_op *op = &a->op;
    barrier();
    ROLLED
    for (int i = thread_id(); i < n * LANE_GROUP; i += thread_count()) {
        int t = i / LANE_GROUP;
        put_sum(a, tile, base + t, i % LANE_GROUP, sum_of_parts(tables, i),
                sum_of_parts(tables, t * LANE_GROUP + HC_ROWS));
    }
    if (base + n < op->n_tokens)
        barrier();
}

/* A thread keeps one vec8 of each row. */
KERNEL(hc_down, hc_args, WIDE_THREADS, 1)
{
    const hc_op *op = &a->op;
    some_rows tile = my_rows(op, HC_ROWS);
    bool active = thread_id() * VEC8 < op->hidden;
    int col = group_y() * op->hidden + (active ? thread_id() * VEC8 : 0);
    size_t wide = (size_t)op->n_hc * op->hidden;
    float weights[HC_ROWS][VEC8], norm[VEC8], next[VEC8], *tables = (float *)smem();
    if (tile.w->type == TYPE_BF16) {
        UNROLL
        for (int r = 0; r < HC_ROWS; r++)
            vec8_of_weights(weights[r], TYPE_BF16,
                            tile.data + MIN(r, tile.rows - 1) * tile.w->row_bytes, col);
    } else {
        UNROLL
        for (int r = 0; r < HC_ROWS; r++)
            vec8_of_weights(weights[r], tile.w->type,
                            tile.data + MIN(r, tile.rows - 1) * tile.w->row_bytes, col);
    }
    vec8_load(norm, op->norm + col);
    clear_absent_lane_groups(tables, HC_TOKENS);
    UNROLL
    for (int i = 0; i < HC_ROWS * VEC8; i++)
        weights[i / VEC8][i % VEC8] *= norm[i % VEC8];
    AWAIT_INPUTS();

    vec8_load(next, op->residual + col);
    ROLLED
    for (int base = 0; base < op->n_tokens; base += HC_TOKENS) {
        int n = MIN(HC_TOKENS, op->n_tokens - base);
        ROLLED
        for (int t = 0; t < n; t++) {
            float x[VEC8], sums[LANE_GROUP] = {0};
            UNROLL
            for (int i = 0; i < VEC8; i++)
                x[i] = active ? next[i] : 0;
            if (base + t + 1 < op->n_tokens)
                vec8_load(next, op->residual + (size_t)(base + t + 1) * wide + col);
            UNROLL
            for (int r = 0; r < HC_ROWS; r++)
                sums[r] = vec8_dot(weights[r], x, 0);
            sums[HC_ROWS] = vec8_dot(x, x, 0);
            parts_of(tables, t * LANE_GROUP + thread_id() % LANE_GROUP)[thread_id() / LANE_GROUP] =
                lanes_sums(sums, LANE_GROUP);
        }
        deliver_sums(a, tile, tables, base, n);
    }
}

/* ---- For BF16 and Q8_0, on tensor cores */

#if COMPILES(FEATURE_MMA_BF16 | FEATURE_ASYNC_COPY)
KERNEL(hc_down_mma, hc_args, ROOMY_THREADS, 1)
{
    const hc_op *op = &a->op;
    some_rows tile = my_rows(op, a->tile_rows);
    row_slice s = own_slice(tile.w, tile.data + group_y() * a->stream_bytes, tile.rows, op->hidden);
    int base = group_z() * HC_TOKENS, n = MIN(HC_TOKENS, op->n_tokens - base);
    int stream = (base + MIN(lane_token(), n - 1)) * op->n_hc + group_y();
    float x[SLICE_STEPS][VEC8], norm[SLICE_STEPS][VEC8], squares = 0;
    load_slice(norm, &s, op->norm + group_y() * op->hidden);
    start_fetching(&s, true);
    AWAIT_INPUTS();
    load_slice(x, &s, op->residual + stream * op->hidden);
    start_fetching(&s, false);
    UNROLL
    for (int i = 0; i < SLICE_STEPS; i++) {
        squares += i < s.steps ? vec8_dot(x[i], x[i], 0) : 0;
        UNROLL
        for (int j = 0; j < VEC8; j++)
            x[i][j] *= norm[i][j];
    }
    multiply_slice(&s, x);
    squares = lanes_sum(squares, 4);
    if (thread_id() % LANES < 16 && thread_id() % 4 == 0)
        share_of(thread_id() / LANES)->squares[lane_token()] = squares;
    barrier();

    int t = result_token(), row = result_row();
    if (t < n)
        put_sum(a, tile, base + t, row, sum_of_shares(&share_of(0)->products[t][row]),
                sum_of_shares(&share_of(0)->squares[t]));
}
#endif

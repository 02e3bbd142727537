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
#include "gpu/hyper/split_mma.h"
#include "gpu/lib/smem.h"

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

/* ---- For BF16 and Q8_0, on tensor cores. The weights go to shared memory, since few loads to
 * registers can be under way at once: each needs room in what shared memory leaves of the first
 * cache. */

#if COMPILES(FEATURE_MMA_BF16)
enum { STEPS = 5, STEP_COLS = WIDE_THREADS / LANES * 4 * VEC8 };

FN const uint8_t *stream_of_row(const hc_args *a, some_rows tile, int row)
{
    return tile.data + row * tile.w->row_bytes + group_y() * a->stream_bytes;
}

FN const uint8_t *row_in_smem(const hc_args *a, some_rows tile, int row)
{
    row = MIN(row, tile.rows - 1);
    return smem() + smem_at(a->rows_at + row * a->tile_step, stream_of_row(a, tile, row));
}

/* A lane's vec8 of its column: see split_mma.h. Past the stream's end it is 0. */
FN word_quad column_vec8(const hc_op *op, int token, int col, float *squares)
{
    bool active = col < op->hidden;
    int at = group_y() * op->hidden + (active ? col : 0);
    float x[VEC8], norm[VEC8];
    word_quad rounded, rests;
    vec8_load(x, op->residual + (token * op->n_hc * op->hidden + at));
    vec8_load(norm, op->norm + at);
    *squares += active ? vec8_dot(x, x, 0) : 0;
    UNROLL
    for (int i = 0; i < VEC8; i++)
        x[i] = active ? x[i] * norm[i] : 0;
    split_vec8(x, &rounded, &rests);
    UNROLL
    for (int i = 0; i < 4; i++)
        rounded.v[i] = thread_id() / 4 % 2 ? rests.v[i] : rounded.v[i];
    return rounded;
}

/* The sub-groups take turns along the rows, 32 columns each. */
KERNEL(hc_down_mma, hc_args, ROOMY_THREADS, 1)
{
    const hc_op *op = &a->op;
    some_rows tile = my_rows(op, HC_MMA_ROWS);
    int lane = thread_id() % LANES, base = group_z() * HC_TOKENS;
    int n = MIN(HC_TOKENS, op->n_tokens - base), token = base + MIN(lane / 8, n - 1);
    const uint8_t *upper = row_in_smem(a, tile, lane / 4),
                  *lower = row_in_smem(a, tile, lane / 4 + 8);
    float squares = 0, sums[2][4] = {{0}};
    smem_load_open();
    ROLLED
    for (int row = 0; row < tile.rows; row++)
        smem_load_weights(a->rows_at + row * a->tile_step, stream_of_row(a, tile, row),
                          a->stream_bytes);
    smem_load_close();
    AWAIT_INPUTS();

    ROLLED
    for (int from = 0; from < op->hidden; from += STEPS * STEP_COLS) {
        int col = from + (thread_id() / LANES * 4 + lane % 4) * VEC8;
        word_quad column[STEPS];
        UNROLL
        for (int s = 0; s < STEPS; s++)
            column[s] = column_vec8(op, token, col + s * STEP_COLS, &squares);
        smem_load_await();
        UNROLL
        for (int s = 0; s < STEPS; s++)
            mma_step(tile.w->type, sums, upper, lower, MIN(col + s * STEP_COLS, op->hidden - VEC8),
                     column[s]);
    }

    hc_share *shares = (hc_share *)(smem() + SMEM_START), *mine = shares + thread_id() / LANES;
    UNROLL
    for (int half = 0; half < 2; half++)
        mine->products[lane % 4][lane / 4 + 8 * half] = split_sum(sums, half);
    squares = lanes_sum(squares, 4);
    if (lane % 8 == 0)
        mine->squares[lane / 8] = squares;
    barrier();

    int t = thread_id() / HC_MMA_ROWS, row = thread_id() % HC_MMA_ROWS;
    float sum = 0, all_squares = 0;
    if (t >= n)
        return;
    UNROLL
    for (int i = 0; i < WIDE_THREADS / LANES; i++) {
        sum += shares[i].products[t][row];
        all_squares += shares[i].squares[t];
    }
    put_sum(a, tile, base + t, row, sum, all_squares);
}
#endif

/* mix_down.c - the first of the two kernels of a window's hyper-connection read; mix_up.c follows.
 *
 * The matrices are small, so the time is that of waiting. Both kernels have their weights on chip
 * before the residual is ready. The norm needs no step of its own: a stream's 1 / rms is a factor
 * of that stream's share of `down`, which one work-group computes along with it. */
#include "gpu/kernels/mix.h"

/* A work-group's MIX_ROWS rows of `down`, or of `inject`, over one stream. */
typedef struct {
    const matrix *w;
    const uint8_t *data;
    int first, rows; /* the first counts on from `down` into `inject` */
} some_rows;

FN some_rows my_rows(const mix_op *op)
{
    bool injects = group_x() * MIX_ROWS >= op->down.rows;
    const matrix *w = injects ? &op->inject : &op->down;
    int from = injects ? 0 : group_x() * MIX_ROWS;
    some_rows tile = {w, w->data + (size_t)from * w->row_bytes, injects ? op->down.rows : from,
                      MIN(MIX_ROWS, w->rows - from)};
    return tile;
}

/* Each of the n tokens from `base` on has a table: its rows' sums, and then that of its squares. */
FN void deliver_sums(const mix_args *a, some_rows tile, float *tables, int base, int n)
{
    const mix_op *op = &a->op;
    barrier();
    ROLLED
    for (int i = thread_id(); i < n * TEAM; i += thread_count()) {
        int t = i / TEAM, r = i % TEAM, rank = op->down.rows;
        float sum = sum_of_parts(tables, i), squares = sum_of_parts(tables, t * TEAM + MIX_ROWS);
        float scale = inverse_rms(squares, op->hidden, op->eps);
        float *partial = partial_of(a, base + t, group_y());
        if (r < tile.rows)
            partial[tile.first + r] = sum * scale;
        if (r == MIX_ROWS && !group_x())
            partial[rank + MAX_STREAMS] = scale;
    }
    if (base + n < op->rows)
        barrier();
}

/* A thread keeps one strip of each row. */
KERNEL(mix_down, mix_args, WIDE_THREADS, 1)
{
    const mix_op *op = &a->op;
    some_rows tile = my_rows(op);
    bool active = thread_id() * STRIP < op->hidden;
    int col = group_y() * op->hidden + (active ? thread_id() * STRIP : 0);
    size_t wide = (size_t)op->streams * op->hidden;
    float weights[MIX_ROWS][STRIP], norm[STRIP], next[STRIP], *tables = (float *)local_memory();
    if (tile.w->type == TYPE_BF16) {
        UNROLL
        for (int r = 0; r < MIX_ROWS; r++)
            strip_of_weights(weights[r], TYPE_BF16,
                             tile.data + MIN(r, tile.rows - 1) * tile.w->row_bytes, col);
    } else {
        UNROLL
        for (int r = 0; r < MIX_ROWS; r++)
            strip_of_weights(weights[r], tile.w->type,
                             tile.data + MIN(r, tile.rows - 1) * tile.w->row_bytes, col);
    }
    strip_load(norm, op->norm + col);
    clear_absent_teams(tables, MIX_TOKENS);
    UNROLL
    for (int i = 0; i < MIX_ROWS * STRIP; i++)
        weights[i / STRIP][i % STRIP] *= norm[i % STRIP];
    AWAIT_INPUTS();

    strip_load(next, op->residual + col);
    ROLLED
    for (int base = 0; base < op->rows; base += MIX_TOKENS) {
        int n = MIN(MIX_TOKENS, op->rows - base);
        ROLLED
        for (int t = 0; t < n; t++) {
            float x[STRIP], sums[TEAM] = {0};
            UNROLL
            for (int i = 0; i < STRIP; i++)
                x[i] = active ? next[i] : 0;
            if (base + t + 1 < op->rows)
                strip_load(next, op->residual + (size_t)(base + t + 1) * wide + col);
            UNROLL
            for (int r = 0; r < MIX_ROWS; r++)
                sums[r] = strip_dot(weights[r], x, 0);
            sums[MIX_ROWS] = strip_dot(x, x, 0);
            parts_of(tables, t * TEAM + thread_id() % TEAM)[thread_id() / TEAM] =
                team_sums(sums, TEAM);
        }
        deliver_sums(a, tile, tables, base, n);
    }
}

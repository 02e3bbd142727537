/* mix_down.c - the first of the two kernels of a window's hyper-connection read; mix_up.c follows.
 *
 * The matrices are small, so the time is that of waiting. Both kernels have their weights on chip
 * before the residual is ready. The norm needs no step of its own: a stream's 1 / rms is a factor
 * of that stream's share of `down`, which one work-group computes along with it. */
#include "gpu/kernels/strips.h"

typedef struct {
    float of_team[MIX_TOKENS][WIDE_THREADS / TEAM][TEAM];
} down_memory;

/* Where a thread keeps a half of its strip of token t > 0 until that token's turn. */
FN float_quad *waiting_quad(int t, int half)
{
    return (float_quad *)local_memory() + (2 * (t - 1) + half) * thread_count() + thread_id();
}

/* MIX_ROWS rows of `down`, or `inject`, over one stream. A thread keeps one strip of each row. */
KERNEL(mix_down, mix_args, WIDE_THREADS, 1)
{
    LOCAL(down_memory, memory);
    const mix_op *op = &a->op;
    int stream = group_y(), first = group_x() * MIX_ROWS, rank = op->down.rows;
    bool injects = first >= rank, active = thread_id() * STRIP < op->hidden;
    const matrix *w = injects ? &op->inject : &op->down;
    int from = injects ? 0 : first, rows = MIN(MIX_ROWS, w->rows - from);
    int col = stream * op->hidden + (active ? thread_id() * STRIP : 0);
    size_t wide = (size_t)op->streams * op->hidden;

    float weights[MIX_ROWS][STRIP], norm[STRIP], x[STRIP];
    const uint8_t *data = w->data + (size_t)from * w->row_bytes;
    if (w->type == TYPE_BF16) {
        UNROLL
        for (int r = 0; r < MIX_ROWS; r++)
            strip_of_weights(weights[r], TYPE_BF16, data + MIN(r, rows - 1) * w->row_bytes, col);
    } else {
        UNROLL
        for (int r = 0; r < MIX_ROWS; r++)
            strip_of_weights(weights[r], w->type, data + MIN(r, rows - 1) * w->row_bytes, col);
    }
    strip_load(norm, op->norm + col);
    UNROLL
    for (int r = 0; r < MIX_ROWS; r++) {
        UNROLL
        for (int i = 0; i < STRIP; i++)
            weights[r][i] = active ? weights[r][i] * norm[i] : 0;
    }
    AWAIT_ALONE();

    ROLLED
    for (int base = 0; base < op->rows; base += MIX_TOKENS) {
        int n = MIN(MIX_TOKENS, op->rows - base);
        const float *residual = op->residual + (size_t)base * wide + col;
        strip_load(x, residual);
        ROLLED
        for (int t = 1; t < n; t++) {
            copy_start16(waiting_quad(t, 0), residual + t * wide);
            copy_start16(waiting_quad(t, 1), residual + t * wide + 4);
        }
        copies_commit();
        start_next_kernel();
        ROLLED
        for (int t = 0; t < n; t++) {
            float sums[TEAM] = {0};
            UNROLL
            for (int r = 0; r < MIX_ROWS; r++)
                sums[r] = strip_dot(weights[r], x, 0);
            sums[MIX_ROWS] = active ? strip_dot(x, x, 0) : 0;
            memory->of_team[t][thread_id() / TEAM][thread_id() % TEAM] = team_sums(sums, TEAM);
            copies_await(0);
            UNROLL
            for (int i = 0; i < STRIP; i++)
                x[i] = t + 1 < n ? waiting_quad(t + 1, i / 4)->v[i % 4] : 0;
        }
        barrier();
        ROLLED
        for (int i = thread_id(); i < n * TEAM; i += thread_count()) {
            int t = i / TEAM, r = i % TEAM;
            float sum = 0, squares = 0;
            UNROLL_IF_ROOMY
            for (int team = 0; team < WIDE_THREADS / TEAM; team++) {
                bool exists = team * TEAM < thread_count();
                sum += exists ? memory->of_team[t][team][r] : 0;
                squares += exists ? memory->of_team[t][team][MIX_ROWS] : 0;
            }
            float scale = inverse_rms(squares, op->hidden, op->eps);
            float *partial = a->partial + ((base + t) * op->streams + stream) * (rank + MIX_EXTRA);
            if (r < rows)
                partial[(injects ? rank : first) + r] = sum * scale;
            if (r == MIX_ROWS && !first)
                partial[rank + MAX_STREAMS] = scale;
        }
        barrier();
    }
}

/* mix_down.c - the first of the two kernels of a window's hyper-connection read; mix_up.c follows.
 *
 * The matrices are small, so the time is that of waiting. Both kernels have their weights on chip
 * before the residual is ready. The norm needs no step of its own: a stream's 1 / rms is a factor
 * of that stream's share of `down`, which one work-group computes along with it. */
#include "gpu/kernels/strips.h"

/* A work-group's MIX_ROWS rows of `down`, or of `inject`, over one stream. */
typedef struct {
    const matrix *w;
    const uint8_t *data;
    int first, rows; /* the first counts on from `down` into `inject` */
} row_tile;

FN row_tile my_rows(const mix_op *op)
{
    bool injects = group_x() * MIX_ROWS >= op->down.rows;
    const matrix *w = injects ? &op->inject : &op->down;
    int from = injects ? 0 : group_x() * MIX_ROWS;
    row_tile tile = {w, w->data + (size_t)from * w->row_bytes, injects ? op->down.rows : from,
                     MIN(MIX_ROWS, w->rows - from)};
    return tile;
}

/* Each of the n tokens from `base` on has a table: its rows' sums, and then that of its squares. */
FN void deliver_sums(const mix_args *a, row_tile tile, float *tables, int parts, int base, int n)
{
    const mix_op *op = &a->op;
    barrier();
    ROLLED
    for (int i = thread_id(); i < n * TEAM; i += thread_count()) {
        int t = i / TEAM, r = i % TEAM, rank = op->down.rows;
        float sum = sum_of_parts(tables, parts, i),
              squares = sum_of_parts(tables, parts, t * TEAM + MIX_ROWS);
        float scale = inverse_rms(squares, op->hidden, op->eps);
        float *partial = a->partial + ((base + t) * op->streams + group_y()) * (rank + MIX_EXTRA);
        if (r < tile.rows)
            partial[tile.first + r] = sum * scale;
        if (r == MIX_ROWS && !group_x())
            partial[rank + MAX_STREAMS] = scale;
    }
    if (base + n < op->rows)
        barrier();
}

/* ---- For any card and type. A thread keeps one strip of each row. */

KERNEL(mix_down, mix_args, WIDE_THREADS, 1)
{
    const mix_op *op = &a->op;
    row_tile tile = my_rows(op);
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
    clear_absent_parts(tables, MAX_TEAMS, thread_count() / TEAM, MIX_TOKENS);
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
            parts_of(tables, MAX_TEAMS, t * TEAM + thread_id() % TEAM)[thread_id() / TEAM] =
                team_sums(sums, TEAM);
        }
        deliver_sums(a, tile, tables, MAX_TEAMS, base, n);
    }
}

/* ---- For BF16 on tile instructions. The weights wait in local memory, so this needs few registers
 * and can start beside the kernel before. A token has two columns, each for a half of MIX_STEP; its
 * values go in as BF16, and again as what that rounds off. */

#if MATRIX_TILES
enum { STEPS = WIDE_THREADS * STRIP / MIX_PARTS / MIX_STEP };

/* Local memory has the tables, the norm and the rows. */
enum { NORM_AT = STAGE_START + sizeof(float[MIX_TOKENS][PART_FLOATS(MIX_PARTS)]) };

FN int row_at(const mix_op *op, int row)
{
    return NORM_AT + op->hidden * 4 + row * HALVES_PITCH(op->hidden);
}

FN void stage_rows(const mix_op *op, row_tile tile)
{
    int first = group_y() * op->hidden;
    staging_open();
    if (!is_copier())
        return;
    ROLLED
    for (int r = 0; r < tile.rows; r++)
        staging_copy(0, row_at(op, r), tile.data + r * tile.w->row_bytes + 2 * first,
                     2 * op->hidden, true);
    staging_copy(0, NORM_AT, op->norm + first, 4 * op->hidden, true);
    staging_close(0);
}

/* `upper` and `lower` are this lane's place in two rows. */
FN void add_step(float sums[2][4], const uint8_t *upper, const uint8_t *lower, const float *norm,
                 const float x[STRIP])
{
    float factors[STRIP];
    uint32_t rounded[4], rests[4];
    strip_load(factors, norm);
    UNROLL
    for (int i = 0; i < 4; i++) {
        float low = x[2 * i] * factors[2 * i], high = x[2 * i + 1] * factors[2 * i + 1];
        rounded[i] = pack_halves(low, high, true);
        rests[i] = bfloat_rests(low, high, rounded[i]);
    }
    UNROLL
    for (int half = 0; half < 2; half++) {
        word_quad u = *(const word_quad *)(upper + half * MIX_STEP),
                  l = *(const word_quad *)(lower + half * MIX_STEP);
        UNROLL
        for (int i = 0; i < 4; i += 2) {
            const uint32_t tile[4] = {u.v[i], l.v[i], u.v[i + 1], l.v[i + 1]};
            tile_float(TYPE_BF16, sums[half], tile, rounded[i], rounded[i + 1]);
            tile_float(TYPE_BF16, sums[half], tile, rests[i], rests[i + 1]);
        }
    }
}

/* A sub-group takes STEPS steps. Eight lanes load a token's, and lane l sums for token l % 4. */
FN void mix_down_tiled(const mix_args *a, uint64_t *stamp)
{
    const mix_op *op = &a->op;
    row_tile tile = my_rows(op);
    int lane = thread_id() % LANES, part = thread_id() / LANES, first = part * STEPS * MIX_STEP;
    int col = first + lane % 8 * STRIP, steps = (op->hidden - first) / MIX_STEP;
    float *tables = (float *)(local_memory() + STAGE_START);
    const uint8_t *columns = local_memory() + 2 * first + lane % 4 * 16;
    const uint8_t *upper = columns + row_at(op, lane / 4),
                  *lower = columns + row_at(op, MIN(8 + lane / 4, MIX_ROWS - 1));
    stage_rows(op, tile);
    start_next_kernel(); /* mix_up looks at nothing but weights until this kernel is done */
    clear_absent_parts(tables, MIX_PARTS, thread_count() / LANES, MIX_TOKENS);

    ROLLED
    for (int base = 0; base < op->rows; base += MIX_TOKENS) {
        int token = MIN(base + lane / 8, op->rows - 1);
        const float *residual =
            op->residual + ((token * op->streams + group_y()) * op->hidden + col);
        float x[STEPS][STRIP], sums[2][4] = {{0}}, squares = 0;
        if (!base)
            AWAIT_ALONE();
        UNROLL
        for (int step = 0; step < STEPS; step++)
            strip_load(x[step], residual + (step < steps ? step * MIX_STEP : 0));
        await_staged(0);
        UNROLL
        for (int step = 0; step < STEPS; step++) {
            if (step && step >= steps)
                break;
            squares += strip_dot(x[step], x[step], 0);
            add_step(sums, upper + 2 * step * MIX_STEP, lower + 2 * step * MIX_STEP,
                     (const float *)(local_memory() + NORM_AT) + col + step * MIX_STEP, x[step]);
        }
        float *mine = parts_of(tables, MIX_PARTS, lane % 4 * TEAM + lane / 4) + part;
        *mine = sums[0][0] + sums[1][1];
        if (8 + lane / 4 < MIX_ROWS)
            *parts_of(mine, MIX_PARTS, 8) = sums[0][2] + sums[1][3];
        parts_of(tables, MIX_PARTS, lane / 8 * TEAM + MIX_ROWS)[part] = team_sum(squares, 8);
        deliver_sums(a, tile, tables, MIX_PARTS, base, MIN(MIX_TOKENS, op->rows - base));
    }
}
#endif

KERNEL(mix_down_tiled, mix_args, WIDE_THREADS, 2)
{
#if MATRIX_TILES
    mix_down_tiled(a, stamp);
#endif
}

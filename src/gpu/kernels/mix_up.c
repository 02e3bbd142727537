/* mix_up.c - the second kernel of a window's hyper-connection read: see mix_down.c. A work-group
 * makes one group of the output, from GROUP rows of `up` in each stream. */
#include "gpu/kernels/mix.h"

/* Starts copying the work-group's rows. Returns where the first lands; a stream's lie `tile_step`
 * after the last's, since all start alike in a line. */
FN int stage_rows(const mix_args *a)
{
    const matrix *w = &a->op.up;
    int tile_bytes = GROUP * w->row_bytes;
    const uint8_t *tile = w->data + (size_t)group_x() * tile_bytes;
    staging_open();
    ROLLED
    for (int s = 0; a->tile_step && s < a->op.streams; s++)
        stage(a->rows_at + s * a->tile_step, tile + (size_t)s * a->op.hidden * w->row_bytes,
              tile_bytes);
    staging_close();
    return staged_at(a->rows_at, tile);
}

/* A stream's normed residual at `d` is the product of these. Loading them waits for nothing. */
typedef struct {
    float residual, scale;
} stream_value;

FN stream_value value_at(const mix_args *a, int row, int stream, int d)
{
    const mix_op *op = &a->op;
    stream = MIN(stream, op->streams - 1);
    stream_value value = {op->residual[(row * op->streams + stream) * op->hidden + d],
                          *inverse_rms_of(a, row, stream)};
    return value;
}

FN float norm_at(const mix_op *op, int stream, int d)
{
    return op->norm[MIN(stream, op->streams - 1) * op->hidden + d];
}

FN float blended(const mix_op *op, int stream, float gate, stream_value value, float norm)
{
    float share = stream < op->streams ? quick_divide(norm, (float)op->streams) : 0;
    return sigmoid(gate) * (value.residual * value.scale * share);
}

/* The results of MIX_TOKENS tokens, and then their `low`. */
FN float *results(void)
{
    return (float *)(local_memory() + STAGE_START);
}

/* A team takes a token. */
FN void publish_results(const mix_op *op, int base, int n)
{
    barrier();
    if (thread_id() >= whole_sub_groups(n * TEAM))
        return;
    float_pair x = ((const float_pair *)results())[MIN(thread_id(), n * TEAM - 1)];
    uint32_t peak = team_max_bits(MAX(magnitude(x.v[0]), magnitude(x.v[1])), TEAM);
    int token = thread_id() / TEAM;
    unsigned at =
        (unsigned)((base + token) * op->hidden + group_x() * GROUP + thread_id() % TEAM * 2);
    if (token < n && op->out.x)
        *(float_pair *)(op->out.x + at) = x;
    if (token < n && op->out.q) {
        *(uint16_t *)(op->out.q + at) =
            (uint16_t)((to_int8(x.v[0], peak) & 255) | (to_int8(x.v[1], peak) & 255) << 8);
        op->out.scale[at / GROUP] = group_scale(peak);
    }
}

/* ---- For any card and type */

/* The two halves of each strip of `low` lie apart, so that a team reads consecutive quads. */
FN void gather_low(int most, const mix_args *a, int base, float *low)
{
    int rank = a->op.down.rows, t = thread_id() % most;
    ROLLED
    for (int col = thread_id() / most * STRIP; col <= rank; col += WIDE_THREADS / most * STRIP) {
        float v[STRIP];
        find_low(v, a, MIN(base + t, a->op.rows - 1), col, !group_x());
        UNROLL
        for (int i = 0; i < STRIP; i++)
            if (col < rank)
                low[t * rank + i / 4 * (rank / 2) + col / 2 + i % 4] = v[i];
    }
}

FN void multiply_up(weight_type type, int most, const uint8_t *rows, size_t stream_step,
                    const mix_op *op, const float *low, float *sums)
{
    int rank = op->up.cols;
    ROLLED
    for (int col = thread_id() % TEAM * STRIP; col < rank; col += TEAM * STRIP) {
        float w[MAX_STREAMS][STRIP];
        UNROLL
        for (int c = 0; c < MAX_STREAMS; c++)
            strip_of_weights(w[c], type, rows + MIN(c, op->streams - 1) * stream_step, col);
        UNROLL
        for (int t = 0; t < most; t++) {
            UNROLL
            for (int half = 0; half < 2; half++) {
                float_quad x = *(const float_quad *)(low + t * rank + half * (rank / 2) + col / 2);
                UNROLL
                for (int i = 0; i < 4 * MAX_STREAMS; i++)
                    sums[t * MAX_STREAMS + i % 4] =
                        fmaf(w[i % 4][4 * half + i / 4], x.v[i / 4], sums[t * MAX_STREAMS + i % 4]);
            }
        }
    }
}

/* A team shares a value, and each of its threads ends up with one stream of one token. */
FN void mix_up(int most, const mix_args *a, uint64_t *stamp)
{
    const mix_op *op = &a->op;
    const matrix *w = &op->up;
    int place = thread_id() / TEAM, d = group_x() * GROUP + place, same = MIX_TOKENS / most;
    int mine = thread_id() % TEAM / same, t = mine / MAX_STREAMS, c = mine % MAX_STREAMS;
    const uint8_t *staged = local_memory() + stage_rows(a) + place * w->row_bytes;
    float *low = results() + MIX_TOKENS * GROUP, norm = norm_at(op, c, d);
    size_t step = (size_t)a->tile_step;
    AWAIT_ALONE();

    ROLLED
    for (int base = 0; base < op->rows; base += most) {
        int n = MIN(most, op->rows - base);
        stream_value value = value_at(a, base + MIN(t, n - 1), c, d);
        float sums[TEAM] = {0};
        gather_low(most, a, base, low);
        await_staged();
        start_next_kernel();
        if (step && w->type == TYPE_BF16)
            multiply_up(TYPE_BF16, most, staged, step, op, low, sums);
        else if (step && w->type == TYPE_Q8_0)
            multiply_up(TYPE_Q8_0, most, staged, step, op, low, sums);
        else
            multiply_up(w->type, most, step ? staged : w->data + (size_t)d * w->row_bytes,
                        step ? step : (size_t)op->hidden * w->row_bytes, op, low, sums);
        float x = blended(op, c, team_sums(sums, most * MAX_STREAMS), value, norm);
        x += shuffle_xor(x, same);
        results()[t * GROUP + place] = x + shuffle_xor(x, 2 * same);
        publish_results(op, base, n);
    }
}

KERNEL(mix_up1, mix_args, WIDE_THREADS, 2)
{
    mix_up(1, a, stamp);
}

KERNEL(mix_up4, mix_args, ROOMY_THREADS, 1)
{
    mix_up(4, a, stamp);
}

/* ---- For BF16 on tile instructions. A token has two columns: its `low` as BF16, and what that
 * rounds off. A lane reads eight consecutive values of both sides, as in tiled_float.c. */

#if MATRIX_TILES
FN uint8_t *low_column(const mix_op *op, int column)
{
    return (uint8_t *)(results() + MIX_TOKENS * GROUP) + column * HALVES_PITCH(op->down.rows);
}

FN void gather_halves(const mix_args *a, int base)
{
    int rank = a->op.down.rows, t = thread_id() % MIX_TOKENS;
    ROLLED
    for (int col = thread_id() / MIX_TOKENS * STRIP; col <= rank;
         col += THREADS / MIX_TOKENS * STRIP) {
        float v[STRIP];
        word_quad rounded, rests;
        find_low(v, a, MIN(base + t, a->op.rows - 1), col, !group_x());
        UNROLL
        for (int i = 0; i < 4; i++) {
            rounded.v[i] = pack_halves(v[2 * i], v[2 * i + 1], true);
            rests.v[i] = pack_rests(v[2 * i], v[2 * i + 1], rounded.v[i], true);
        }
        if (col < rank) {
            *(word_quad *)(low_column(&a->op, 2 * t) + 2 * col) = rounded;
            *(word_quad *)(low_column(&a->op, 2 * t + 1) + 2 * col) = rests;
        }
    }
}

/* A sub-group takes four values. A lane ends up with two streams of one of them, for one token. */
FN void mix_up_tiled(const mix_args *a, uint64_t *stamp)
{
    const mix_op *op = &a->op;
    int lane = thread_id() % LANES, place = thread_id() / 8, d = group_x() * GROUP + place;
    int t = lane % 4, c = lane / 4 % 2, row = stage_rows(a) + place * op->up.row_bytes + 16 * t;
    const uint8_t *upper = local_memory() + row + MIN(c, op->streams - 1) * a->tile_step,
                  *lower = local_memory() + row + MIN(c + 2, op->streams - 1) * a->tile_step,
                  *column = low_column(op, lane / 4) + 16 * t;
    float norms[2] = {norm_at(op, c, d), norm_at(op, c + 2, d)};

    ROLLED
    for (int base = 0; base < op->rows; base += MIX_TOKENS) {
        int n = MIN(MIX_TOKENS, op->rows - base), token = base + MIN(t, n - 1);
        if (!base)
            AWAIT_INPUTS();
        stream_value values[2] = {value_at(a, token, c, d), value_at(a, token, c + 2, d)};
        gather_halves(a, base);
        await_staged();
        float sums[2][4] = {{0}}, x = 0;
        for (int at = 0; at < op->up.row_bytes; at += 64) {
            word_quad u = *(const word_quad *)(upper + at), l = *(const word_quad *)(lower + at),
                      low = *(const word_quad *)(column + at);
            UNROLL
            for (int i = 0; i < 4; i += 2) {
                const uint32_t tile[4] = {u.v[i], l.v[i], u.v[i + 1], l.v[i + 1]};
                tile_float(TYPE_BF16, sums[i / 2], tile, low.v[i], low.v[i + 1]);
            }
        }
        UNROLL
        for (int h = 0; h < 2; h++) {
            float gate =
                sums[0][2 * h] + sums[1][2 * h] + (sums[0][2 * h + 1] + sums[1][2 * h + 1]);
            x += blended(op, c + 2 * h, gate, values[h], norms[h]);
        }
        results()[t * GROUP + place] = x + shuffle_xor(x, 4);
        publish_results(op, base, n);
    }
}
#endif

KERNEL(mix_up_tiled, mix_args, THREADS, 4)
{
#if MATRIX_TILES
    mix_up_tiled(a, stamp);
#endif
}

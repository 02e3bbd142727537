/* up.c - the second kernel of a hyper-connection read in decode: see down.c.
 *
 *   up   [stream][hidden][rank]
 *   out  [token][hidden]
 *
 * A work-group makes one group of the output, from QUANT_GROUP rows of `up` in each stream. It
 * loads those while hc_down runs, and is then bound by latency. */
#include "gpu/hyper/partials.h"
#include "gpu/hyper/split_mma.h"
#include "gpu/lib/smem.h"

/* A stream's normed residual at `d` is the product of these. Loading them waits for nothing. */
typedef struct {
    float residual, scale;
} stream_value;

FN stream_value value_at(const hc_args *a, int token, int stream, int d)
{
    const hc_op *op = &a->op;
    stream = MIN(stream, op->n_hc - 1);
    stream_value value = {.residual = op->residual[(token * op->n_hc + stream) * op->hidden + d],
                          .scale = *inverse_rms_of(a, token, stream)};
    return value;
}

FN float norm_at(const hc_op *op, int stream, int d)
{
    return op->norm[MIN(stream, op->n_hc - 1) * op->hidden + d];
}

FN float blended(const hc_op *op, int stream, float gate, stream_value value, float norm)
{
    float share = stream < op->n_hc ? quick_divide(norm, (float)op->n_hc) : 0;
    return sigmoid(gate) * (value.residual * value.scale * share);
}

/* The results of HC_TOKENS tokens, and then their `low`. */
FN float *results(void)
{
    return (float *)(smem() + SMEM_START);
}

/* A lane group takes a token. */
FN void publish_results(const hc_op *op, int base, int n)
{
    barrier();
    if (thread_id() >= whole_sub_groups(n * LANE_GROUP))
        return;
    float_pair x = ((const float_pair *)results())[MIN(thread_id(), n * LANE_GROUP - 1)];
    uint32_t peak = lanes_max_bits(MAX(magnitude(x.v[0]), magnitude(x.v[1])), LANE_GROUP);
    int token = thread_id() / LANE_GROUP;
    unsigned at = (unsigned)((base + token) * op->hidden + group_x() * QUANT_GROUP +
                             thread_id() % LANE_GROUP * 2);
    if (token < n && op->out.x)
        *(float_pair *)(op->out.x + at) = x;
    if (token < n && op->out.q) {
        *(uint16_t *)(op->out.q + at) =
            (uint16_t)((to_int8(x.v[0], peak) & 255) | (to_int8(x.v[1], peak) & 255) << 8);
        op->out.scale[at / QUANT_GROUP] = group_scale(peak);
    }
}

/* ---- For any card and type */

/* The two halves of each vec8 of `low` lie apart, so that a lane group reads consecutive quads. */
FN void gather_low(int tile_tokens, const hc_args *a, int base, float *low)
{
    int rank = a->op.down.rows, t = thread_id() % tile_tokens;
    ROLLED
    for (int col = thread_id() / tile_tokens * VEC8; col <= rank;
         col += WIDE_THREADS / tile_tokens * VEC8) {
        float v[VEC8];
        find_low(v, a, MIN(base + t, a->op.n_tokens - 1), col, !group_x());
        UNROLL
        for (int i = 0; i < VEC8; i++)
            if (col < rank)
                low[t * rank + i / 4 * (rank / 2) + col / 2 + i % 4] = v[i];
    }
}

/* A lane group takes a vec8 each of its row in every stream. Of BF16, the first steps are fetched
 * ahead. */
enum { STEP_COLS = LANE_GROUP * VEC8, STEPS_AHEAD = 3 };

FN bool is_ahead(const hc_op *op, int col)
{
    return op->up.type == TYPE_BF16 && col < MIN(op->up.cols, STEPS_AHEAD * STEP_COLS);
}

FN const uint8_t *row_of_up(const hc_op *op, int stream, int d)
{
    return op->up.data + (size_t)(MIN(stream, op->n_hc - 1) * op->hidden + d) * op->up.row_bytes;
}

FN void add_products(int tile_tokens, int rank, const float *low, int col, float w[MAX_HC][VEC8],
                     float *sums)
{
    UNROLL
    for (int t = 0; t < tile_tokens; t++) {
        UNROLL
        for (int half = 0; half < 2; half++) {
            float_quad x = *(const float_quad *)(low + t * rank + half * (rank / 2) + col / 2);
            UNROLL
            for (int i = 0; i < 4 * MAX_HC; i++)
                sums[t * MAX_HC + i % 4] =
                    fmaf(w[i % 4][4 * half + i / 4], x.v[i / 4], sums[t * MAX_HC + i % 4]);
        }
    }
}

FN void multiply_up(int tile_tokens, const hc_op *op, int d, word_quad ahead[STEPS_AHEAD][MAX_HC],
                    const float *low, float *sums)
{
    int col = thread_id() % LANE_GROUP * VEC8;
    float w[MAX_HC][VEC8];
    UNROLL
    for (int step = 0; step < STEPS_AHEAD; step++, col += STEP_COLS) {
        if (!is_ahead(op, col))
            break;
        UNROLL
        for (int c = 0; c < MAX_HC; c++)
            vec8_of_halves(w[c], &ahead[step][c], true);
        add_products(tile_tokens, op->up.cols, low, col, w, sums);
    }
    ROLLED
    for (; col < op->up.cols; col += STEP_COLS) {
        UNROLL
        for (int c = 0; c < MAX_HC; c++)
            vec8_of_weights(w[c], op->up.type, row_of_up(op, c, d), col);
        add_products(tile_tokens, op->up.cols, low, col, w, sums);
    }
}

/* A lane group shares a value, and each of its threads ends up with one stream of one token. The
 * grid's second dimension is tiles of tokens. */
FN void hc_up(int tile_tokens, const hc_args *a, uint64_t *stamp)
{
    const hc_op *op = &a->op;
    int place = thread_id() / LANE_GROUP, d = group_x() * QUANT_GROUP + place,
        same = HC_TOKENS / tile_tokens;
    int mine = thread_id() % LANE_GROUP / same, t = mine / MAX_HC, c = mine % MAX_HC;
    int base = group_y() * tile_tokens, n = MIN(tile_tokens, op->n_tokens - base);
    float *low = results() + HC_TOKENS * QUANT_GROUP;
    word_quad ahead[STEPS_AHEAD][MAX_HC] = {{{{0}}}};
    UNROLL
    for (int i = 0; i < STEPS_AHEAD * MAX_HC; i++) {
        int col = i / MAX_HC * STEP_COLS + thread_id() % LANE_GROUP * VEC8;
        if (is_ahead(op, col))
            ahead[i / MAX_HC][i % MAX_HC] = read_once(row_of_up(op, i % MAX_HC, d) + 2 * col);
    }
    AWAIT_INPUTS();

    gather_low(tile_tokens, a, base, low);
    barrier();
    stream_value value = value_at(a, base + MIN(t, n - 1), c, d);
    float sums[LANE_GROUP] = {0}, norm = norm_at(op, c, d);
    multiply_up(tile_tokens, op, d, ahead, low, sums);
    float x = blended(op, c, lanes_sums(sums, tile_tokens * MAX_HC), value, norm);
    x += shuffle_xor(x, same);
    results()[t * QUANT_GROUP + place] = x + shuffle_xor(x, 2 * same);
    publish_results(op, base, n);
}

KERNEL(hc_up1, hc_args, ROOMY_THREADS, 1)
{
    hc_up(1, a, stamp);
}

KERNEL(hc_up4, hc_args, ROOMY_THREADS, 1)
{
    hc_up(4, a, stamp);
}

/* ---- For BF16 and Q8_0, on tensor cores */

#if COMPILES(FEATURE_MMA_BF16 | FEATURE_ASYNC_COPY)
/* Starts copying the work-group's rows. Returns where the first lands; a stream's lie `tile_step`
 * after the last's, since all start alike in a line. */
FN int load_rows(const hc_args *a)
{
    const matrix *w = &a->op.up;
    int tile_bytes = QUANT_GROUP * w->row_bytes;
    const uint8_t *tile = w->data + (size_t)group_x() * tile_bytes;
    smem_load_open();
    ROLLED
    for (int s = 0; s < a->op.n_hc; s++)
        smem_load_weights(run_of(a->rows_at + s * a->tile_step,
                                 tile + (size_t)s * a->op.hidden * w->row_bytes, tile_bytes));
    smem_load_close();
    return smem_at(a->rows_at, tile);
}

FN word_quad *low_column(const hc_op *op, int column)
{
    uint8_t *first = (uint8_t *)(results() + HC_TOKENS * QUANT_GROUP);
    return (word_quad *)(first + column * HALVES_PITCH(op->down.rows));
}

FN void gather_halves(const hc_args *a, int base)
{
    int rank = a->op.down.rows, t = thread_id() % HC_TOKENS;
    ROLLED
    for (int col = thread_id() / HC_TOKENS * VEC8; col <= rank; col += THREADS / HC_TOKENS * VEC8) {
        float v[VEC8];
        find_low(v, a, MIN(base + t, a->op.n_tokens - 1), col, !group_x());
        if (col < rank)
            split_vec8(v, low_column(&a->op, 2 * t) + col / VEC8,
                       low_column(&a->op, 2 * t + 1) + col / VEC8);
    }
}

/* A sub-group takes four values. A lane ends up with two streams of one of them, for one token. */
KERNEL(hc_up_mma, hc_args, THREADS, 4)
{
    const hc_op *op = &a->op;
    int lane = thread_id() % LANES, place = thread_id() / 8, d = group_x() * QUANT_GROUP + place;
    int t = lane % 4, c = lane / 4 % 2, row = load_rows(a) + place * op->up.row_bytes;
    const uint8_t *upper = smem() + row + MIN(c, op->n_hc - 1) * a->tile_step,
                  *lower = smem() + row + MIN(c + 2, op->n_hc - 1) * a->tile_step;
    const word_quad *column = low_column(op, lane / 4);
    float norms[2] = {norm_at(op, c, d), norm_at(op, c + 2, d)};

    ROLLED
    for (int base = 0; base < op->n_tokens; base += HC_TOKENS) {
        int n = MIN(HC_TOKENS, op->n_tokens - base), token = base + MIN(t, n - 1);
        if (!base)
            AWAIT_INPUTS();
        stream_value values[2] = {value_at(a, token, c, d), value_at(a, token, c + 2, d)};
        gather_halves(a, base);
        smem_load_await();
        float sums[2][4] = {{0}}, x = 0;
        for (int col = t * VEC8; op->up.type == TYPE_BF16 && col < op->up.cols; col += QUANT_GROUP)
            mma_step(TYPE_BF16, sums, upper, lower, col, column[col / VEC8]);
        for (int col = t * VEC8; op->up.type == TYPE_Q8_0 && col < op->up.cols; col += QUANT_GROUP)
            mma_step(TYPE_Q8_0, sums, upper, lower, col, column[col / VEC8]);
        UNROLL
        for (int h = 0; h < 2; h++)
            x += blended(op, c + 2 * h, split_sum(sums, h), values[h], norms[h]);
        results()[t * QUANT_GROUP + place] = x + shuffle_xor(x, 4);
        publish_results(op, base, n);
    }
}
#endif

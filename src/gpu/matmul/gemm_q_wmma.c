/* gemm_q_wmma.c - the GEMM of gemm_q_mma.c, with its layout and its bits, for cards that have 64
 * KiB of shared memory and no asynchronous copies. It multiplies squares of 16 x 16 bytes.
 *
 * In each step a thread unpacks one group of one row, and fetches one group of one token. It
 * then accumulates the group dots of two rows for 32 tokens.
 *
 * Bound by the rate of instructions, and by waiting: a step's loads do not overlap its
 * arithmetic. */
#include "gpu/lib/portable.h"

#if COMPILES(FEATURE_WMMA_INT8)
/* y[r][k][i] belongs to row wmma_row(r) and token first_token_of(k) + i. A sub-group is taken to
 * be 32 threads, whatever the width. */
FN int wmma_row(int row_tile)
{
    return thread_id() / 32 % 4 * 32 + row_tile * 16 + thread_id() % 16;
}

FN int wmma_token(int square)
{
    return (square * 2 + thread_id() / 32 / 4) * 16;
}

FN int first_token_of(int token_tile)
{
    return wmma_token(token_tile / 2) + thread_id() % 32 / 16 * 8 + token_tile % 2 * 4;
}

enum { ROWS_EACH = 1 };
#define RESULT_ROW(row_tile, i) wmma_row(row_tile)
#define TOKEN_STEP(token_tile) ((token_tile) / 2 * 32 + (token_tile) % 2 * 4)
#define RESULT_TOKEN(token_tile, i) (first_token_of(token_tile) + (i))
#include "gpu/matmul/gemm_q.h"

FN wmma_tiles *tiles(void)
{
    return (wmma_tiles *)smem();
}

FN void unpack_group(weight_type type, const tile_work *w, int start, int group)
{
    wmma_tiles *t = tiles();
    int row = thread_id() / WMMA_GROUPS, g = group % WMMA_GROUPS;
    unpacked u = unpack_from_slab(type, w, start, row, group & (w->slab_groups - 1), t + 1);
    UNROLL
    for (int half = 0; half < 2; half++) {
        const uint32_t *words = u.w + 4 * half;
        word_quad quad = {{words[0], words[1], words[2], words[3]}};
        ((word_quad *)t->weights[row])[2 * g + half] = quad;
    }
    t->weight_scales[g][row] = u.scale;
    if (form_of(type) != FORM_PLAIN)
        t->weight_extras[g][row] = form_of(type) != FORM_SPLIT
                                       ? second_factor(form_of(type), &u)
                                       : (uint32_t)(u.sub[0] & 0xffff) | (uint32_t)u.sub[1] << 16;
}

/* `group` counts from the start of all the activations, and `g` from that of the step. */
FN void fetch_input(group_form form, const activation *in, size_t group, int g)
{
    wmma_tiles *t = tiles();
    int token = thread_id() / WMMA_GROUPS, sum = 0, low = 0;
    UNROLL
    for (int half = 0; half < 2; half++) {
        word_quad q = ((const word_quad *)in->q)[2 * group + half];
        ((word_quad *)t->inputs[token])[2 * g + half] = q;
        UNROLL
        for (int i = 0; i < 4; i++)
            sum = dot4(q.v[i], BYTES(1), sum);
        low = half ? low : sum;
    }
    t->input_scales[g][token] = in->scale[group];
    t->input_sums[g][token] =
        form == FORM_TWO_MINS ? float_of(half_sums(low, sum - low)) : (float)sum;
}

/* The dots of group g for one of this thread's rows and eight tokens of a square. */
FN void group_dots(float dots[VEC8], group_form form, int g, int r, int square)
{
    const wmma_tiles *t = tiles();
    int row = wmma_row(0) + r * 16, sums[VEC8] = {0};
    const uint8_t *weights = t->weights[row] + g * QUANT_GROUP;
    const uint8_t *tokens = t->inputs[wmma_token(0) + square * 32] + g * QUANT_GROUP;
    wmma_int8(sums, weights, tokens, WMMA_PITCH);
    int low[VEC8];
    UNROLL
    for (int i = 0; i < VEC8; i++)
        low[i] = sums[i];
    wmma_int8(sums, weights + 16, tokens + 16, WMMA_PITCH);
    if (form == FORM_SPLIT) {
        uint32_t subs = t->weight_extras[g][row];
        UNROLL
        for (int i = 0; i < VEC8; i++)
            sums[i] = (int16_t)subs * low[i] + ((int)subs >> 16) * (sums[i] - low[i]);
    }
    UNROLL
    for (int i = 0; i < VEC8; i++)
        dots[i] = t->weight_scales[g][row] * (float)sums[i];
    if (form == FORM_TWO_SCALES) {
        UNROLL
        for (int i = 0; i < VEC8; i++)
            dots[i] = fmaf(float_of(t->weight_extras[g][row]), (float)(sums[i] - low[i]),
                           t->weight_scales[g][row] * (float)low[i]);
    }
    if (form == FORM_TWO_MINS) {
        uint32_t extra = t->weight_extras[g][row];
        const float *input_sums = t->input_sums[g] + first_token_of(0) + square * 32;
        UNROLL
        for (int i = 0; i < VEC8; i++)
            dots[i] =
                fmaf(float_of(extra & ~255u),
                     mins_dot((int)(extra & 15), (int)(extra >> 4 & 15), bits_of(input_sums[i])),
                     dots[i]);
    }
    if (form == FORM_MIN) {
        float input_sums[VEC8];
        vec8_load(input_sums, t->input_sums[g] + first_token_of(0) + square * 32);
        UNROLL
        for (int i = 0; i < VEC8; i++)
            dots[i] = fmaf(float_of(t->weight_extras[g][row]), input_sums[i], dots[i]);
    }
}

/* The form is no constant here: with a loop for each, `y` would not stay in registers. */
FN void accumulate_group(group_form form, int g, int tokens, results y)
{
    UNROLL
    for (int square = 0; square < TOKEN_TILES / 2; square++) {
        if (wmma_token(square) >= tokens)
            continue;
        float dots[VEC8], scales[VEC8];
        vec8_load(scales, tiles()->input_scales[g] + first_token_of(0) + square * 32);
        UNROLL
        for (int r = 0; r < ROW_TILES; r++) {
            group_dots(dots, form, g, r, square);
            UNROLL
            for (int i = 0; i < VEC8; i++) {
                float *result = &y[r][2 * square + i / 4][i % 4];
                *result = fmaf(dots[i], scales[i], *result);
            }
        }
    }
}

FN void multiply(const gemm_args *a, const tile_work *w, results y)
{
    weight_type type = w->type;
    int groups = w->groups, g = thread_id() % WMMA_GROUPS;
    find_tokens(&tiles()->tokens, a, w);
    copy_by_threads((int)sizeof(wmma_tiles), w->book.words, w->book.count * 4);
    ROLLED
    for (int first = 0; first < groups; first += WMMA_GROUPS) {
        int start = first / w->slab_groups * w->slab_bytes;
        if (first % w->slab_groups == 0)
            fetch_slab(w, start);
        copies_commit();
        copies_await(0);
        barrier();
        if (first + g < groups) {
            fetch_input(form_of(type), &a->in,
                        (size_t)tiles()->tokens.sources[thread_id() / WMMA_GROUPS] + first + g, g);
#define FOR_TYPE(constant) unpack_group(constant, w, start, first + g)
            WITH_CONSTANT_TYPE(type)
        }
        barrier();
        ROLLED
        for (int i = 0; i < MIN(WMMA_GROUPS, groups - first); i++)
            accumulate_group(form_of(type), i, w->tokens, y);
    }
}

KERNEL(gemm_q_wmma, gemm_args, THREADS, 1)
{
    AWAIT_INPUTS();
    tile_work w = find_work(a, (int)sizeof(wmma_tiles));
    if (w.tokens <= 0)
        return;
    results y = {{{0}}};
    multiply(a, &w, y);
    write_results(a, &w, &tiles()->tokens, y);
}
#endif

/* tiled_squares.c - the product of tiled_int8.c, with the same bits, for cards that have 64 KiB of
 * local memory and no asynchronous copies. It multiplies squares of 16 x 16 bytes.
 *
 * In each step a thread unpacks one group of one row, and fetches one group of one token. It then
 * folds the terms of two rows for 32 tokens. */
#include "gpu/kernels/tile_results.h"
#include "gpu/kernels/tile_work.h"

#if SQUARE_TILES
FN square_tiles *tiles(void)
{
    return (square_tiles *)local_memory();
}

FN void unpack_group(weight_type type, const tile_work *w, int start, int group)
{
    square_tiles *t = tiles();
    int row = thread_id() / SQUARE_GROUPS, g = group % SQUARE_GROUPS;
    unpacked u = unpack_from_slab(type, w, start, row, group & (w->slab_groups - 1), t + 1);
    UNROLL
    for (int half = 0; half < 2; half++) {
        const uint32_t *words = u.w + 4 * half;
        word_quad quad = {{words[0], words[1], words[2], words[3]}};
        ((word_quad *)t->weights[row])[2 * g + half] = quad;
    }
    t->weight_scales[g][row] = u.scale;
    if (form_of(type) != FORM_PLAIN)
        t->weight_extras[g][row] = form_of(type) == FORM_MIN
                                       ? bits_of(u.min)
                                       : (uint32_t)(u.sub[0] & 0xffff) | (uint32_t)u.sub[1] << 16;
}

/* `group` counts from the start of all the activations, and `g` from that of the step. */
FN void fetch_input(const activation *in, size_t group, int g)
{
    square_tiles *t = tiles();
    int token = thread_id() / SQUARE_GROUPS, sum = 0;
    UNROLL
    for (int half = 0; half < 2; half++) {
        word_quad q = ((const word_quad *)in->q)[2 * group + half];
        ((word_quad *)t->inputs[token])[2 * g + half] = q;
        UNROLL
        for (int i = 0; i < 4; i++)
            sum = dot4(q.v[i], BYTES(1), sum);
    }
    t->input_scales[g][token] = in->scale[group];
    t->input_sums[g][token] = (float)sum;
}

/* The terms of group g for one of this thread's rows and eight tokens of a square. */
FN void find_terms(float terms[STRIP], group_form form, int g, int r, int square)
{
    const square_tiles *t = tiles();
    int row = square_row(0) + r * 16, sums[STRIP] = {0};
    const uint8_t *weights = t->weights[row] + g * GROUP;
    const uint8_t *tokens = t->inputs[square_token(0) + square * 32] + g * GROUP;
    square_int8(sums, weights, tokens, SQUARE_PITCH);
    int low[STRIP];
    UNROLL
    for (int i = 0; i < STRIP; i++)
        low[i] = sums[i];
    square_int8(sums, weights + 16, tokens + 16, SQUARE_PITCH);
    if (form == FORM_SPLIT) {
        uint32_t subs = t->weight_extras[g][row];
        UNROLL
        for (int i = 0; i < STRIP; i++)
            sums[i] = (int16_t)subs * low[i] + ((int)subs >> 16) * (sums[i] - low[i]);
    }
    UNROLL
    for (int i = 0; i < STRIP; i++)
        terms[i] = t->weight_scales[g][row] * (float)sums[i];
    if (form == FORM_MIN) {
        float input_sums[STRIP];
        strip_load(input_sums, t->input_sums[g] + first_token_of(0) + square * 32);
        UNROLL
        for (int i = 0; i < STRIP; i++)
            terms[i] = fmaf(float_of(t->weight_extras[g][row]), input_sums[i], terms[i]);
    }
}

/* The form is no constant here: with a loop for each, `y` would not stay in registers. */
FN void fold_group(group_form form, int g, int tokens, results y)
{
    UNROLL
    for (int square = 0; square < TOKEN_TILES / 2; square++) {
        if (square_token(square) >= tokens)
            continue;
        float terms[STRIP], scales[STRIP];
        strip_load(scales, tiles()->input_scales[g] + first_token_of(0) + square * 32);
        UNROLL
        for (int r = 0; r < ROW_TILES; r++) {
            find_terms(terms, form, g, r, square);
            UNROLL
            for (int i = 0; i < STRIP; i++) {
                float *result = &y[r][2 * square + i / 4][i % 4];
                *result = fmaf(terms[i], scales[i], *result);
            }
        }
    }
}

FN void multiply(const tiled_args *a, const tile_work *w, results y)
{
    weight_type type = w->type;
    int groups = w->groups, g = thread_id() % SQUARE_GROUPS;
    find_tokens(&tiles()->tokens, a, w);
    copy_by_threads((int)sizeof(square_tiles), w->book.words, w->book.count * 4);
    ROLLED
    for (int first = 0; first < groups; first += SQUARE_GROUPS) {
        int start = first / w->slab_groups * w->slab_bytes;
        if (first % w->slab_groups == 0)
            fetch_slab(w, start);
        copies_commit();
        copies_await(0);
        barrier();
        if (first + g < groups) {
            fetch_input(&a->in,
                        (size_t)tiles()->tokens.sources[thread_id() / SQUARE_GROUPS] + first + g,
                        g);
#define FOR_TYPE(constant) unpack_group(constant, w, start, first + g)
            WITH_CONSTANT_TYPE(type)
        }
        barrier();
        ROLLED
        for (int i = 0; i < MIN(SQUARE_GROUPS, groups - first); i++)
            fold_group(form_of(type), i, w->tokens, y);
    }
}
#endif

KERNEL(tiled_squares, tiled_args, THREADS, 1)
{
    AWAIT_INPUTS();
#if SQUARE_TILES
    tile_work w = find_work(a, (int)sizeof(square_tiles));
    if (w.tokens <= 0)
        return;
    results y = {{{0}}};
    multiply(a, &w, y);
    write_results(a, &w, &tiles()->tokens, y);
#endif
}

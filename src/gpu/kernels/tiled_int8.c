/* tiled_int8.c - a matrix of a block type times many rows, on tile instructions, with the bits that
 * expert_math.h defines: one tile product is the exact sums of one group, and the terms are folded
 * as they come.
 *
 * A work-group takes TILE_ROWS rows and TILE_TOKENS tokens. In each step it unpacks TILE_GROUPS
 * groups of its rows to bytes, while the next step's raw bytes and activations are on their way.
 * Each of the eight sub-groups then takes 32 rows and every other 16 tokens. It is bound by the
 * fold, at two to four instructions for each term. */
#include "gpu/kernels/tile_results.h"
#include "gpu/kernels/tile_work.h"

#if MATRIX_TILES
/* A sum that starts from these bits is the float BIAS + sum, so no conversion is needed, and one
 * fused multiply-add both removes the bias and rounds the term. */
#define BIAS 0x1.8p23f

/* A half's sum starts from HALF_BIAS, so its bits are a subnormal float. Weighting the halves and
 * removing so small a bias takes two multiply-adds, which are exact: for no type do they need more
 * than 24 bits. The sub-scales are kept as BF16, and the two factors make up for 2^-149. */
enum { HALF_BIAS = 1 << 18 };
#define SUB_SCALE 0x1p119f
#define SPLIT_SCALE 0x1p30f

FN int8_tiles *tiles(void)
{
    return (int8_tiles *)local_memory();
}

/* Four threads share a token: each takes a scale, and 16 bytes of each half of the step. */
FN void fetch_inputs(const tiled_args *a, const tile_work *w, int first_group, int buffer)
{
    int8_tiles *t = tiles();
    int groups = w->m->weights.cols / GROUP - first_group, part = (int)((unsigned)thread_id() % 4);
    ROLLED
    for (int token = (int)((unsigned)thread_id() / 4); token < w->tokens; token += THREADS / 4) {
        size_t source = (uint32_t)(t->sources[token] + first_group);
        const int8_t *from = a->in.q + source * GROUP + part * 16;
        uint8_t *to = t->inputs[buffer][token] + part * 16;
        UNROLL
        for (int g = 0; g < TILE_GROUPS; g += 2)
            if (g + part / 2 < groups)
                copy_start16(to + g * GROUP, from + g * GROUP);
        if (part < groups)
            copy_start4(&t->input_scales[buffer][part][token], a->in.scale + source + part);
    }
}

FN void unpack_step(weight_type type, const tile_work *w, int first_group)
{
    int8_tiles *t = tiles();
    int g = thread_id() % TILE_GROUPS, slab = first_group / w->slab_groups;
    if (first_group + g >= w->m->weights.cols / GROUP)
        return;
    ROLLED
    for (int row = thread_id() / TILE_GROUPS; row < TILE_ROWS; row += THREADS / TILE_GROUPS) {
        int at = w->raw_at + row * w->slab_pitch + (int)((uintptr_t)slab_of(w, row, slab) % 16);
        unpacked u = unpack(type, at, (unsigned)(first_group - slab * w->slab_groups + g),
                            (const uint32_t *)(t + 1));
        unweave(u.w, weave_of(type));
        word_quad low = {{u.w[0], u.w[1], u.w[2], u.w[3]}},
                  high = {{u.w[4], u.w[5], u.w[6], u.w[7]}};
        ((word_quad *)t->weights[row])[2 * g] = low;
        ((word_quad *)t->weights[row])[2 * g + 1] = high;
        bool split = form_of(type) == FORM_SPLIT;
        t->weight_scales[g][row] = split ? u.scale * SPLIT_SCALE : u.scale;
        if (form_of(type) != FORM_PLAIN)
            t->weight_extras[g][row] = split ? bits_of((float)u.sub[0] * SUB_SCALE) >> 16 |
                                                   bits_of((float)u.sub[1] * SUB_SCALE)
                                             : bits_of(u.min);
    }
}

FN void sum_inputs(int buffer)
{
    int8_tiles *t = tiles();
    int g = thread_id() % TILE_GROUPS;
    UNROLL
    for (int first = 0; first < TILE_TOKENS; first += THREADS / TILE_GROUPS) {
        int token = first + thread_id() / TILE_GROUPS, sum = 0;
        const word_quad *group = (const word_quad *)t->inputs[buffer][token] + 2 * g;
        word_quad halves[2] = {group[0], group[1]};
        UNROLL
        for (int i = 0; i < 8; i++)
            sum = dot4(halves[i / 4].v[i % 4], BYTES(1), sum);
        t->input_sums[g][token] = (float)sum;
    }
}

/* What turns a row's sums into terms. */
typedef struct {
    float scale, offset, low, high;
} row_factors;

FN row_factors factors_of(group_form form, int g, int row)
{
    row_factors f = {tiles()->weight_scales[g][row], 0, 0, 0};
    uint32_t extra = form == FORM_PLAIN ? 0 : tiles()->weight_extras[g][row];
    f.low = float_of(form == FORM_SPLIT ? extra << 16 : extra);
    f.high = float_of(extra & 0xffff0000);
    f.offset = form == FORM_SPLIT ? (f.low + f.high) * -float_of(HALF_BIAS) : f.scale * -BIAS;
    return f;
}

FN void make_terms(group_form form, float terms[4], const uint32_t weights[4],
                   const uint32_t inputs[2], const row_factors rows[2], float_pair input_sums)
{
    int sums[4], high[4];
    if (form == FORM_SPLIT) {
        tile_int8_half(sums, weights[0], weights[1], inputs[0], HALF_BIAS);
        tile_int8_half(high, weights[2], weights[3], inputs[1], HALF_BIAS);
    } else {
        tile_int8(sums, weights, inputs[0], inputs[1], (int)bits_of(BIAS));
    }
    UNROLL
    for (int i = 0; i < 4; i++) {
        const row_factors *f = &rows[i / 2];
        float sum = float_of((uint32_t)sums[i]);
        terms[i] = form == FORM_SPLIT ? f->scale * fmaf(float_of((uint32_t)high[i]), f->high,
                                                        fmaf(sum, f->low, f->offset))
                                      : fmaf(sum, f->scale, f->offset);
        if (form == FORM_MIN)
            terms[i] = fmaf(f->low, input_sums.v[i % 2], terms[i]);
    }
}

FN void fold_group(group_form form, int g, int buffer, int tokens, results y)
{
    const int8_tiles *t = tiles();
    uint32_t weights[ROW_TILES][4];
    row_factors rows[ROW_TILES][2];
    UNROLL
    for (int r = 0; r < ROW_TILES; r++) {
        tile_load(weights[r], t->weights[thread_id() / LANES % 4 * 32 + r * 16] + g * GROUP,
                  TILE_PITCH);
        rows[r][0] = factors_of(form, g, lane_row(r, 0));
        rows[r][1] = factors_of(form, g, lane_row(r, 2));
    }
    UNROLL
    for (int pair = 0; pair < TOKEN_TILES; pair += 2) {
        if (first_token_of(pair) >= tokens)
            break;
        uint32_t inputs[4];
        tile_load_two(inputs, t->inputs[buffer][first_token_of(pair)] + g * GROUP, TILE_PITCH);
        UNROLL
        for (int k = 0; k < 2; k++) {
            int token = first_token_of(pair + k) + thread_id() % 4 * 2;
            float_pair scales = *(const float_pair *)&t->input_scales[buffer][g][token];
            float_pair sums =
                form == FORM_MIN ? *(const float_pair *)&t->input_sums[g][token] : scales;
            UNROLL
            for (int r = 0; r < ROW_TILES; r++) {
                float terms[4];
                make_terms(form, terms, weights[r], inputs + 2 * k, rows[r], sums);
                UNROLL
                for (int i = 0; i < 4; i++)
                    y[r][pair + k][i] = fmaf(terms[i], scales.v[i % 2], y[r][pair + k][i]);
            }
        }
    }
}

FN void fold_step(group_form form, int groups, int buffer, int tokens, results y)
{
    ROLLED
    for (int g = 0; g < groups; g++)
        fold_group(form, g, buffer, tokens, y);
}

FN void multiply(const tiled_args *a, const tile_work *w, results y)
{
    weight_type type = w->m->weights.type;
    int groups = w->m->weights.cols / GROUP;
    copy_by_threads((int)sizeof(int8_tiles), w->m->book.words, w->m->book.count * 4);
    fetch_slab(w, 0);
    barrier(); /* the sources are in place */
    fetch_inputs(a, w, 0, 0);
    ROLLED
    for (int first = 0, buffer = 0; first < groups; first += TILE_GROUPS, buffer ^= 1) {
        int next = first + TILE_GROUPS, count = MIN(TILE_GROUPS, groups - first);
        copies_commit();
        copies_await(0);
        barrier();
        fetch_inputs(a, w, next, buffer ^ 1);
#define FOR_TYPE(constant) unpack_step(constant, w, first)
        WITH_CONSTANT_TYPE(type)
        if (form_of(type) == FORM_MIN)
            sum_inputs(buffer);
        barrier();
        if (next < groups && next % w->slab_groups == 0)
            fetch_slab(w, next / w->slab_groups);
        if (form_of(type) == FORM_PLAIN)
            fold_step(FORM_PLAIN, count, buffer, w->tokens, y);
        else if (form_of(type) == FORM_MIN)
            fold_step(FORM_MIN, count, buffer, w->tokens, y);
        else
            fold_step(FORM_SPLIT, count, buffer, w->tokens, y);
    }
}
#endif

KERNEL(tiled_int8, tiled_args, THREADS, 2)
{
    AWAIT_INPUTS();
#if MATRIX_TILES
    tile_work w;
    if (!find_work(a, (int)sizeof(int8_tiles), &w))
        return;
    if (thread_id() < w.tokens) {
        int token = w.first_token + thread_id();
        if (a->jobs)
            tiles()->routed[thread_id()] = a->uses[token];
        tiles()->sources[thread_id()] =
            (a->jobs && a->part != DOWN ? a->uses[token].row : token) * (a->in_step / GROUP);
    }
    results y = {{{0}}};
    multiply(a, &w, y);
    tile_target to = {&a->out,     a->bias, a->sums,       tiles()->routed, a->out_step,
                      w.first_row, w.rows,  w.first_token, w.tokens};
    write_results(&to, y);
#endif
}

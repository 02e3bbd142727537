/* gemm_q_mma.c - a matrix of a block type times many tokens, on tensor cores.
 *
 *   weights  [rows][cols]    as the file has them; a dense matrix, or one part of each job's expert
 *   in       [tokens][cols]  int8, with a scale for each group
 *   grid     tiles of rows, tiles of tokens or a job's pieces, bands of rows
 *
 * The bits are those that expert_math.h defines: one mma gives the exact sums of one group, and
 * the group dots are accumulated as they come. In each step a work-group unpacks TILE_GROUPS
 * groups of its rows to bytes, while the next step's raw bytes and activations are on their way.
 *
 * Bound by the rate of instructions: accumulating takes two to four for each group dot. The sums
 * take half of the registers, so all else is kept in shared memory or computed anew. */
#include "gpu/lib/portable.h"

#if COMPILES(FEATURE_MMA_INT8 | FEATURE_ASYNC_COPY)
FN int first_row_of(int row_tile)
{
    return (int)(thread_id_anew() / LANES % 4 * 32) + row_tile * 16;
}

FN int lane_row(int row_tile, int i)
{
    return first_row_of(row_tile) + (int)(thread_id_anew() % LANES / 4) + i / 2 * 8;
}

FN int first_token_of(int token_tile)
{
    return (token_tile / 2 * 2 + (int)(thread_id_anew() / LANES / 4 % 2)) * 16 + token_tile % 2 * 8;
}

enum { ROWS_EACH = 2 }; /* of a lane's four results of a tile */
#define RESULT_ROW lane_row
#define TOKEN_STEP(token_tile) ((token_tile) / 2 * 32 + (token_tile) % 2 * 8)
#define RESULT_TOKEN(token_tile, i) \
    (first_token_of(token_tile) + (int)(thread_id_anew() % 4) * 2 + (i))
#include "gpu/matmul/gemm_q.h"

/* A half's sum starts from HALF_BIAS, so its bits are a subnormal float. Weighting the halves and
 * removing so small a bias takes two multiply-adds, which are exact: for no type do they need more
 * than 24 bits. The sub-scales are kept as BF16, and the two factors make up for 2^-149. */
enum { HALF_BIAS = 1 << 18 };
#define SUB_SCALE 0x1p119f
#define SPLIT_SCALE 0x1p30f

FN int8_tiles *tiles(void)
{
    return (int8_tiles *)smem();
}

/* Eight threads share the bytes of a run of tokens, and four the scales of a shorter one. */
FN void fetch_inputs(const gemm_args *a, int first_group, int buffer)
{
    enum { RUN = TILE_TOKENS * 8 / THREADS };
    int8_tiles *t = tiles();
    unsigned thread = thread_id_anew(), piece = thread % 8, first = thread / 8 * RUN;
    unsigned groups = (unsigned)(t->work.groups - first_group), g = thread % TILE_GROUPS;
    const int8_t *bytes = a->in.q + first_group * QUANT_GROUP + piece * 16;
    const float *scales = a->in.scale + first_group + g;
    uint32_t sources[RUN], owners[RUN / 2];
    if (first >= (unsigned)t->work.tokens)
        return;
    UNROLL
    for (unsigned k = 0; k < RUN; k++) {
        sources[k] = t->tokens.sources[first + k];
        owners[k / 2] = t->tokens.sources[thread / 4 * (RUN / 2) + k / 2];
    }
    UNROLL
    for (unsigned k = 0; k < RUN; k++)
        if (piece / 2 < groups)
            copy_start16(t->inputs[buffer][first + k] + (piece ^ first % 8 ^ k) * 16,
                         bytes + (size_t)sources[k] * QUANT_GROUP);
    UNROLL
    for (unsigned k = 0; k < RUN / 2; k++)
        if (g < groups)
            copy_start4(&t->input_scales[buffer][g][thread / 4 * (RUN / 2) + k],
                        scales + owners[k]);
}

FN void unpack_step(weight_type type, int start, int first_group)
{
    int8_tiles *t = tiles();
    const tile_work w = t->work;
    unsigned thread = thread_id_anew();
    int g = (int)(thread % TILE_GROUPS);
    UNROLL
    for (int first = 0; first < TILE_ROWS; first += THREADS / TILE_GROUPS) {
        int row = first + (int)(thread / TILE_GROUPS);
        unpacked u =
            unpack_from_slab(type, &w, start, row, (first_group & (w.slab_groups - 1)) + g, t + 1);
        word_quad low = {{u.w[0], u.w[1], u.w[2], u.w[3]}},
                  high = {{u.w[4], u.w[5], u.w[6], u.w[7]}};
        ((word_quad *)t->weights[row])[2 * g] = low;
        ((word_quad *)t->weights[row])[2 * g + 1] = high;
        bool split = form_of(type) == FORM_SPLIT;
        t->weight_scales[g][row] = split ? u.scale * SPLIT_SCALE : u.scale;
        if (form_of(type) != FORM_PLAIN)
            t->weight_extras[g][row] = split ? bits_of((float)u.sub[0] * SUB_SCALE) >> 16 |
                                                   bits_of((float)u.sub[1] * SUB_SCALE)
                                             : second_factor(form_of(type), &u);
    }
}

FN void sum_inputs(int buffer)
{
    int8_tiles *t = tiles();
    unsigned thread = thread_id_anew(), g = thread % TILE_GROUPS;
    UNROLL
    for (int first = 0; first < TILE_TOKENS; first += THREADS / TILE_GROUPS) {
        int token = first + (int)(thread / TILE_GROUPS), sum = 0;
        const word_quad *pieces = (const word_quad *)t->inputs[buffer][token];
        word_quad halves[2] = {pieces[2 * g ^ token % 8], pieces[(2 * g + 1) ^ token % 8]};
        UNROLL
        for (int i = 0; i < 8; i++)
            sum = dot4(halves[i / 4].v[i % 4], BYTES(1), sum);
        t->input_sums[g][token] = (float)sum;
    }
}

/* What turns a row's sums into group dots. */
typedef struct {
    float scale, offset, low, high;
    uint32_t mins[2]; /* of FORM_TWO_MINS, in every byte: they are weights of a second product */
} row_factors;

FN row_factors factors_of(group_form form, int g, int row)
{
    row_factors f = {tiles()->weight_scales[g][row], 0, 0, 0, {0, 0}};
    uint32_t extra = form == FORM_PLAIN ? 0 : tiles()->weight_extras[g][row];
    f.low = float_of(form == FORM_SPLIT      ? extra << 16
                     : form == FORM_TWO_MINS ? extra & ~255u
                                             : extra);
    f.mins[0] = BYTES(extra & 15);
    f.mins[1] = BYTES(extra >> 4 & 15);
    f.high = float_of(extra & 0xffff0000);
    f.offset = form == FORM_SPLIT ? (f.low + f.high) * -float_of(HALF_BIAS) : f.scale * -BIAS;
    return f;
}

FN void group_dots(group_form form, float dots[4], const uint32_t weights[4],
                   const uint32_t inputs[2], const row_factors rows[2], float_pair input_sums)
{
    int sums[4], high[4];
    if (form == FORM_SPLIT || form == FORM_TWO_SCALES) {
        int bias = form == FORM_SPLIT ? HALF_BIAS : (int)bits_of(BIAS);
        mma_int8_half(sums, weights[0], weights[1], inputs[0], bias);
        mma_int8_half(high, weights[2], weights[3], inputs[1], bias);
    } else {
        mma_int8(sums, weights, inputs[0], inputs[1], (int)bits_of(BIAS));
    }
    if (form == FORM_TWO_MINS) {
        const uint32_t mins[4] = {rows[0].mins[0], rows[1].mins[0], rows[0].mins[1],
                                  rows[1].mins[1]};
        mma_int8(high, mins, inputs[0], inputs[1], (int)bits_of(BIAS));
    }
    UNROLL
    for (int i = 0; i < 4; i++) {
        const row_factors *f = &rows[i / 2];
        float sum = float_of((uint32_t)sums[i]);
        dots[i] = form == FORM_SPLIT ? f->scale * fmaf(float_of((uint32_t)high[i]), f->high,
                                                       fmaf(sum, f->low, f->offset))
                                     : fmaf(sum, f->scale, f->offset);
        if (form == FORM_MIN)
            dots[i] = fmaf(f->low, input_sums.v[i % 2], dots[i]);
        if (form == FORM_TWO_MINS || form == FORM_TWO_SCALES)
            dots[i] = fmaf(f->low, float_of((uint32_t)high[i]) - BIAS, dots[i]);
    }
}

/* Accumulates a step's groups into the first `pairs` pairs of token tiles. */
FN void accumulate_pairs(group_form form, int pairs, int groups, int buffer, results y)
{
    const int8_tiles *t = tiles();
    int first_row = first_row_of(0), row = lane_row(0, 0);
    int first_token = first_token_of(0), token = RESULT_TOKEN(0, 0);
    ROLLED
    for (int g = 0; g < groups; g++) {
        uint32_t weights[ROW_TILES][4], inputs[4];
        row_factors rows[ROW_TILES][2];
        UNROLL
        for (int r = 0; r < ROW_TILES; r++) {
            tile_load(weights[r], t->weights[first_row + 16 * r] + g * QUANT_GROUP, TILE_PITCH);
            rows[r][0] = factors_of(form, g, row + 16 * r);
            rows[r][1] = factors_of(form, g, row + 16 * r + 8);
        }
        UNROLL
        for (int k = 0; k < 2 * pairs; k++) {
            if (k % 2 == 0)
                tile_load_swizzled(inputs, t->inputs[buffer][first_token + TOKEN_STEP(k)], 2 * g);
            float_pair scales =
                *(const float_pair *)&t->input_scales[buffer][g][token + TOKEN_STEP(k)];
            float_pair sums = form == FORM_MIN
                                  ? *(const float_pair *)&t->input_sums[g][token + TOKEN_STEP(k)]
                                  : scales;
            UNROLL
            for (int r = 0; r < ROW_TILES; r++) {
                float dots[4];
                group_dots(form, dots, weights[r], inputs + k % 2 * 2, rows[r], sums);
                UNROLL
                for (int i = 0; i < 4; i++)
                    y[r][k][i] = fmaf(dots[i], scales.v[i % 2], y[r][k][i]);
            }
        }
    }
}

/* There is a loop without branches for each count of 32 tokens. */
FN void accumulate_step(group_form form, int groups, int buffer, results y)
{
    int tokens = tiles()->work.tokens;
    if (tokens > 96)
        accumulate_pairs(form, 4, groups, buffer, y);
    else if (tokens > 64)
        accumulate_pairs(form, 3, groups, buffer, y);
    else if (tokens > 32)
        accumulate_pairs(form, 2, groups, buffer, y);
    else
        accumulate_pairs(form, 1, groups, buffer, y);
}

/* Call it with a constant form. */
FN void multiply(group_form form, const gemm_args *a, results y)
{
    const tile_work *w = &tiles()->work;
    fetch_inputs(a, 0, 0);
    /* Unlike w->groups, this is known to be the same in all lanes, and so takes no register. */
    int groups = a->m[a->jobs && a->pieces[group_y()].job > 0].groups;
    ROLLED
    for (int first = 0; first < groups; first += TILE_GROUPS) {
        int next = first + TILE_GROUPS, buffer = first / TILE_GROUPS & 1;
        copies_commit();
        copies_await(0);
        barrier();
        if (next < w->groups)
            fetch_inputs(a, next, buffer ^ 1);
#define FOR_TYPE(constant)         \
    if (form_of(constant) == form) \
    unpack_step(constant, slab_start(w, first), first)
        WITH_CONSTANT_TYPE(w->type)
        if (form == FORM_MIN)
            sum_inputs(buffer);
        barrier();
        if (next < w->groups && !(next & (w->slab_groups - 1)))
            move_slab(BY_COPIES, w, slab_start(w, next), NULL);
        int count = MIN(TILE_GROUPS, w->groups - first);
        accumulate_step(form, count, buffer, y);
    }
}

KERNEL(gemm_q_mma, gemm_args, THREADS, AMPLE_SMEM ? 2 : 1)
{
    AWAIT_INPUTS();
    tile_work w = find_work(a, (int)sizeof(int8_tiles));
    if (w.tokens <= 0)
        return;
    if (!thread_id())
        tiles()->work = w;
    copy_by_threads((int)sizeof(int8_tiles), w.book.words, w.book.count * 4, false);
    move_slab(BY_COPIES, &w, 0, NULL);
    find_tokens(&tiles()->tokens, a, &w);
    barrier();
    results y = {{{0}}};
    if (form_of(w.type) == FORM_PLAIN)
        multiply(FORM_PLAIN, a, y);
    else if (form_of(w.type) == FORM_MIN)
        multiply(FORM_MIN, a, y);
    else if (form_of(w.type) == FORM_SPLIT)
        multiply(FORM_SPLIT, a, y);
    else if (form_of(w.type) == FORM_TWO_MINS)
        multiply(FORM_TWO_MINS, a, y);
    else
        multiply(FORM_TWO_SCALES, a, y);
    w = tiles()->work;
    write_results(a, &w, &tiles()->tokens, y);
}
#endif

/* gemm_q_mma.c - a matrix of a block type times many tokens, on tensor cores.
 *
 *   weights  [rows][cols]    as the file has them; a dense matrix, or one part of each job's expert
 *   in       [tokens][cols]  int8, with a scale for each group
 *   grid     tiles of rows, tiles of tokens or a job's pieces, bands of rows
 *
 * The bits are those that expert_math.h defines: one mma gives the exact sums of one group, and
 * the group dots are accumulated as they come.
 *
 * A sub-group fetches, unpacks and multiplies OWN_ROWS rows, TILE_GROUPS groups in a step; only the
 * tokens are shared. Unpacking is bound by latency and multiplying by the rate of instructions. So
 * four sub-groups wait for a step's tokens before they unpack and the other four after, and each
 * scheduler always has work of both kinds. */
#include "gpu/lib/portable.h"

#if COMPILES(FEATURE_MMA_INT8 | FEATURE_ASYNC_COPY)
#include "gpu/matmul/gemm_q.h"

/* A half's sum starts from HALF_BIAS, so its bits are a subnormal float. Weighting the halves and
 * removing so small a bias takes two multiply-adds, which are exact: for no type do they need more
 * than 24 bits. The sub-scales are kept as BF16, and the two factors make up for 2^-149. */
enum { HALF_BIAS = 1 << 18 };
#define SUB_SCALE 0x1p119f
#define SPLIT_SCALE 0x1p30f

/* Tokens are the rows of the products, 16 at a time. Lane l has y[k][h][m] for token
 * 16 k + 8 h + l / 4, and the m-th of the four rows of weights that are l % 4's. */
enum { TOKEN_TILES = TILE_TOKENS / 16 };
typedef float results[TOKEN_TILES][2][4];

FN int8_tiles *tiles(void)
{
    return (int8_tiles *)smem();
}

FN int lane_id(void)
{
    return (int)((unsigned)thread_id() % LANES);
}

FN int first_own_row(void)
{
    return (int)((unsigned)thread_id() / LANES * OWN_ROWS);
}

FN own_weights *own(void)
{
    return &tiles()->weights[(unsigned)thread_id() / LANES];
}

/* A lane's rows are neighbours if it stores them as a quad. Otherwise those of four lanes are. */
FN bool stores_quads(const gemm_args *a, const tile_work *w)
{
    return way_of(a) == TO_ROWS && w->rows == TILE_ROWS && a->out_step % 4 == 0;
}

/* ---- Fetching and unpacking */

/* The first groups of the tokens that a thread copies: eight threads share the bytes of one, and
 * four its scales. */
enum { BYTE_COPIES = TILE_TOKENS * 8 / THREADS, SCALE_COPIES = TILE_TOKENS * 4 / THREADS };

typedef struct {
    uint32_t bytes[BYTE_COPIES], scales[SCALE_COPIES];
} input_sources;

FN input_sources find_sources(void)
{
    input_sources s;
    UNROLL
    for (int k = 0; k < BYTE_COPIES; k++) {
        s.bytes[k] = tiles()->tokens.sources[(k * THREADS + thread_id()) / 8];
        s.scales[k / 2] = tiles()->tokens.sources[(k / 2 * THREADS + thread_id()) / 4];
    }
    return s;
}

FN step_inputs *inputs_of(int first_group)
{
    return &tiles()->inputs[first_group / TILE_GROUPS % 2];
}

FN void fetch_inputs(const activation *in, const tile_work *w, const input_sources *s,
                     int first_group)
{
    step_inputs *to = inputs_of(first_group);
    int thread = thread_id(), groups = w->groups - first_group;
    const int8_t *bytes = in->q + (first_group * QUANT_GROUP + thread % 8 * 16);
    const float *scales = in->scale + (first_group + thread % 4);
    UNROLL
    for (int k = 0; k < BYTE_COPIES; k++)
        if (thread % 8 / 2 < groups && k * THREADS / 8 < w->tokens)
            copy_start16(to->bytes[k * THREADS / 8 + thread / 8] + thread % 8 * 16,
                         bytes + (size_t)s->bytes[k] * QUANT_GROUP);
    UNROLL
    for (int k = 0; k < SCALE_COPIES; k++)
        if (thread % 4 < groups && k * THREADS / 4 < w->tokens)
            copy_start4(&to->scales[k * THREADS / 4 + thread / 4][thread % 4],
                        scales + s->scales[k]);
    copies_commit();
}

/* Of the bytes that this thread and its neighbour have copied. */
FN void sum_inputs(step_inputs *in)
{
    int thread = thread_id();
    UNROLL
    for (int k = 0; k < BYTE_COPIES; k++) {
        int token = k * THREADS / 8 + thread / 8, sum = 0;
        word_quad half = ((const word_quad *)in->bytes[token])[thread % 8];
        UNROLL
        for (int i = 0; i < 4; i++)
            sum = dot4(half.v[i], BYTES(1), sum);
        sum += (int)shuffle_xor_bits((uint32_t)sum, 1);
        if (thread % 2 == 0)
            in->sums[token][thread % 8 / 2] = (float)sum;
    }
}

FN void fetch_slab(const tile_work *w, int first_group)
{
    int start = slab_start(w, first_group), first = first_own_row() + lane_id() / 8;
    unsigned at = (unsigned)lane_id() % 8 * 16, bytes = slab_length(w, start);
    UNROLL
    for (int k = 0; k < OWN_ROWS / 2; k++) {
        int row = first + k / 2 * 4, more = k % 2 * LINE;
        if (at + (unsigned)more < bytes)
            copy_start16(slab_place(w, row, at) + more,
                         slab_source(w, start, row, at + (unsigned)more));
    }
}

FN void unpack_step(weight_type type, const tile_work *w, bool in_quads, int first_group)
{
    own_weights *to = own();
    int g = lane_id() % TILE_GROUPS;
    UNROLL
    for (int first = 0; first < OWN_ROWS; first += LANES / TILE_GROUPS) {
        int row = first + lane_id() / TILE_GROUPS;
        int owner = in_quads ? row / 4 : row % 4, m = in_quads ? row % 4 : row / 4;
        unpacked u = unpack_from_slab(type, w, slab_start(w, first_group), first_own_row() + row,
                                      (first_group & (w->slab_groups - 1)) + g, tiles() + 1);
        word_quad low = {{u.w[0], u.w[1], u.w[2], u.w[3]}},
                  high = {{u.w[4], u.w[5], u.w[6], u.w[7]}};
        word_quad *column = (word_quad *)to->bytes[m / 2 * 8 + 2 * owner + m % 2];
        column[2 * g] = low;
        column[2 * g + 1] = high;
        bool split = form_of(type) == FORM_SPLIT;
        to->scales[g][4 * owner + m] = split ? u.scale * SPLIT_SCALE : u.scale;
        if (form_of(type) != FORM_PLAIN)
            to->extras[g][4 * owner + m] = split ? bits_of((float)u.sub[0] * SUB_SCALE) >> 16 |
                                                       bits_of((float)u.sub[1] * SUB_SCALE)
                                                 : second_factor(form_of(type), &u);
    }
}

/* Commits one set of copies, which may be empty. The last but one must be the slab's. */
FN void unpack_weights(group_form form, const tile_work *w, bool in_quads, int first_group)
{
    int next = first_group + TILE_GROUPS;
    copies_await(1);
    sub_group_barrier();
#define FOR_TYPE(constant)         \
    if (form_of(constant) == form) \
    unpack_step(constant, w, in_quads, first_group)
    WITH_CONSTANT_TYPE(w->type)
    sub_group_barrier();
    if (next < w->groups && !(next & (w->slab_groups - 1)))
        fetch_slab(w, next);
    copies_commit();
}

/* ---- Multiplying */

/* One group of the sub-group's rows, and what turns the sums of a lane's four into group dots. */
typedef struct {
    uint32_t bytes[4];
    uint32_t mins[4]; /* of FORM_TWO_MINS: they are weights of a second product */
    float scale[4], offset[4], low[4], high[4];
} group_of_rows;

FN group_of_rows load_weights(group_form form, int g)
{
    const own_weights *from = own();
    group_of_rows f;
    int column = lane_id() / 4;
    float_quad scales = ((const float_quad *)from->scales[g])[lane_id() % 4];
    word_quad extras = ((const word_quad *)from->extras[g])[lane_id() % 4];
    tile_load_two(f.bytes, from->bytes[0] + g * QUANT_GROUP, TILE_PITCH);
    UNROLL
    for (int m = 0; m < 4; m++) {
        uint32_t extra = extras.v[m];
        f.scale[m] = scales.v[m];
        f.low[m] = float_of(form == FORM_SPLIT      ? extra << 16
                            : form == FORM_TWO_MINS ? extra & ~255u
                                                    : extra);
        f.high[m] = float_of(extra & 0xffff0000);
        f.offset[m] =
            form == FORM_SPLIT ? (f.low[m] + f.high[m]) * -float_of(HALF_BIAS) : f.scale[m] * -BIAS;
        f.mins[m] =
            BYTES(from->extras[g][column / 2 * 4 + m / 2 * 2 + column % 2] >> m % 2 * 4 & 15);
    }
    return f;
}

/* Adds a group to a lane's rows 2 j and 2 j + 1 of a tile of tokens. */
FN void accumulate_group(group_form form, float y[2][4], int j, const group_of_rows *f,
                         const uint32_t tokens[4], const float scales[2], const float input_sums[2])
{
    int sums[4], high[4];
    if (form == FORM_SPLIT || form == FORM_TWO_SCALES) {
        int bias = form == FORM_SPLIT ? HALF_BIAS : (int)bits_of(BIAS);
        mma_int8_half(sums, tokens[0], tokens[1], f->bytes[2 * j], bias);
        mma_int8_half(high, tokens[2], tokens[3], f->bytes[2 * j + 1], bias);
    } else {
        mma_int8(sums, tokens, f->bytes[2 * j], f->bytes[2 * j + 1], (int)bits_of(BIAS));
    }
    if (form == FORM_TWO_MINS)
        mma_int8(high, tokens, f->mins[2 * j], f->mins[2 * j + 1], (int)bits_of(BIAS));
    UNROLL
    for (int i = 0; i < 4; i++) {
        int h = i / 2, m = 2 * j + i % 2;
        float sum = float_of((uint32_t)sums[i]);
        float dot = form == FORM_SPLIT ? f->scale[m] * fmaf(float_of((uint32_t)high[i]), f->high[m],
                                                            fmaf(sum, f->low[m], f->offset[m]))
                                       : fmaf(sum, f->scale[m], f->offset[m]);
        if (form == FORM_MIN)
            dot = fmaf(f->low[m], input_sums[h], dot);
        if (form == FORM_TWO_MINS || form == FORM_TWO_SCALES)
            dot = fmaf(f->low[m], float_of((uint32_t)high[i]) - BIAS, dot);
        y[h][m] = fmaf(dot, scales[h], y[h][m]);
    }
}

/* Two groups of a tile of tokens. */
typedef struct {
    uint32_t bytes[2][4];
    float scales[2][2], sums[2][2];
} token_groups;

FN token_groups load_tokens(const step_inputs *in, int k, int first)
{
    token_groups t;
    UNROLL
    for (int i = 0; i < 2; i++) {
        int token = 16 * k + 8 * i + lane_id() / 4;
        float_pair scales = *(const float_pair *)&in->scales[token][first];
        float_pair sums = *(const float_pair *)&in->sums[token][first];
        tile_load(t.bytes[i], in->bytes[16 * k] + (first + i) * QUANT_GROUP, TILE_PITCH);
        UNROLL
        for (int g = 0; g < 2; g++) {
            t.scales[g][i] = scales.v[g];
            t.sums[g][i] = sums.v[g];
        }
    }
    return t;
}

/* `count` is a constant, 1 or 2. The next tile is loaded before the branch that may end them. */
FN void accumulate_groups(group_form form, const step_inputs *in, int first, int count, int tokens,
                          results y)
{
    group_of_rows weights[2] = {load_weights(form, first), load_weights(form, first + 1)};
    token_groups next = load_tokens(in, 0, first);
    UNROLL
    for (int k = 0; k < TOKEN_TILES; k++) {
        token_groups t = next;
        if (k + 1 < TOKEN_TILES)
            next = load_tokens(in, k + 1, first);
        UNROLL
        for (int i = 0; i < 2 * count; i++)
            accumulate_group(form, y[k], i % 2, &weights[i / 2], t.bytes[i / 2], t.scales[i / 2],
                             t.sums[i / 2]);
        if (16 * (k + 1) >= tokens)
            break;
    }
}

FN void accumulate_step(group_form form, const tile_work *w, int first_group, results y)
{
    const step_inputs *in = inputs_of(first_group);
    int groups = MIN(TILE_GROUPS, w->groups - first_group);
    ROLLED
    for (int g = 0; g < groups; g += 2) {
        if (g + 1 == groups)
            accumulate_groups(form, in, g, 1, w->tokens, y);
        else
            accumulate_groups(form, in, g, 2, w->tokens, y);
    }
}

/* The last but one set of copies must be those inputs. */
FN void await_step(group_form form, int first_group)
{
    copies_await(1);
    if (form == FORM_MIN)
        sum_inputs(inputs_of(first_group));
    barrier_anywhere();
}

/* Call it with a constant form. The sub-groups differ only in where they wait for each other. */
FN void multiply(group_form form, const gemm_args *a, const tile_work *w, results y)
{
    input_sources sources = find_sources();
    bool waits_first = shuffle_bits(thread_id() < THREADS / 2, 0); /* known to be uniform */
    if (waits_first) {
        fetch_inputs(&a->in, w, &sources, 0);
        copies_commit();
    }
    ROLLED
    for (int first = 0; first < w->groups; first += TILE_GROUPS) {
        if (waits_first)
            await_step(form, first);
        fetch_inputs(&a->in, w, &sources, waits_first ? first + TILE_GROUPS : first);
        unpack_weights(form, w, stores_quads(a, w), first);
        if (!waits_first)
            await_step(form, first);
        accumulate_step(form, w, first, y);
    }
}

/* ---- The results */

/* Call it with constants for the first three. */
FN void write_tokens(result_way way, bool in_quads, bool all_rows, const gemm_args *a,
                     const tile_work *w, results y)
{
    const token_map *t = &tiles()->tokens;
    int apart = in_quads ? 1 : 4, row = first_own_row() + lane_id() % 4 * (4 / apart);
    UNROLL
    for (int m = 0; a->bias && m < 4; m++) {
        float bias = a->bias[w->first_row + MIN(row + m * apart, w->rows - 1)];
        UNROLL
        for (int i = 0; i < 2 * TOKEN_TILES; i++)
            y[i / 2][i % 2][m] += bias;
    }
    ROLLED
    for (int c = 0; c < (way == TO_RESIDUAL ? a->out.n_hc : 1); c++) {
        UNROLL
        for (int i = 0; i < 2 * TOKEN_TILES; i++) {
            int token = 8 * i + lane_id() / 4;
            if (token >= w->tokens)
                break;
            size_t at = target_of(a, w, t, token, c) + (unsigned)row;
            float_quad values;
            UNROLL
            for (int m = 0; m < 4; m++) {
                values.v[m] = t->gains[token][c] * y[i / 2][i % 2][m];
                if (!in_quads && (all_rows || row + m * apart < w->rows))
                    write_result(way, a, at + (unsigned)(m * apart), values.v[m]);
            }
            if (in_quads)
                *(float_quad *)(a->out.to + at) = values;
        }
    }
}

FN void write_results(const gemm_args *a, const tile_work *w, results y)
{
    if (stores_quads(a, w))
        write_tokens(TO_ROWS, true, true, a, w, y);
    else if (w->rows == TILE_ROWS && way_of(a) == TO_SUMS)
        write_tokens(TO_SUMS, false, true, a, w, y);
    else if (w->rows == TILE_ROWS && way_of(a) == TO_RESIDUAL)
        write_tokens(TO_RESIDUAL, false, true, a, w, y);
    else
        write_tokens(way_of(a), false, false, a, w, y);
}

KERNEL(gemm_q_mma, gemm_args, THREADS, 1)
{
    AWAIT_INPUTS();
    tile_work w = find_work(a, (int)sizeof(int8_tiles));
    if (w.tokens <= 0)
        return;
    copy_by_threads((int)sizeof(int8_tiles), w.book.words, w.book.count * 4, false);
    fetch_slab(&w, 0);
    copies_commit();
    find_tokens(&tiles()->tokens, a, &w);
    copies_await(0);
    barrier();
    results y = {{{0}}};
    if (form_of(w.type) == FORM_PLAIN)
        multiply(FORM_PLAIN, a, &w, y);
    else if (form_of(w.type) == FORM_MIN)
        multiply(FORM_MIN, a, &w, y);
    else if (form_of(w.type) == FORM_SPLIT)
        multiply(FORM_SPLIT, a, &w, y);
    else if (form_of(w.type) == FORM_TWO_MINS)
        multiply(FORM_TWO_MINS, a, &w, y);
    else
        multiply(FORM_TWO_SCALES, a, &w, y);
    write_results(a, &w, y);
}
#endif

/* gemm_q_squares.c - the GEMM of gemm_q_mma.c, with its layout and its bits, for cards that have 64
 * KiB of shared memory and no asynchronous copies.
 *
 * Each of the eight warps takes 32 rows and every other 16 tokens, so that a tile with few tokens
 * is still shared evenly. In each step a thread unpacks one group of one row, and stores one group
 * of one token. While the warps multiply, the next step's activations and raw weights are on their
 * way to registers.
 *
 * Bound by the rate of instructions: the dot products if the card has no matrix unit, or else the
 * two to five that accumulate a group dot. */
#include "gpu/lib/portable.h"

#if COMPILES(FEATURE_SQUARES)
#include "gpu/lib/square.h"
#include "gpu/matmul/gemm_q.h"

FN int first_row_of(int row_square)
{
    return warp_id() % 4 * 32 + row_square * SQUARE;
}

FN int first_token_of(int token_square)
{
    return (token_square * 2 + warp_id() / 4) * SQUARE;
}

/* Result i of the square of rows r and tokens s is y[r][2 s + i / 4][i % 4]. */
enum { ROWS_EACH = SQUARE_ROWS_EACH };
#define RESULT_ROW(r, i) (first_row_of(r) + square_row(i))
#define TOKEN_STEP(k) ((k) / 2 * 2 * SQUARE + SQUARE_TOKEN_STEP((k) % 2 * 4))
#define RESULT_TOKEN(k, i) (first_token_of(0) + square_token(i) + TOKEN_STEP(k))

enum { ROW_TILES = 2, TOKEN_TILES = 8 };

typedef float results[ROW_TILES][TOKEN_TILES][4];

typedef enum { TO_REGISTERS, FROM_REGISTERS } slab_way;
enum { SLAB_QUADS = 2 * TILE_ROWS * 8 / THREADS }; /* that a thread may hold */

/* The slab that starts at byte `start` of each row. */
FN void move_slab(slab_way way, const tile_work *w, int start, word_quad *held)
{
    unsigned thread = thread_id_anew(), at = thread % 8 * 16, bytes = slab_length(w, start);
    UNROLL
    for (int k = 0; k < SLAB_QUADS; k++) {
        int row = (int)(thread / 8) + k / 2 * (THREADS / 8), more = k % 2 * LINE;
        if (at + (unsigned)more >= bytes)
            continue;
        if (way == TO_REGISTERS)
            held[k] = quad_to_registers(slab_source(w, start, row, at + (unsigned)more));
        else
            *(word_quad *)(slab_place(w, row, at) + more) = held[k];
    }
}

typedef struct {
    word_quad halves[2];
    float scale;
} input_group;

FN square_tiles *tiles(void)
{
    return (square_tiles *)smem();
}

/* The row and the token that a thread brings, and its group of the step. */
FN int own_line(void)
{
    return (int)(thread_id_anew() / SQUARE_GROUPS);
}

FN int own_group(void)
{
    return (int)(thread_id_anew() % SQUARE_GROUPS);
}

FN void unpack_group(weight_type type, int first_group)
{
    square_tiles *t = tiles();
    const tile_work w = t->work;
    int row = own_line(), g = own_group();
    unpacked u = unpack_from_slab(type, &w, slab_start(&w, first_group), row,
                                  (first_group & (w.slab_groups - 1)) + g, t + 1);
    word_quad low = {{u.w[0], u.w[1], u.w[2], u.w[3]}}, high = {{u.w[4], u.w[5], u.w[6], u.w[7]}};
    ((word_quad *)t->weights[row])[2 * g] = low;
    ((word_quad *)t->weights[row])[2 * g + 1] = high;
    t->weight_scales[g][row] = u.scale;
    if (form_of(type) == FORM_SPLIT) /* the sub-scales are exact as BF16 */
        t->weight_extras[g][row] = bits_of((float)u.sub[0]) >> 16 | bits_of((float)u.sub[1]);
    else if (form_of(type) != FORM_PLAIN)
        t->weight_extras[g][row] = second_factor(form_of(type), &u);
}

/* Groups past the end are copies of the last. */
FN input_group load_input(const activation *in, int first_group, int groups)
{
    size_t group =
        tiles()->tokens.sources[own_line()] + (unsigned)MIN(first_group + own_group(), groups - 1);
    const word_quad *bytes = (const word_quad *)in->q + 2 * group;
    input_group input = {.halves = {bytes[0], bytes[1]}, .scale = in->scale[group]};
    return input;
}

FN bool has_mins(group_form form)
{
    return form == FORM_MIN || form == FORM_TWO_MINS;
}

FN void store_input(group_form form, const input_group *input)
{
    square_tiles *t = tiles();
    int token = own_line(), g = own_group(), sums[2] = {0, 0};
    ((word_quad *)t->inputs[token])[2 * g] = input->halves[0];
    ((word_quad *)t->inputs[token])[2 * g + 1] = input->halves[1];
    t->input_scales[g][token] = input->scale;
    if (!has_mins(form))
        return;
    UNROLL
    for (int i = 0; i < 8; i++)
        sums[i / 4] = dot4(input->halves[i / 4].v[i % 4], BYTES(1), sums[i / 4]);
    t->input_sums[g][token] =
        form == FORM_MIN ? (float)(sums[0] + sums[1]) : float_of(half_sums(sums[0], sums[1]));
}

/* What turns a row's sums into group dots. */
typedef struct {
    float scale, offset, second; /* the min, or the upper scale */
    float subs[2];
    int mins; /* the two nibbles of FORM_TWO_MINS */
} row_factors;

FN row_factors factors_of(group_form form, int g, int row)
{
    uint32_t extra = form == FORM_PLAIN ? 0 : tiles()->weight_extras[g][row];
    row_factors f;
    f.scale = tiles()->weight_scales[g][row];
    f.second = float_of(form == FORM_TWO_MINS ? extra & ~255u : extra);
    UNROLL
    for (int i = 0; i < 2; i++)
        f.subs[i] = widen_half(extra, i, true);
    f.mins = (int)(extra & 255);
    f.offset = (form == FORM_SPLIT ? f.subs[0] : f.scale) * -BIAS;
    return f;
}

/* The values of this thread's tokens in a square, as its results have them. */
FN void load_for_tokens(float out[SQUARE_EACH], const float *of_square)
{
    UNROLL
    for (int i = 0; i < SQUARE_EACH; i += 2) {
        float_pair pair = *(const float_pair *)(of_square + square_token(i));
        out[i] = pair.v[0];
        out[i + 1] = pair.v[1];
    }
}

/* `sum` has the BIAS. If the halves are apart, it is the first's, and `upper` is the second's. */
FN float group_dot(group_form form, const row_factors *f, float sum, float upper, float input_sum)
{
    if (form == FORM_SPLIT)
        return f->scale * fmaf(upper, f->subs[1], fmaf(sum, f->subs[0], f->offset));
    float dot = fmaf(sum, f->scale, f->offset);
    if (form == FORM_TWO_MINS)
        input_sum = mins_dot(f->mins & 15, f->mins >> 4, bits_of(input_sum));
    return form == FORM_PLAIN ? dot : fmaf(f->second, has_mins(form) ? input_sum : upper, dot);
}

FN void group_dots(group_form form, float dots[SQUARE_EACH], const square_rows *weights,
                   const square_tokens *inputs, const row_factors rows[ROWS_EACH],
                   const float input_sums[SQUARE_EACH])
{
    int sums[SQUARE_EACH], upper[SQUARE_EACH] = {0};
    if (form == FORM_SPLIT || form == FORM_TWO_SCALES) {
        square_int8_half(sums, weights, inputs, 0, (int)bits_of(BIAS));
        square_int8_half(upper, weights, inputs, 1, (int)bits_of(BIAS));
    } else {
        square_int8(sums, weights, inputs, (int)bits_of(BIAS));
    }
    UNROLL
    for (int i = 0; i < SQUARE_EACH; i++)
        dots[i] = group_dot(form, &rows[i / 2 % ROWS_EACH], float_of((uint32_t)sums[i]),
                            float_of((uint32_t)upper[i]) - BIAS, input_sums[i]);
}

/* Accumulates a step's groups into the first `squares` squares, as far as there are `tokens`. */
FN void accumulate_squares(group_form form, int squares, int tokens, int groups, results y)
{
    const square_tiles *t = tiles();
    ROLLED
    for (int g = 0; g < groups; g++) {
        square_rows weights[ROW_TILES];
        row_factors rows[ROW_TILES][ROWS_EACH];
        UNROLL
        for (int r = 0; r < ROW_TILES; r++) {
            square_rows_load(&weights[r], t->weights[first_row_of(r)] + g * QUANT_GROUP,
                             SQUARE_PITCH);
            UNROLL
            for (int j = 0; j < ROWS_EACH; j++)
                rows[r][j] = factors_of(form, g, RESULT_ROW(r, 2 * j));
        }
        UNROLL
        for (int s = 0; s < squares; s++) {
            if (first_token_of(s) >= tokens)
                continue;
            square_tokens inputs;
            float scales[SQUARE_EACH], sums[SQUARE_EACH] = {0}, dots[SQUARE_EACH];
            square_tokens_load(&inputs, t->inputs[first_token_of(s)] + g * QUANT_GROUP,
                               SQUARE_PITCH);
            load_for_tokens(scales, t->input_scales[g] + first_token_of(s));
            if (has_mins(form))
                load_for_tokens(sums, t->input_sums[g] + first_token_of(s));
            UNROLL
            for (int r = 0; r < ROW_TILES; r++) {
                group_dots(form, dots, &weights[r], &inputs, rows[r], sums);
                UNROLL
                for (int i = 0; i < SQUARE_EACH; i++) {
                    float *result = &y[r][2 * s + i / 4][i % 4];
                    *result = fmaf(dots[i], scales[i], *result);
                }
            }
        }
    }
}

/* Tensor cores want a loop without branches for each count of squares, in which those overlap. In
 * the other forms they would only fill the registers. */
FN void accumulate_step(group_form form, int tokens, int groups, results y)
{
    if (SQUARE_FORM != SQUARE_MMA)
        accumulate_squares(form, 4, tokens, groups, y);
    else if (tokens > first_token_of(3))
        accumulate_squares(form, 4, INT32_MAX, groups, y);
    else if (tokens > first_token_of(2))
        accumulate_squares(form, 3, INT32_MAX, groups, y);
    else if (tokens > first_token_of(1))
        accumulate_squares(form, 2, INT32_MAX, groups, y);
    else if (tokens > first_token_of(0))
        accumulate_squares(form, 1, INT32_MAX, groups, y);
}

/* Call it with a constant form. */
FN void multiply(group_form form, const gemm_args *a, const tile_work *w, results y)
{
    input_group input = load_input(&a->in, 0, w->groups);
    word_quad slab[SLAB_QUADS] = {{{0}}};
    ROLLED
    for (int first = 0; first < w->groups; first += SQUARE_GROUPS) {
        int next = first + SQUARE_GROUPS;
        bool new_slab = next < w->groups && !(next & (w->slab_groups - 1));
        store_input(form, &input);
#define FOR_TYPE(constant)         \
    if (form_of(constant) == form) \
    unpack_group(constant, first)
        WITH_CONSTANT_TYPE(w->type)
        barrier();
        input = load_input(&a->in, next, w->groups);
        if (new_slab)
            move_slab(TO_REGISTERS, &tiles()->work, slab_start(w, next), slab);
        accumulate_step(form, w->tokens, MIN(SQUARE_GROUPS, w->groups - first), y);
        if (new_slab)
            move_slab(FROM_REGISTERS, &tiles()->work, slab_start(w, next), slab);
        barrier();
    }
}

/* Call it with a constant way. */
FN void write_tokens(result_way way, bool all_rows, const gemm_args *a, const tile_work *w,
                     const token_map *t, results y)
{
    int row = RESULT_ROW(0, 0), first = RESULT_TOKEN(0, 0);
    ROLLED
    for (int c = 0; c < (way == TO_RESIDUAL ? a->out.n_hc : 1); c++) {
        UNROLL
        for (int n = 0; n < TOKEN_TILES * 4 / ROWS_EACH; n++) {
            int k = n / (4 / ROWS_EACH), i = n % (4 / ROWS_EACH), token = first + TOKEN_STEP(k) + i;
            if (token >= w->tokens)
                break;
            size_t at = target_of(a, w, t, token, c) + (unsigned)row;
            float gain = t->gains[token][c];
            UNROLL
            for (int j = 0; j < ROW_TILES * ROWS_EACH; j++) {
                int below = j * 16 / ROWS_EACH;
                float value = gain * y[j / ROWS_EACH][k][j % ROWS_EACH * 2 + i];
                if (all_rows || row + below < w->rows)
                    write_result(way, a, at + below, value);
            }
        }
    }
}

FN void write_results(const gemm_args *a, const tile_work *w, const token_map *t, results y)
{
    UNROLL
    for (int j = 0; a->bias && j < ROW_TILES * 4; j++) {
        float bias = a->bias[w->first_row + MIN(RESULT_ROW(j / 4, j % 4), w->rows - 1)];
        UNROLL
        for (int k = 0; k < TOKEN_TILES; k++)
            y[j / 4][k][j % 4] += bias;
    }
    result_way way = way_of(a);
    if (w->rows < TILE_ROWS)
        write_tokens(way, false, a, w, t, y);
    else if (way == TO_SUMS)
        write_tokens(TO_SUMS, true, a, w, t, y);
    else if (way == TO_RESIDUAL)
        write_tokens(TO_RESIDUAL, true, a, w, t, y);
    else
        write_tokens(TO_ROWS, true, a, w, t, y);
}

KERNEL(gemm_q_squares, gemm_args, THREADS, 1)
{
    AWAIT_INPUTS();
    tile_work w = find_work(a, (int)sizeof(square_tiles));
    if (w.tokens <= 0)
        return;
    word_quad slab[SLAB_QUADS] = {{{0}}};
    move_slab(TO_REGISTERS, &w, 0, slab);
    if (!thread_id())
        tiles()->work = w;
    find_tokens(&tiles()->tokens, a, &w);
    copy_by_threads((int)sizeof(square_tiles), w.book.words, w.book.count * 4, false);
    move_slab(FROM_REGISTERS, &w, 0, slab);
    copies_commit();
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
    w = tiles()->work;
    write_results(a, &w, &tiles()->tokens, y);
}
#endif

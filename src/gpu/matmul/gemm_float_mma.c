/* gemm_float_mma.c - matrices of a float type times many tokens, on tensor cores.
 *
 *   weights  [rows][cols]    F32, F16 or BF16
 *   in.x     [tokens][cols]  floats
 *   grid     tiles of rows, through all the matrices; tiles of tokens
 *
 * The activations keep at least 11 bits: as F16, as TF32 (like F32 weights), or as the sum of
 * two BF16 values. FLOAT_STAGES steps of FLOAT_STEP columns are on their way at a time. A
 * sub-group takes 16 tokens and all rows, so that an activation is narrowed once. A lane reads
 * eight consecutive columns of both sides, since a sum does not care which column is which.
 *
 * Bound by reading the activations, at four bytes each, for the narrow matrices that are floats
 * in a quantised model; otherwise by the tensor cores. */
#include "gpu/matmul/parts.h"

#if COMPILES(FEATURE_MMA_F16 | FEATURE_MMA_BF16 | FEATURE_ASYNC_COPY)
enum { BAND = 16, BANDS = TILE_ROWS / BAND }; /* two tiles of 8 rows */

/* [band][tile][2 * h + i] is token l / 4 + 8 h, and row 4 (l % 4) + 2 tile + i of the band. */
typedef float results[BANDS][2][4];

typedef struct {
    const dense_matmul *p;
    const float *x; /* from the first token on */
    const uint8_t *weights;
    int cols, row_bytes, first_row, rows, first_token, tokens;
} float_work;

FN uint8_t *stage_at(weight_type type, int stage)
{
    return smem() + stage * FLOAT_STAGE_BYTES(type);
}

FN int lane_token(void)
{
    return thread_id() / LANES * 16 + thread_id() % LANES / 4;
}

/* Rows past the end are not fetched. Whatever lies in their place spoils only results that are
 * dropped. */
FN void fetch_step(weight_type type, const float_work *w, int col, int stage)
{
    uint8_t *inputs = stage_at(type, stage), *weights = inputs + TILE_TOKENS * FLOAT_PITCH;
    unsigned thread = (unsigned)thread_id(), pieces = type == TYPE_F32 ? 8 : 4;
    const uint8_t *from = w->weights + col * (int)pieces / 2;
    UNROLL
    for (unsigned k = 0; k < TILE_TOKENS; k += THREADS / 8) {
        unsigned token = k + thread / 8;
        if (col < w->cols && token < (unsigned)w->tokens)
            copy_start16(inputs + token * FLOAT_PITCH + thread % 8 * 16,
                         w->x + (token * w->cols + col + thread % 8 * 4));
    }
    UNROLL
    for (unsigned k = 0; k < TILE_ROWS; k += THREADS / pieces) {
        unsigned row = k + thread / pieces;
        if (col < w->cols && row < (unsigned)w->rows)
            copy_start16(weights + row * FLOAT_WEIGHT_PITCH(type) + thread % pieces * 16,
                         from + (row * w->row_bytes + thread % pieces * 16));
    }
    copies_commit();
}

/* TF32 drops the low bits, so x first grows by half of what that may take. Unlike adding to its
 * bits, this leaves a NaN a NaN. */
FN uint32_t rounded(float x)
{
    return bits_of(fmaf(float_of(bits_of(x) & 0xff800000), 0x1p-11f, x));
}

/* Four words of a lane's vec8 of each row: all of it, or of F32 the given half. */
FN void multiply_words(weight_type type, const uint8_t *inputs, int half, int rows, results y)
{
    enum { BANDS_AT_ONCE = 2 };
    int lane = thread_id() % LANES;
    uint32_t words[2][4], rests[2][4];
    UNROLL
    for (int h = 0; h < 2; h++) {
        float x[VEC8];
        vec8_load(x,
                  (const float *)(inputs + (lane_token() + 8 * h) * FLOAT_PITCH) + lane % 4 * VEC8);
        UNROLL
        for (int i = 0; i < 4; i++) {
            uint32_t word = type == TYPE_F32
                                ? rounded(x[4 * half + i])
                                : pack_halves(x[2 * i], x[2 * i + 1], type == TYPE_BF16);
            words[i / 2][i % 2 * 2 + h] = word;
            rests[i / 2][i % 2 * 2 + h] = pack_rests(x[2 * i], x[2 * i + 1], word, true);
        }
    }
    const uint8_t *weights = inputs + TILE_TOKENS * FLOAT_PITCH +
                             (lane / 8 * 4 + lane / 4 % 2) * FLOAT_WEIGHT_PITCH(type) +
                             (type == TYPE_F32 ? lane % 4 * 32 + half * 16 : lane % 4 * 16);
    UNROLL
    for (int first = 0; first < BANDS; first += BANDS_AT_ONCE) {
        word_quad w[2 * BANDS_AT_ONCE];
        if (first * BAND >= rows)
            break;
        UNROLL
        for (int t = 0; t < 2 * BANDS_AT_ONCE; t++)
            w[t] = *(const word_quad *)(weights + ((first + t / 2) * BAND + t % 2 * 2) *
                                                      FLOAT_WEIGHT_PITCH(type));
        UNROLL
        for (int k = 0; k < (type == TYPE_BF16 ? 4 : 2); k++) {
            UNROLL
            for (int t = 0; t < 2 * BANDS_AT_ONCE; t++)
                mma_float(type, y[first + t / 2][t % 2], k < 2 ? words[k % 2] : rests[k % 2],
                          w[t].v[k % 2 * 2], w[t].v[k % 2 * 2 + 1]);
        }
    }
}

FN void multiply(weight_type type, const float_work *w, results y)
{
    enum { AHEAD = FLOAT_STAGES - 1 };
    UNROLL
    for (int stage = 0; stage < AHEAD; stage++)
        fetch_step(type, w, stage * FLOAT_STEP, stage);
    ROLLED
    for (int col = 0, stage = 0; col < w->cols;
         col += FLOAT_STEP, stage = stage == AHEAD ? 0 : stage + 1) {
        copies_await(AHEAD - 1);
        barrier();
        fetch_step(type, w, col + AHEAD * FLOAT_STEP, stage ? stage - 1 : AHEAD);
        if (thread_id() / LANES * 16 >= w->tokens)
            continue;
        multiply_words(type, stage_at(type, stage), 0, w->rows, y);
        if (type == TYPE_F32)
            multiply_words(type, stage_at(type, stage), 1, w->rows, y);
    }
}

FN void write_results(const float_work *w, results y)
{
    UNROLL
    for (int h = 0; h < 2; h++) {
        if (lane_token() + 8 * h >= w->tokens)
            break;
        address to =
            address_of(&w->p->out, w->first_token + lane_token() + 8 * h, w->p->m.weights.rows, 0);
        UNROLL
        for (int b = 0; b < BANDS; b++) {
            float_quad quad = {
                {y[b][0][2 * h], y[b][0][2 * h + 1], y[b][1][2 * h], y[b][1][2 * h + 1]}};
            int row = b * BAND + thread_id() % 4 * 4;
            if (row < w->rows)
                write_four_rows(w->p, to, w->first_row + row, quad);
        }
    }
}

KERNEL(gemm_float_mma, gemv_args, THREADS, 2)
{
    AWAIT_INPUTS();
    const dense_matmul *p = own_part(a);
    const matrix *m = &p->m.weights;
    int first_row = (group_x() - p->first_group) * TILE_ROWS, first_token = group_y() * TILE_TOKENS;
    float_work w = {.p = p,
                    .x = a->in.x + (size_t)first_token * m->cols,
                    .weights = m->data + (size_t)first_row * m->row_bytes,
                    .cols = m->cols,
                    .row_bytes = m->row_bytes,
                    .first_row = first_row,
                    .rows = MIN(TILE_ROWS, m->rows - first_row),
                    .first_token = first_token,
                    .tokens = MIN(TILE_TOKENS, a->n_tokens - first_token)};
    results y = {{{0}}};
    if (m->type == TYPE_BF16)
        multiply(TYPE_BF16, &w, y);
    else if (m->type == TYPE_F16)
        multiply(TYPE_F16, &w, y);
    else
        multiply(TYPE_F32, &w, y);
    write_results(&w, y);
}
#endif

/* square.h - products of 16 rows by 16 tokens, on whatever the card has for them.
 *
 * A warp, which here is 32 threads whatever the width of a sub-group, makes a square of results.
 * An operand is SQUARE_DEPTH bytes of each of 16 lines in shared memory: 32 int8, or 16 F16. A
 * kernel never learns which thread holds which part of an operand. Of the results, a thread's i-th
 * is at square_row(i) and square_token(i); results 2 j and 2 j + 1 are neighbouring tokens.
 *
 *   square_rows_load, square_tokens_load   from lines that are `pitch` bytes apart
 *   square_int8_half   out = start + the products of one half of the bytes
 *   square_int8        the same of both halves
 *   square_f16         sums += the products
 *   square_f16_two     the same of the sum of two squares of rows
 *   square_row_max, square_row_sum   over the threads that have results in the same rows
 *
 * The back end's SQUARE_FORM says how. All threads of a sub-group must call these together. */
#pragma once
#include "gpu/lib/vec8.h"

enum { WARP = 32, SQUARE = 16, SQUARE_DEPTH = 32, SQUARE_EACH = SQUARE * SQUARE / WARP };

FN int warp_id(void)
{
    return (int)((unsigned)thread_id() / WARP);
}

FN int warp_lane(void)
{
    return (int)((unsigned)thread_id() % WARP);
}

#if SQUARE_FORM == SQUARE_RDNA3 || SQUARE_FORM == SQUARE_RDNA4
enum { SQUARE_ROWS_EACH = 1, ROW_MATES_FROM = 16, ROW_MATES_TO = 16 };
#define SQUARE_ROW_STEP(i) 0
#define SQUARE_TOKEN_STEP(i) (i)
#define square_row(i) (warp_lane() % 16 + SQUARE_ROW_STEP(i))
#define square_token(i) (warp_lane() / 16 * 8 + SQUARE_TOKEN_STEP(i))
#else
enum { SQUARE_ROWS_EACH = 2, ROW_MATES_FROM = 1, ROW_MATES_TO = 2 };
#define SQUARE_ROW_STEP(i) ((i) / 2 % 2 * 8)
#define SQUARE_TOKEN_STEP(i) ((i) / 4 * 8 + (i) % 2)
#define square_row(i) (warp_lane() / 4 + SQUARE_ROW_STEP(i))
#define square_token(i) (warp_lane() % 4 * 2 + SQUARE_TOKEN_STEP(i))
#endif

#define SQUARE_OWN_ROW(i) (SQUARE_ROW_STEP(i) / 8) /* which of the thread's rows */

FN float square_row_max(float value)
{
    UNROLL
    for (int mask = ROW_MATES_FROM; mask <= ROW_MATES_TO; mask *= 2)
        value = fmaxf(value, shuffle_xor(value, mask));
    return value;
}

FN float square_row_sum(float value)
{
    UNROLL
    for (int mask = ROW_MATES_FROM; mask <= ROW_MATES_TO; mask *= 2)
        value += shuffle_xor(value, mask);
    return value;
}

#if SQUARE_FORM == SQUARE_MMA
/* ---- NVIDIA's tensor cores: two tiles of 8 tokens */

typedef word_quad square_rows, square_tokens;

FN void square_rows_load(square_rows *rows, const uint8_t *first, int pitch)
{
    tile_load(rows->v, first, pitch);
}

FN void square_tokens_load(square_tokens *tokens, const uint8_t *first, int pitch)
{
    tile_load_two(tokens->v, first, pitch);
}

FN void square_int8_half(int out[SQUARE_EACH], const square_rows *rows, const square_tokens *tokens,
                         int half, int start)
{
    UNROLL
    for (int n = 0; n < 2; n++)
        mma_int8_half(out + 4 * n, rows->v[2 * half], rows->v[2 * half + 1],
                      tokens->v[2 * n + half], start);
}

FN void square_int8(int out[SQUARE_EACH], const square_rows *rows, const square_tokens *tokens,
                    int start)
{
    UNROLL
    for (int n = 0; n < 2; n++)
        mma_int8(out + 4 * n, rows->v, tokens->v[2 * n], tokens->v[2 * n + 1], start);
}

FN void square_f16(float sums[SQUARE_EACH], const square_rows *rows, const square_tokens *tokens)
{
    UNROLL
    for (int n = 0; n < 2; n++)
        mma_float(TYPE_F16, sums + 4 * n, rows->v, tokens->v[2 * n], tokens->v[2 * n + 1]);
}

#else
#if SQUARE_FORM == SQUARE_PLAIN
/* ---- No matrix unit: a thread loads whole lines, two of the rows and four of the tokens */

typedef struct {
    word_quad halves[2];
} square_line;

typedef struct {
    square_line lines[2];
} square_rows;

typedef struct {
    square_line lines[4];
} square_tokens;

FN void square_rows_load(square_rows *rows, const uint8_t *first, int pitch)
{
    UNROLL
    for (int i = 0; i < 2; i++)
        rows->lines[i] = *(const square_line *)(first + square_row(2 * i) * pitch);
}

FN void square_tokens_load(square_tokens *tokens, const uint8_t *first, int pitch)
{
    UNROLL
    for (int i = 0; i < 4; i++)
        tokens->lines[i] = *(const square_line *)(first + square_token(i / 2 * 4 + i % 2) * pitch);
}

/* Word k of the two lines that meet in result i. */
#define ROW_WORD(rows, i, k) (rows)->lines[(i) / 2 % 2].halves[(k) / 4].v[(k) % 4]
#define TOKEN_WORD(tokens, i, k) (tokens)->lines[(i) / 4 * 2 + (i) % 2].halves[(k) / 4].v[(k) % 4]

FN float add_two_products(uint32_t row, uint32_t token, float sum)
{
#ifdef dot2_f16
    return dot2_f16(row, token, sum);
#else
    return fmaf(widen_half(row, 1, false), widen_half(token, 1, false),
                fmaf(widen_half(row, 0, false), widen_half(token, 0, false), sum));
#endif
}

FN void add_int8_half(int sums[SQUARE_EACH], const square_rows *rows, const square_tokens *tokens,
                      int half)
{
    UNROLL
    for (int k = 4 * half; k < 4 * half + 4; k++) {
        UNROLL
        for (int i = 0; i < SQUARE_EACH; i++)
            sums[i] = dot4(ROW_WORD(rows, i, k), TOKEN_WORD(tokens, i, k), sums[i]);
    }
}

FN void square_f16(float sums[SQUARE_EACH], const square_rows *rows, const square_tokens *tokens)
{
    UNROLL
    for (int k = 0; k < SQUARE_DEPTH / 4; k++) {
        UNROLL
        for (int i = 0; i < SQUARE_EACH; i++)
            sums[i] = add_two_products(ROW_WORD(rows, i, k), TOKEN_WORD(tokens, i, k), sums[i]);
    }
}

#else
/* ---- AMD's WMMA, with the tokens as its first operand. On RDNA 3 a lane gives a whole line. On
 * RDNA 4 lanes l and l + 16 share it, and which of its columns each gives is no matter to a sum. */

enum { HALF_WORDS = SQUARE_FORM == SQUARE_RDNA3 ? 4 : 2 };

typedef struct {
    uint32_t words[2 * HALF_WORDS];
} square_rows;

typedef square_rows square_tokens;

FN void load_line(square_rows *to, const uint8_t *line)
{
    UNROLL
    for (int half = 0; half < 2; half++) {
#if SQUARE_FORM == SQUARE_RDNA3
        word_quad piece = ((const word_quad *)line)[half];
#else
        word_pair piece = ((const word_pair *)line)[2 * half + warp_lane() / 16];
#endif
        UNROLL
        for (int k = 0; k < HALF_WORDS; k++)
            to->words[half * HALF_WORDS + k] = piece.v[k];
    }
}

FN void square_rows_load(square_rows *rows, const uint8_t *first, int pitch)
{
    load_line(rows, first + warp_lane() % 16 * pitch);
}

/* RDNA 3 deals its results to the halves of the lanes in turn, so the tokens go in interleaved. */
FN void square_tokens_load(square_tokens *tokens, const uint8_t *first, int pitch)
{
    int line = warp_lane() % 16;
    load_line(tokens,
              first + (SQUARE_FORM == SQUARE_RDNA3 ? line % 2 * 8 + line / 2 : line) * pitch);
}

FN void add_int8_half(int sums[SQUARE_EACH], const square_rows *rows, const square_tokens *tokens,
                      int half)
{
    wmma_int8(sums, tokens->words + half * HALF_WORDS, rows->words + half * HALF_WORDS);
}

FN void square_f16(float sums[SQUARE_EACH], const square_rows *rows, const square_tokens *tokens)
{
    wmma_f16(sums, tokens->words, rows->words);
}
#endif

FN void square_int8_half(int out[SQUARE_EACH], const square_rows *rows, const square_tokens *tokens,
                         int half, int start)
{
    UNROLL
    for (int i = 0; i < SQUARE_EACH; i++)
        out[i] = start;
    add_int8_half(out, rows, tokens, half);
}

FN void square_int8(int out[SQUARE_EACH], const square_rows *rows, const square_tokens *tokens,
                    int start)
{
    square_int8_half(out, rows, tokens, 0, start);
    add_int8_half(out, rows, tokens, 1);
}
#endif

FN void square_f16_two(float sums[SQUARE_EACH], const square_rows rows[2],
                       const square_tokens *tokens)
{
#if SQUARE_FORM == SQUARE_PLAIN && !defined(dot2_f16) /* in floats, one product serves both */
    UNROLL
    for (int k = 0; k < SQUARE_DEPTH / 2; k++) {
        UNROLL
        for (int i = 0; i < SQUARE_EACH; i++) {
            float row = widen_half(ROW_WORD(&rows[0], i, k / 2), k % 2, false) +
                        widen_half(ROW_WORD(&rows[1], i, k / 2), k % 2, false);
            sums[i] = fmaf(row, widen_half(TOKEN_WORD(tokens, i, k / 2), k % 2, false), sums[i]);
        }
    }
#else
    square_f16(sums, &rows[0], tokens);
    square_f16(sums, &rows[1], tokens);
#endif
}

/* tile_results.h - what the tiled products share: which lane holds which result, and their way
 * out.
 *
 * A work-group has TILE_ROWS rows and TILE_TOKENS tokens. Each of its eight sub-groups takes 32
 * rows and every other 16 tokens, so that a tile with few tokens is still shared evenly. */
#pragma once
#include "gpu/kernels/strips.h"

enum { ROW_TILES = 2, TOKEN_TILES = 8 };

typedef float results[ROW_TILES][TOKEN_TILES][4];

#if SQUARE_TILES
/* y[r][k][i] belongs to row square_row(r) and token first_token_of(k) + i. A sub-group is taken to
 * be 32 threads, whatever the width. */
FN int square_row(int row_tile)
{
    return thread_id() / 32 % 4 * 32 + row_tile * 16 + thread_id() % 16;
}

FN int square_token(int square)
{
    return (square * 2 + thread_id() / 32 / 4) * 16;
}

FN int first_token_of(int token_tile)
{
    return square_token(token_tile / 2) + thread_id() % 32 / 16 * 8 + token_tile % 2 * 4;
}

enum { ROWS_EACH = 1 };
#define RESULT_ROW(row_tile, i) square_row(row_tile)
#define RESULT_TOKEN(token_tile, i) (first_token_of(token_tile) + (i))
#else
FN int lane_row(int row_tile, int i)
{
    return thread_id() / LANES % 4 * 32 + row_tile * 16 + thread_id() % LANES / 4 + i / 2 * 8;
}

FN int first_token_of(int token_tile)
{
    return (token_tile / 2 * 2 + thread_id() / LANES / 4) * 16 + token_tile % 2 * 8;
}

enum { ROWS_EACH = 2 }; /* of a lane's four results of a tile */
#define RESULT_ROW lane_row
#define RESULT_TOKEN(token_tile, i) (first_token_of(token_tile) + thread_id() % 4 * 2 + (i))
#endif

typedef enum { TO_ROWS, TO_STREAMS, TO_SUMS } result_way;

/* An expert's last results go to the sums. Call it with a constant way. */
FN void write_token(result_way way, const tiled_args *a, const tile_work *w, results y, int k,
                    int i)
{
    int token = w->first_token + RESULT_TOKEN(k, i), d = w->first_row + RESULT_ROW(0, 0);
    expert_use routed = {0, 0};
    address to = {{0}, a->out.to + (size_t)token * a->out_step + d};
    if (way == TO_SUMS)
        routed = a->uses[token];
    if (way == TO_STREAMS)
        to = address_of(&a->out, token, a->out_step, d);
    UNROLL
    for (int j = 0; j < ROW_TILES * ROWS_EACH; j++) {
        int below = j * 16 / ROWS_EACH;
        float value = y[j / ROWS_EACH][k][j % ROWS_EACH * 2 + i];
        address at = to;
        at.to += below;
        if (RESULT_ROW(0, 0) + below >= w->rows)
            continue;
        if (way == TO_SUMS)
            atomic_add64(a->sums + (size_t)routed.row * a->out_step + d + below,
                         to_fixed(routed.route * value));
        else if (way == TO_ROWS)
            *at.to = a->out.scale * value;
        else
            send(&a->out, at, a->out_step, value);
    }
}

FN void write_tokens(result_way way, const tiled_args *a, const tile_work *w, results y)
{
    UNROLL
    for (int k = 0; k < TOKEN_TILES; k++) {
        UNROLL
        for (int i = 0; i < 4 / ROWS_EACH; i++)
            if (RESULT_TOKEN(k, i) < w->tokens)
                write_token(way, a, w, y, k, i);
    }
}

FN void write_results(const tiled_args *a, const tile_work *w, results y)
{
    UNROLL
    for (int j = 0; a->bias && j < ROW_TILES * 4; j++) {
        float bias = a->bias[w->first_row + MIN(RESULT_ROW(j / 4, j % 4), w->rows - 1)];
        UNROLL
        for (int k = 0; k < TOKEN_TILES; k++)
            y[j / 4][k][j % 4] += bias;
    }
    if (a->sums)
        write_tokens(TO_SUMS, a, w, y);
    else if (a->out.streams)
        write_tokens(TO_STREAMS, a, w, y);
    else
        write_tokens(TO_ROWS, a, w, y);
}

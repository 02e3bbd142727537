/* gemm_results.h - what the tiled matmuls share: which lane holds which result, and their way
 * out.
 *
 * A work-group has TILE_ROWS rows and TILE_TOKENS tokens. Each of its eight sub-groups takes 32
 * rows and every other 16 tokens, so that a tile with few tokens is still shared evenly. */
#pragma once
#include "gpu/lib/vec8.h"

enum { ROW_TILES = 2, TOKEN_TILES = 8 };

typedef float results[ROW_TILES][TOKEN_TILES][4];

#if HAS_WMMA_TILES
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
#else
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
#endif

/* Tokens past the end are copies of the last. A barrier must follow. */
FN void find_tokens(tile_tokens *t, const gemm_args *a, const tile_work *w)
{
    int mine = thread_id(), token = w->first_token + MIN(mine, w->tokens - 1);
    if (mine >= TILE_TOKENS)
        return;
    expert_use use = {token, 1};
    if (a->jobs)
        use = a->uses[token];
    address to = address_of(&a->out, token, 0, 0);
    t->sources[mine] = (uint32_t)((a->sums ? token : use.token) * (a->in_step / GROUP));
    t->targets[mine] = (uint32_t)(a->sums ? use.token : token * MAX(a->out.n_hc, 1));
    UNROLL
    for (int c = 0; c < MAX_HC; c++)
        t->gains[mine][c] = a->sums ? use.route : to.gains[c] * a->out.scale;
}

typedef enum { TO_ROWS, TO_RESIDUAL, TO_SUMS } result_way;

/* An expert's last results go to the sums. Call it with a constant way. */
FN void write_tokens(result_way way, bool all_rows, const gemm_args *a, const tile_work *w,
                     const tile_tokens *t, results y)
{
    int row = RESULT_ROW(0, 0), first = RESULT_TOKEN(0, 0);
    ROLLED
    for (int c = 0; c < (way == TO_RESIDUAL ? a->out.n_hc : 1); c++) {
        UNROLL
        for (int n = 0; n < TOKEN_TILES * 4 / ROWS_EACH; n++) {
            int k = n / (4 / ROWS_EACH), i = n % (4 / ROWS_EACH), token = first + TOKEN_STEP(k) + i;
            if (token >= w->tokens)
                break;
            size_t at = (size_t)(t->targets[token] + (unsigned)c) * (unsigned)a->out_step +
                        (unsigned)(w->first_row + row);
            float gain = t->gains[token][c];
            UNROLL
            for (int j = 0; j < ROW_TILES * ROWS_EACH; j++) {
                int below = j * 16 / ROWS_EACH;
                float value = gain * y[j / ROWS_EACH][k][j % ROWS_EACH * 2 + i];
                if (!all_rows && row + below >= w->rows)
                    continue;
                if (way == TO_SUMS)
                    atomic_add64(a->sums + at + below, to_fixed(value));
                else if (way == TO_RESIDUAL)
                    add_once(a->out.to + at + below, value);
                else
                    a->out.to[at + below] = value;
            }
        }
    }
}

FN void write_results(const gemm_args *a, const tile_work *w, const tile_tokens *t, results y)
{
    UNROLL
    for (int j = 0; a->bias && j < ROW_TILES * 4; j++) {
        float bias = a->bias[w->first_row + MIN(RESULT_ROW(j / 4, j % 4), w->rows - 1)];
        UNROLL
        for (int k = 0; k < TOKEN_TILES; k++)
            y[j / 4][k][j % 4] += bias;
    }
    result_way way = a->sums ? TO_SUMS : a->out.n_hc ? TO_RESIDUAL : TO_ROWS;
    if (w->rows < TILE_ROWS)
        write_tokens(way, false, a, w, t, y);
    else if (way == TO_SUMS)
        write_tokens(TO_SUMS, true, a, w, t, y);
    else if (way == TO_RESIDUAL)
        write_tokens(TO_RESIDUAL, true, a, w, t, y);
    else
        write_tokens(TO_ROWS, true, a, w, t, y);
}

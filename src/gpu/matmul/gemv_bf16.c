/* gemv_bf16.c - small matrices that are all BF16, such as the router, times a few tokens.
 *
 *   grid  runs of rows, through all the matrices, and tiles of tokens */
#include "gpu/matmul/gemv_mma.h"
#include "gpu/matmul/gemv_vec8.h"
#include "gpu/matmul/parts.h"

/* A work-group's rows and tokens. */
typedef struct {
    const dense_matmul *p;
    matrix w; /* those rows alone */
    int first, base, n;
} bf16_tile;

FN bf16_tile own_tile(const gemv_args *a)
{
    const dense_matmul *p = own_part(a);
    bf16_tile tile = {.p = p,
                      .w = p->m.weights,
                      .first = (group_x() - p->first_group) * p->m.group_rows,
                      .base = group_y() * SLICE_TOKENS,
                      .n = MIN(SLICE_TOKENS, a->n_tokens - group_y() * SLICE_TOKENS)};
    tile.w.type = TYPE_BF16; /* as a constant */
    tile.w.data += (size_t)tile.first * tile.w.row_bytes;
    tile.w.rows = MIN(p->m.group_rows, tile.w.rows - tile.first);
    return tile;
}

FN address result_address(const bf16_tile *tile)
{
    return address_of(&tile->p->out, tile->base + MIN(result_token(), tile->n - 1),
                      tile->p->m.weights.rows, tile->first + result_row());
}

FN bool has_result(const bf16_tile *tile)
{
    return result_token() < tile->n && result_row() < tile->w.rows;
}

FN void put_with_bias(const bf16_tile *tile, address to, float y)
{
    const dense_matmul *p = tile->p;
    put_result(&p->out, to, p->m.weights.rows,
               p->bias ? y + p->bias[tile->first + result_row()] : y);
}

KERNEL(gemv_bf16, gemv_args, WIDE_THREADS, 1)
{
    bf16_tile tile = own_tile(a);
    row_stream s;
    float x[SLICE_TOKENS][VEC8];
    open_stream(&s, &tile.w, tile.w.data, tile.w.rows, tile.w.cols);
    AWAIT_INPUTS();
    load_tokens(x, &s, a->in.x + tile.base * tile.w.cols, tile.w.cols, tile.n);
    address to = result_address(&tile);
    multiply_stream(true, &s, x);
    barrier();
    if (has_result(&tile))
        put_with_bias(&tile, to, stream_result(result_token(), result_row()));
}

#if COMPILES(FEATURE_MMA_BF16 | FEATURE_ASYNC_COPY)
KERNEL(gemv_bf16_mma, gemv_args, ROOMY_THREADS, 1)
{
    bf16_tile tile = own_tile(a);
    row_slice s = own_slice(&tile.w, tile.w.data, tile.w.rows, tile.w.cols);
    float x[SLICE_STEPS][VEC8];
    start_fetching(&s, true);
    AWAIT_INPUTS();
    load_slice(x, &s, a->in.x + (tile.base + MIN(lane_token(), tile.n - 1)) * tile.w.cols);
    start_fetching(&s, false);
    address to = result_address(&tile);
    multiply_slice(&s, x);
    barrier();
    if (has_result(&tile))
        put_with_bias(&tile, to,
                      sum_of_shares(&share_of(0)->products[result_token()][result_row()]));
}
#endif

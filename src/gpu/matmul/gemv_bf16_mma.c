/* gemv_bf16_mma.c - small matrices that are all BF16, such as the router, times a few tokens.
 *
 *   grid  runs of rows, through all the matrices, and tiles of tokens */
#include "gpu/matmul/gemv_mma.h"
#include "gpu/matmul/parts.h"

#if COMPILES(FEATURE_MMA_BF16 | FEATURE_ASYNC_COPY)
KERNEL(gemv_bf16_mma, gemv_args, ROOMY_THREADS, 1)
{
    const dense_matmul *p = own_part(a);
    matrix w = p->m.weights;
    w.type = TYPE_BF16; /* as a constant */
    int first = (group_x() - p->first_group) * p->m.tile_rows, base = group_y() * SLICE_TOKENS;
    int n = MIN(SLICE_TOKENS, a->n_tokens - base), t = result_token(), row = result_row();
    row_slice s = own_slice(&w, w.data + (size_t)first * w.row_bytes,
                            MIN(p->m.tile_rows, w.rows - first), w.cols);
    float x[SLICE_STEPS][VEC8];
    start_fetching(&s, true);
    AWAIT_INPUTS();
    load_slice(x, &s, a->in.x + (base + MIN(lane_token(), n - 1)) * w.cols);
    start_fetching(&s, false);
    address to = address_of(&p->out, base + MIN(t, n - 1), w.rows, first + row);
    multiply_slice(&s, x);
    barrier();
    if (t >= n || row >= s.rows)
        return;
    float y = sum_of_shares(&share_of(0)->products[t][row]);
    put_result(&p->out, to, w.rows, p->bias ? y + p->bias[first + row] : y);
}
#endif

/* launch.c - the launches of a fused hyper-connection read. */
#include "gpu/internal.h"

static bool reads_as_vec8s(matrix w)
{
    return TYPE_IS_FLOAT(w.type) || w.type == TYPE_Q8_0;
}

static void hc_down(gpu_device *g, const hc_op *op)
{
    hc_args args = {.op = *op, .partial = g->decode.hc_partial};
    grid tiles = {.x = DIV_UP(op->down.rows, HC_ROWS) + (op->inject.rows > 0), .y = op->n_hc};
    g->scope_bytes = matrix_bytes(op->down) + matrix_bytes(op->inject);
    gpu_launch_kernel(g, KERNEL_hc_down, tiles,
                      whole_sub_groups(g, op->hidden / VEC8, WIDE_THREADS),
                      sizeof(float[HC_TOKENS][TABLE_FLOATS]), &args);
}

static void hc_up(gpu_device *g, const hc_op *op)
{
    int own = SMEM_START + HC_TOKENS * (GROUP * (int)sizeof(float) + 2 * HALVES_PITCH(op->up.cols));
    int step = HALF_LINE_PITCH(SMEM_COPY_BYTES(GROUP * op->up.row_bytes));
    if (own + op->n_hc * step > g->facts.smem_bytes || op->hidden * op->up.row_bytes % LINE)
        step = 0;
    hc_args args = {.op = *op, .partial = g->decode.hc_partial, .rows_at = own, .tile_step = step};
    bool tiled = g->facts.has_mma && step && op->up.type == TYPE_BF16;
    kernel_id plain = op->n_tokens == 1 ? KERNEL_hc_up1 : KERNEL_hc_up4;
    g->scope_bytes = matrix_bytes(op->up);
    gpu_launch_kernel(g, tiled ? KERNEL_hc_up_mma : plain, (grid){.x = op->hidden / GROUP},
                      tiled ? THREADS : WIDE_THREADS, own + op->n_hc * step, &args);
}

static bool hc_mix_decode(gpu_device *g, const hc_op *op)
{
    if (!reads_as_vec8s(op->down) || !reads_as_vec8s(op->inject) || !reads_as_vec8s(op->up))
        return false;
    hc_down(g, op);
    hc_up(g, op);
    return true;
}

static bool has_halves(matrix w)
{
    return w.type == TYPE_F16 || w.type == TYPE_BF16;
}

static bool hc_mix_prefill(gpu_device *g, const hc_op *op)
{
    const gpu_scratch *s = &g->prefill;
    if (!g->facts.has_mma || !has_halves(op->down) || !has_halves(op->up) ||
        (op->inject.data && op->inject.type != op->down.type))
        return false;
    hc_args args = {
        .op = *op, .partial = s->hc_partial, .normed = s->hc_normed, .low = s->hc_down_finish};
    int rank = op->down.rows, token_tiles = DIV_UP(op->n_tokens, TILE_TOKENS);
    gpu_launch_kernel(g, KERNEL_hc_norm, (grid){.x = op->n_tokens * op->n_hc},
                      whole_sub_groups(g, op->hidden / VEC8, WIDE_THREADS), 0, &args);
    gpu_launch_kernel(g, KERNEL_hc_down_gemm,
                      (grid){DIV_UP(rank + op->inject.rows, TILE_ROWS), token_tiles, op->n_hc},
                      THREADS, sizeof(halves_tiles), &args);
    gpu_launch_kernel(g, KERNEL_hc_down_finish,
                      (grid){.x = DIV_UP(op->n_tokens * (rank / VEC8 + 1), THREADS)}, THREADS, 0,
                      &args);
    gpu_launch_kernel(g, KERNEL_hc_up_gemm, (grid){.x = op->hidden / GROUP, .y = token_tiles},
                      THREADS, sizeof(halves_tiles), &args);
    return true;
}

bool gpu_hc_mix(device *d, const hc_op *op)
{
    return op->hidden <= WIDE_THREADS * VEC8 &&
           (op->prefill ? hc_mix_prefill : hc_mix_decode)((gpu_device *)d, op);
}

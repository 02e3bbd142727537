/* mixers.c - the launches of a fused hyper-connection read. */
#include "gpu/internal.h"

static bool reads_as_strips(matrix w)
{
    return TYPE_IS_FLOAT(w.type) || w.type == TYPE_Q8_0;
}

static void mix_down(gpu_device *g, const mix_op *op)
{
    mix_args args = {.op = *op, .partial = g->window.mix_partial};
    grid tiles = {.x = DIV_UP(op->down.rows, MIX_ROWS) + (op->inject.rows > 0), .y = op->streams};
    g->stage_bytes = matrix_bytes(op->down) + matrix_bytes(op->inject);
    gpu_launch_kernel(g, KERNEL_mix_down, tiles,
                      whole_sub_groups(g, op->hidden / STRIP, WIDE_THREADS),
                      sizeof(float[MIX_TOKENS][TABLE_FLOATS]), &args);
}

static void mix_up(gpu_device *g, const mix_op *op)
{
    int own =
        STAGE_START + MIX_TOKENS * (GROUP * (int)sizeof(float) + 2 * HALVES_PITCH(op->up.cols));
    int step = HALF_LINE_PITCH(STAGED_BYTES(GROUP * op->up.row_bytes));
    if (own + op->streams * step > g->facts.local_bytes || op->hidden * op->up.row_bytes % LINE)
        step = 0;
    mix_args args = {
        .op = *op, .partial = g->window.mix_partial, .rows_at = own, .tile_step = step};
    bool tiled = g->facts.matrix_tiles && step && op->up.type == TYPE_BF16;
    kernel_id plain = op->rows == 1 ? KERNEL_mix_up1 : KERNEL_mix_up4;
    g->stage_bytes = matrix_bytes(op->up);
    gpu_launch_kernel(g, tiled ? KERNEL_mix_up_tiled : plain, (grid){.x = op->hidden / GROUP},
                      tiled ? THREADS : WIDE_THREADS, own + op->streams * step, &args);
}

static bool mix_window(gpu_device *g, const mix_op *op)
{
    if (!reads_as_strips(op->down) || !reads_as_strips(op->inject) || !reads_as_strips(op->up))
        return false;
    mix_down(g, op);
    mix_up(g, op);
    return true;
}

static bool has_halves(matrix w)
{
    return w.type == TYPE_F16 || w.type == TYPE_BF16;
}

static bool mix_prompt(gpu_device *g, const mix_op *op)
{
    const gpu_scratch *s = &g->prompt;
    if (!g->facts.matrix_tiles || !has_halves(op->down) || !has_halves(op->up) ||
        (op->inject.data && op->inject.type != op->down.type))
        return false;
    mix_args args = {
        .op = *op, .partial = s->mix_partial, .normed = s->mix_normed, .low = s->mix_low};
    int rank = op->down.rows, token_tiles = DIV_UP(op->rows, TILE_TOKENS);
    gpu_launch_kernel(g, KERNEL_mix_norm, (grid){.x = op->rows * op->streams},
                      whole_sub_groups(g, op->hidden / STRIP, WIDE_THREADS), 0, &args);
    gpu_launch_kernel(g, KERNEL_mix_shares,
                      (grid){DIV_UP(rank + op->inject.rows, TILE_ROWS), token_tiles, op->streams},
                      THREADS, sizeof(halves_tiles), &args);
    gpu_launch_kernel(g, KERNEL_mix_low,
                      (grid){.x = DIV_UP(op->rows * (rank / STRIP + 1), THREADS)}, THREADS, 0,
                      &args);
    gpu_launch_kernel(g, KERNEL_mix_blend, (grid){.x = op->hidden / GROUP, .y = token_tiles},
                      THREADS, sizeof(halves_tiles), &args);
    return true;
}

bool gpu_mix(device *d, const mix_op *op)
{
    return op->hidden <= WIDE_THREADS * STRIP &&
           (op->prompt ? mix_prompt : mix_window)((gpu_device *)d, op);
}

/* ops.c - the launches of the operations that need no planning. */
#include "gpu/internal.h"

static void launch_strips(device *d, kernel_id kernel, int rows, int width, const void *args)
{
    size_t strips = (size_t)rows * (size_t)width / STRIP;
    gpu_launch_kernel((gpu_device *)d, kernel, (grid){.x = (int)DIV_UP(strips, THREADS)}, THREADS,
                      0, args);
}

void gpu_gather(device *d, const gather_op *op)
{
    gpu_device *g = (gpu_device *)d;
    int quads = DIV_UP(op->width, 4), threads = whole_sub_groups(g, quads, THREADS);
    gpu_launch_kernel(g, KERNEL_gather, (grid){.x = op->rows, .y = DIV_UP(quads, threads)}, threads,
                      0, op);
}

void gpu_norm(device *d, const norm_op *op)
{
    gpu_device *g = (gpu_device *)d;
    gpu_launch_kernel(g, KERNEL_norm, (grid){.x = op->rows},
                      whole_sub_groups(g, op->width / STRIP, WIDE_THREADS), 0, op);
}

void gpu_activate(device *d, const activate_op *op)
{
    launch_strips(d, KERNEL_activate, op->rows, op->width, op);
}

void gpu_squeeze(device *d, const mix_op *op)
{
    launch_strips(d, KERNEL_squeeze, op->rows, op->down.rows, op);
}

void gpu_blend(device *d, const mix_op *op)
{
    launch_strips(d, KERNEL_blend, op->rows, op->hidden, op);
}

static bool reads_as_strips(matrix w)
{
    return TYPE_IS_FLOAT(w.type) || w.type == TYPE_Q8_0;
}

static void mix_down(gpu_device *g, const mix_op *op)
{
    mix_args args = {*op, g->window.mix_partial, 0, 0};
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
    mix_args args = {*op, g->window.mix_partial, own, step};
    bool tiled = g->facts.matrix_tiles && step && op->up.type == TYPE_BF16;
    kernel_id plain = op->rows == 1 ? KERNEL_mix_up1 : KERNEL_mix_up4;
    g->stage_bytes = matrix_bytes(op->up);
    gpu_launch_kernel(g, tiled ? KERNEL_mix_up_tiled : plain, (grid){.x = op->hidden / GROUP},
                      tiled ? THREADS : WIDE_THREADS, own + op->streams * step, &args);
}

bool gpu_mix(device *d, const mix_op *op)
{
    if (!reads_as_strips(op->down) || !reads_as_strips(op->inject) || !reads_as_strips(op->up) ||
        op->hidden > WIDE_THREADS * STRIP)
        return false;
    mix_down((gpu_device *)d, op);
    mix_up((gpu_device *)d, op);
    return true;
}

void gpu_ngram(device *d, const ngram_op *op)
{
    gpu_device *g = (gpu_device *)d;
    int wide = op->streams * op->hidden;
    grid channels = {.x = op->rows.count, .y = DIV_UP(wide, THREADS)};
    remember_args ring = {op->rows, op->key, op->history, wide, NGRAM_RING(op->dilation)};
    gpu_launch_kernel(g, KERNEL_ngram_gate, (grid){.x = op->rows.count * op->streams},
                      whole_sub_groups(g, op->hidden, WIDE_THREADS), 0, op);
    gpu_launch_kernel(g, KERNEL_ngram_convolve, channels, THREADS, 0, op);
    gpu_launch_kernel(g, KERNEL_remember, channels, THREADS, 0, &ring);
}

static void delta_of_prompt(gpu_device *g, const delta_op *op)
{
    int heads = op->shape.value_heads, rows = op->rows.count;
    int strips = (heads + 2 * op->shape.key_heads) * DELTA_SIZE / STRIP;
    delta_args args = {*op, g->prompt.delta_qkv, g->prompt.delta_rates};
    gpu_launch_kernel(g, KERNEL_delta_prepare,
                      (grid){.x = DIV_UP(strips, THREADS), .y = DIV_UP(rows, PREPARED_ROWS)},
                      THREADS, 0, &args);
    gpu_launch_kernel(g, KERNEL_delta_recur, (grid){.x = heads * DELTA_SHARES, .y = op->rows.spans},
                      WIDE_THREADS / DELTA_SHARES, 0, &args);
    launch_strips(&g->base, KERNEL_delta_finish, rows, heads * DELTA_SIZE, &args);
}

void gpu_delta(device *d, const delta_op *op)
{
    gpu_device *g = (gpu_device *)d;
    if (op->rows.prompt) {
        delta_of_prompt(g, op);
        return;
    }
    g->stage_bytes = (size_t)(op->rows.spans * op->shape.value_heads) * 2 *
                     sizeof(float[DELTA_SIZE][DELTA_SIZE]);
    gpu_launch_kernel(g, KERNEL_delta, (grid){.x = op->shape.value_heads, .y = op->rows.spans},
                      WIDE_THREADS, 0, op);
}

void gpu_shortlist(device *d, const shortlist_op *op)
{
    gpu_device *g = (gpu_device *)d;
    shortlist_args args = {*op, g->window.peaks};
    grid slices = {.x = DIV_UP(op->vocabulary, SLICE * THREADS / TEAM), .y = op->rows};
    gpu_launch_kernel(g, KERNEL_slice_peaks, slices, THREADS, 0, &args);
    gpu_launch_kernel(g, KERNEL_shortlist, (grid){.x = op->rows}, WIDE_THREADS, 0, &args);
}

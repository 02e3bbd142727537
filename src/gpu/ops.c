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

#include "gpu/misc/launch.h"

#include "gpu/internal.h"
#include "gpu/misc/args.h"

static void launch_vec8s(device *d, kernel_id kernel, int rows, int width, const void *args)
{
    size_t vecs = (size_t)rows * (size_t)width / VEC8;
    gpu_launch_kernel((gpu_device *)d, kernel, (grid){.x = (int)DIV_UP(vecs, THREADS)}, THREADS, 0,
                      args);
}

void gpu_gather(device *d, const gather_op *op)
{
    gpu_device *g = (gpu_device *)d;
    int quads = DIV_UP(op->width, 4), threads = whole_sub_groups(g, quads, THREADS);
    gpu_launch_kernel(g, KERNEL_gather, (grid){.x = op->rows, .y = DIV_UP(quads, threads)}, threads,
                      0, op);
}

void gpu_scatter(device *d, const scatter_op *op)
{
    gpu_launch_kernel((gpu_device *)d, KERNEL_scatter, (grid){.x = DIV_UP(op->count, THREADS)},
                      THREADS, 0, op);
}

void gpu_norm(device *d, const norm_op *op)
{
    gpu_device *g = (gpu_device *)d;
    gpu_launch_kernel(g, KERNEL_norm, (grid){.x = op->rows},
                      whole_sub_groups(g, op->width / VEC8, WIDE_THREADS), 0, op);
}

void gpu_activate(device *d, const activate_op *op)
{
    launch_vec8s(d, KERNEL_activate, op->rows, op->width, op);
}

void gpu_hc_activate(device *d, const hc_op *op)
{
    launch_vec8s(d, KERNEL_hc_activate, op->n_tokens, op->down.rows, op);
}

void gpu_hc_blend(device *d, const hc_op *op)
{
    launch_vec8s(d, KERNEL_hc_blend, op->n_tokens, op->hidden, op);
}

void gpu_ngram(device *d, const ngram_op *op)
{
    gpu_device *g = (gpu_device *)d;
    int wide = op->n_hc * op->hidden;
    grid channels = {.x = op->batch.n_tokens, .y = DIV_UP(wide, THREADS)};
    remember_args ring = {.batch = op->batch,
                          .values = op->key,
                          .rings = op->history,
                          .width = wide,
                          .ring_size = NGRAM_RING(op->dilation)};
    gpu_launch_kernel(g, KERNEL_ngram_gate, (grid){.x = op->batch.n_tokens * op->n_hc},
                      whole_sub_groups(g, op->hidden, WIDE_THREADS), 0, op);
    gpu_launch_kernel(g, KERNEL_ngram_convolve, channels, THREADS, 0, op);
    gpu_launch_kernel(g, KERNEL_remember, channels, THREADS, 0, &ring);
}

float *gpu_top_k_scratch(const scratch_request *r, bump *c)
{
    return BUMP_NEW(c, float, DIV_UP(r->shape->vocabulary, SLICE) * r->size.tokens);
}

void gpu_top_k(device *d, const top_k_op *op)
{
    gpu_device *g = (gpu_device *)d;
    top_k_args args = {.op = *op, .peaks = g->decode.peaks};
    grid slices = {.x = DIV_UP(op->vocabulary, SLICE * THREADS / LANE_GROUP), .y = op->n_tokens};
    gpu_launch_kernel(g, KERNEL_slice_peaks, slices, THREADS, 0, &args);
    gpu_launch_kernel(g, KERNEL_top_k, (grid){.x = op->n_tokens}, WIDE_THREADS, 0, &args);
}

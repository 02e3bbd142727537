/* launch.c - the launches of the operations that need no planning. */
#include "gpu/internal.h"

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
    remember_args ring = {op->batch, op->key, op->history, wide, NGRAM_RING(op->dilation)};
    gpu_launch_kernel(g, KERNEL_ngram_gate, (grid){.x = op->batch.n_tokens * op->n_hc},
                      whole_sub_groups(g, op->hidden, WIDE_THREADS), 0, op);
    gpu_launch_kernel(g, KERNEL_ngram_convolve, channels, THREADS, 0, op);
    gpu_launch_kernel(g, KERNEL_remember, channels, THREADS, 0, &ring);
}

static void delta_of_prompt(gpu_device *g, const delta_op *op)
{
    int heads = op->shape.value_heads, rows = op->batch.n_tokens;
    int vecs = (heads + 2 * op->shape.key_heads) * DELTA_SIZE / VEC8;
    delta_args args = {*op, g->prefill.delta_qkv, g->prefill.delta_rates};
    gpu_launch_kernel(g, KERNEL_delta_prepare,
                      (grid){.x = DIV_UP(vecs, THREADS), .y = DIV_UP(rows, PREPARED_TOKENS)},
                      THREADS, 0, &args);
    gpu_launch_kernel(g, KERNEL_delta_recur,
                      (grid){.x = heads * DELTA_SHARES, .y = op->batch.spans},
                      WIDE_THREADS / DELTA_SHARES, 0, &args);
    launch_vec8s(&g->base, KERNEL_delta_finish, rows, heads * DELTA_SIZE, &args);
}

void gpu_delta(device *d, const delta_op *op)
{
    gpu_device *g = (gpu_device *)d;
    if (op->batch.prefill) {
        delta_of_prompt(g, op);
        return;
    }
    g->scope_bytes = (size_t)(op->batch.spans * op->shape.value_heads) * 2 *
                     sizeof(float[DELTA_SIZE][DELTA_SIZE]);
    gpu_launch_kernel(g, KERNEL_delta, (grid){.x = op->shape.value_heads, .y = op->batch.spans},
                      WIDE_THREADS, 0, op);
}

void gpu_top_k(device *d, const top_k_op *op)
{
    gpu_device *g = (gpu_device *)d;
    top_k_args args = {*op, g->decode.peaks};
    grid slices = {.x = DIV_UP(op->vocabulary, SLICE * THREADS / LANE_GROUP), .y = op->n_tokens};
    gpu_launch_kernel(g, KERNEL_slice_peaks, slices, THREADS, 0, &args);
    gpu_launch_kernel(g, KERNEL_top_k, (grid){.x = op->n_tokens}, WIDE_THREADS, 0, &args);
}

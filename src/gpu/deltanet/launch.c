#include "gpu/deltanet/launch.h"

#include "gpu/deltanet/args.h"
#include "gpu/internal.h"

delta_scratch gpu_delta_scratch(const scratch_request *r, bump *c)
{
    const delta_shape *d = &r->shape->delta;
    size_t tokens = (size_t)r->size.tokens;
    delta_scratch s = {0};
    if (!r->prefill)
        return s;
    s.qkv = BUMP_NEW(c, float, (size_t)(2 * d->key_heads + d->value_heads) * DELTA_SIZE * tokens);
    s.rates = BUMP_NEW(c, float, (size_t)d->value_heads * 4 * tokens);
    return s;
}

static void delta_prefill(gpu_device *g, const delta_op *op)
{
    int heads = op->shape.value_heads, tokens = op->batch.n_tokens;
    int head_vecs = DELTA_SIZE / VEC8, qkv_vecs = (heads + 2 * op->shape.key_heads) * head_vecs;
    delta_args args = {.op = *op, .qkv = g->prefill.delta.qkv, .rates = g->prefill.delta.rates};
    gpu_launch_kernel(g, KERNEL_delta_prepare,
                      (grid){.x = DIV_UP(qkv_vecs, THREADS), .y = DIV_UP(tokens, PREPARED_TOKENS)},
                      THREADS, 0, &args);
    gpu_launch_kernel(g, KERNEL_delta_recur,
                      (grid){.x = heads * DELTA_SHARES, .y = op->batch.spans},
                      WIDE_THREADS / DELTA_SHARES, 0, &args);
    gpu_launch_kernel(g, KERNEL_delta_finish,
                      (grid){.x = DIV_UP(tokens * heads * head_vecs, THREADS)}, THREADS, 0, &args);
}

static void delta_decode(gpu_device *g, const delta_op *op)
{
    g->scope_bytes = (size_t)(op->batch.spans * op->shape.value_heads) * 2 *
                     sizeof(float[DELTA_SIZE][DELTA_SIZE]);
    gpu_launch_kernel(g, KERNEL_delta, (grid){.x = op->shape.value_heads, .y = op->batch.spans},
                      WIDE_THREADS, 0, op);
}

void gpu_delta(device *d, const delta_op *op)
{
    (op->batch.prefill ? delta_prefill : delta_decode)((gpu_device *)d, op);
}

/* rowwise.c - copies, norms, activations, and the steps of a hyper-connection read that is not
 * fused.
 *
 * Each reads and writes [row][width] once, so it is bound by VRAM in prefill, and by the latency
 * of a launch in decode. */
#include "gpu/lib/vec8.h"
#include "gpu/misc/args.h"

FN size_t vec8_index(void)
{
    return ((size_t)group_x() * (size_t)thread_count() + (size_t)thread_id()) * VEC8;
}

/* The grid is rows and runs of a row. A thread copies four floats. */
KERNEL(gather, gather_op, THREADS, 4)
{
    AWAIT_INPUTS();
    size_t row = (size_t)group_x(),
           source = (size_t)(a->index ? a->index[row] : group_x() / a->repeat);
    const float *from = a->from + source * a->width;
    float *to = a->to + row * a->to_step;
    int first = group_y() * thread_count() + thread_id();
    if (a->width % 4 == 0 && first < a->width / 4)
        ((float_quad *)to)[first] = ((const float_quad *)from)[first];
    for (int i = 4 * first; a->width % 4 && i < MIN(4 * first + 4, a->width); i++)
        to[i] = from[i];
}

/* A thread changes one entry of the table of experts' slots. */
KERNEL(scatter, scatter_op, THREADS, 4)
{
    AWAIT_INPUTS();
    int i = group_x() * thread_count() + thread_id();
    if (i < a->count)
        a->slots[a->changes[i].index] = a->changes[i].slot;
}

/* A work-group takes a row: once for its squares, and again to scale it. */
KERNEL(norm, norm_op, WIDE_THREADS, 2)
{
    SMEM(group_sum_memory, memory);
    size_t row = (size_t)group_x() * a->width;
    const float *weights = a->weights + group_x() % a->period * a->width;
    float x[VEC8], w[VEC8], sum = 0;
    AWAIT_INPUTS();
    for (int col = thread_id() * VEC8; col < a->width; col += thread_count() * VEC8) {
        vec8_load(x, a->x + row + col);
        sum = vec8_dot(x, x, sum);
    }
    float scale = inverse_rms(group_sum(sum, memory), a->width, a->eps);
    for (int vec = thread_id(); vec < whole_sub_groups(a->width / VEC8); vec += thread_count()) {
        int col = vec * VEC8;
        if (col < a->width) {
            vec8_load(x, a->x + row + col);
            vec8_load(w, weights + col);
        }
        UNROLL
        for (int i = 0; i < VEC8; i++)
            x[i] = col < a->width ? x[i] * scale * w[i] : 0;
        vec8_publish(a->out, row + col, x, col < a->width);
    }
}

/* A thread takes a vec8. */
KERNEL(activate, activate_op, THREADS, 4)
{
    size_t at = vec8_index();
    bool active = at < (size_t)a->rows * a->width;
    float v[VEC8] = {0}, up[VEC8];
    AWAIT_INPUTS();
    if (active)
        vec8_load(v, a->gate + at);
    if (active && a->up) {
        vec8_load(up, a->up + at);
        UNROLL
        for (int i = 0; i < VEC8; i++)
            v[i] = swiglu(v[i], up[i]);
    }
    vec8_publish(a->out, at, v, active);
}

/* A thread takes a vec8 of `low` [token][rank], and the first ones a gain each as well. */
KERNEL(hc_activate, hc_op, THREADS, 4)
{
    size_t at = vec8_index();
    bool active = at < (size_t)a->n_tokens * a->down.rows;
    float v[VEC8] = {0};
    AWAIT_INPUTS();
    if (active)
        vec8_load(v, a->low.x + at);
    UNROLL
    for (int i = 0; i < VEC8; i++)
        v[i] = silu(quick_divide(v[i], (float)a->n_hc));
    vec8_publish(a->low, at, v, active);
    if (at / VEC8 < (size_t)a->n_tokens * a->inject.rows)
        a->gain[at / VEC8] = 2 * sigmoid(a->gain[at / VEC8] / (float)a->n_hc);
}

/* gates and normed [token][stream][hidden] -> out [token][hidden]. A thread takes a vec8 of out. */
KERNEL(hc_blend, hc_op, THREADS, 4)
{
    size_t at = vec8_index(), token = at / (size_t)a->hidden;
    bool active = token < (size_t)a->n_tokens;
    float v[VEC8] = {0}, gates[VEC8], normed[VEC8];
    AWAIT_INPUTS();
    for (int c = 0; active && c < a->n_hc; c++) {
        size_t from = at + (token * (size_t)(a->n_hc - 1) + (size_t)c) * a->hidden;
        vec8_load(gates, a->gates + from);
        vec8_load(normed, a->normed + from);
        UNROLL
        for (int i = 0; i < VEC8; i++)
            v[i] = fmaf(sigmoid(gates[i]), normed[i], v[i]);
    }
    UNROLL
    for (int i = 0; i < VEC8; i++)
        v[i] = quick_divide(v[i], (float)a->n_hc);
    vec8_publish(a->out, at, v, active);
}

/* Reads a block once, to measure the rate of VRAM or of PCIe. */
KERNEL(read_all, read_args, THREADS, 4)
{
    enum { AT_ONCE = 4 };
    size_t step = (size_t)groups_x() * (size_t)thread_count();
    uint32_t mixed = 0;
    AWAIT_INPUTS();
    for (size_t i = vec8_index() / VEC8; i + (AT_ONCE - 1) * step < a->bytes / 16;
         i += AT_ONCE * step) {
        UNROLL
        for (int k = 0; k < AT_ONCE; k++) {
            word_quad q = ((const word_quad *)a->memory)[i + k * step];
            mixed += q.v[0] ^ q.v[1] ^ q.v[2] ^ q.v[3];
        }
    }
    if (mixed == 0x12345678)
        *a->sink = mixed;
}

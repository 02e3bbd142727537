/* rowwise.c - the vision tower's operations on single rows. A work-group takes a row, and a thread
 * every so many vec8s of it. All are bound by VRAM. */
#include "gpu/lib/vec8.h"

#define EACH_VEC8(col, width) \
    for (int col = thread_id() * VEC8; col < (width); col += thread_count() * VEC8)

KERNEL(unpack, unpack_op, THREADS, 4)
{
    size_t row = (size_t)group_x();
    uint8_t *to = (uint8_t *)a->to.data + row * a->to.row_bytes;
    AWAIT_INPUTS();
    EACH_VEC8(col, a->to.cols) {
        float v[VEC8] = {0};
        if (group_x() < a->from.rows && col < a->from.cols)
            vec8_of_weights(v, a->from.type, a->from.data + row * a->from.row_bytes, col);
        if (a->to.type == TYPE_F32)
            vec8_store((float *)to + col, v);
        else
            *(word_quad *)(to + 2 * col) = vec8_to_halves(v);
    }
}

/* The row is read three times: for its mean, for its variance, and to scale it. */
KERNEL(layer_norm, layer_norm_op, THREADS, 4)
{
    SMEM(group_sum_memory, memory);
    const float *row = a->x + (size_t)group_x() * a->step;
    float x[VEC8], weights[VEC8], bias[VEC8], sum = 0, squares = 0;
    AWAIT_INPUTS();
    EACH_VEC8(col, a->width) {
        vec8_load(x, row + col);
        UNROLL
        for (int i = 0; i < VEC8; i++)
            sum += x[i];
    }
    float mean = group_sum(sum, memory) / (float)a->width;
    EACH_VEC8(col, a->width) {
        vec8_load(x, row + col);
        UNROLL
        for (int i = 0; i < VEC8; i++)
            squares = fmaf(x[i] - mean, x[i] - mean, squares);
    }
    float scale = inverse_rms(group_sum(squares, memory), a->width, a->eps);
    EACH_VEC8(col, a->out_step) {
        int within = MIN(col, a->width - VEC8);
        vec8_load(x, row + within);
        vec8_load(weights, a->weights + within);
        vec8_load(bias, a->bias + within);
        UNROLL
        for (int i = 0; i < VEC8; i++)
            x[i] = col == within ? (x[i] - mean) * scale * weights[i] + bias[i] : 0;
        vec8_store(a->out + (size_t)group_x() * a->out_step + col, x);
    }
}

KERNEL(gelu_rows, gelu_op, THREADS, 4)
{
    float *row = a->x + (size_t)group_x() * a->width;
    AWAIT_INPUTS();
    EACH_VEC8(col, a->width) {
        float x[VEC8];
        vec8_load(x, row + col);
        UNROLL
        for (int i = 0; i < VEC8; i++)
            x[i] = a->exact ? gelu_exact(x[i]) : x[i] * sigmoid(gelu_gate(x[i]));
        vec8_store(row + col, x);
    }
}

/* op_math.h - small pieces of the operations that the CPU and the GPU kernels share. */
#pragma once
#include "device/kv_math.h"
#include "device/ops.h"

/* Outside an expert a GPU may use its own approximations, good to a few units in the last place. */
#ifndef quick_exp
#define quick_exp expf
#define quick_divide(a, b) ((a) / (b))
#define quick_rsqrt(x) (1 / sqrtf(x))
#endif

MATH_FN float sigmoid(float x)
{
    return quick_divide(1, 1 + quick_exp(-x));
}

MATH_FN float silu(float x)
{
    return x * sigmoid(x);
}

MATH_FN float softplus(float x)
{
    return x > 20 ? x : log1pf(expf(x));
}

/* The GELU that goes by tanh is x * sigmoid(gelu_gate(x)). */
MATH_FN float gelu_gate(float x)
{
    return 1.5957691216f * (x + 0.044715f * x * x * x);
}

MATH_FN float gelu_exact(float x)
{
    return 0.5f * x * (1 + erff(0.70710678119f * x));
}

MATH_FN float inverse_rms(float sum_of_squares, int count, float eps)
{
    return quick_rsqrt(quick_divide(sum_of_squares, (float)count) + eps);
}

/* The n-gram gate: a sigmoid of the signed root. */
MATH_FN float ngram_gate(float s)
{
    return sigmoid(s == 0 ? 0 : copysignf(sqrtf(fmaxf(fabsf(s), 1e-6f)), s));
}

/* An unsigned number that sorts as x does, with NaNs above all else. */
MATH_FN uint32_t order_of(float x)
{
    uint32_t bits = bits_of(x + 0.0f); /* -0 becomes +0 */
    return magnitude(x) > 0x7f800000 ? UINT32_MAX : bits >> 31 ? ~bits : bits | 0x80000000u;
}

MATH_FN float value_of_order(uint32_t order)
{
    return float_of(order >> 31 ? order & 0x7fffffff : ~order);
}

/* The same for an item of a list, where the lower index wins a tie. No two are equal or 0. */
MATH_FN uint64_t rank_key(float x, int index)
{
    return (uint64_t)order_of(x) << 32 | ~(uint32_t)index;
}

MATH_FN int rank_key_index(uint64_t key)
{
    return (int)~(uint32_t)key;
}

MATH_FN uint8_t *of_sequence(per_sequence all, int seq_id)
{
    return all.base + (size_t)seq_id * all.step;
}

MATH_FN void deliver(const destination *out, int row, int width, int d, float y)
{
    if (!out->n_hc)
        out->to[(size_t)row * (size_t)width + (size_t)d] = out->scale * y;
    for (int c = 0; c < out->n_hc; c++) {
        int stream = row * out->n_hc + c;
        float gain = out->gain ? out->gain[stream] * out->scale : out->scale;
        out->to[(size_t)stream * (size_t)width + (size_t)d] += gain * y;
    }
}

/* Row `row`'s value `back` positions ago: from the batch, from the ring, or 0 before the start.
 * Both hold rows of `width`, and point at the wanted column. */
MATH_FN float look_back(const float *rows, const float *ring, int ring_size, int width, int row,
                        token_place place, int back)
{
    if (back <= place.before)
        return rows[(size_t)(row - back) * (size_t)width];
    return back > place.position ? 0 : ring[(place.position - back) % ring_size * width];
}

/* Where channel c of value head h's q, k and v lies in a row of the projection. */
MATH_FN int delta_channel(delta_shape shape, int h, int c)
{
    int part = c / DELTA_SIZE, head = part < 2 ? h % shape.key_heads : h;
    return (part * shape.key_heads + head) * DELTA_SIZE + c % DELTA_SIZE;
}

/* Value i of a head after the rotary turn; `turn` is cosines, then sines. */
MATH_FN float turned(const float *head, int i, const attention_shape *shape, const float *turn)
{
    int half = shape->rope_span / 2;
    if (i >= shape->rope_span)
        return head[i];
    bool second = shape->rope_paired ? i % 2 : i >= half;
    int j = shape->rope_paired ? i / 2 : i - second * half, apart = shape->rope_paired ? 1 : half;
    return head[i] * turn[j] + (second ? head[i - apart] : -head[i + apart]) * turn[half + j];
}

/* The same in the vision tower, where the whole head turns. */
MATH_FN float patch_turned(const patch_attend_op *op, int patch, const float *head, int i)
{
    int half = op->shape.head_size / 2, j = i < half ? i : i - half;
    const float *turn = op->turns + (size_t)patch * (size_t)op->shape.head_size;
    return head[i] * turn[j] + (i < half ? -head[half + j] : head[j]) * turn[half + j];
}

/* How many complete blocks a query at `position` chooses from; 0 if it sees everything. */
MATH_FN int blocks_on_offer(const attention_shape *shape, int position)
{
    int blocks = shape->index_heads ? (position + 1) / shape->index_block : 0;
    return blocks > shape->index_budget ? blocks : 0;
}

/* A query sees its chosen blocks, in ascending order, and then the tail after the last complete
 * block. These give the count of those positions, and the i-th. */
MATH_FN int positions_seen(const attention_shape *shape, int position)
{
    int offered = blocks_on_offer(shape, position);
    return position + 1 - (offered ? (offered - shape->index_budget) * shape->index_block : 0);
}

MATH_FN int position_seen(const attention_shape *shape, int offered, const int32_t *chosen, int i)
{
    int size = shape->index_block;
    if (!offered)
        return i;
    if (i < shape->index_budget * size)
        return chosen[i / size] * size + i % size;
    return i + (offered - shape->index_budget) * size;
}

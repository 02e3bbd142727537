/* kv.h - strips of a KV cell (device/kv_math.h), and what the forms of attention share. */
#pragma once
#include "gpu/kernels/strips.h"

FN word_quad strip_to_halves(const float v[STRIP])
{
    word_quad halves;
    UNROLL
    for (int i = 0; i < 4; i++)
        halves.v[i] = float_to_half(v[2 * i]) | (uint32_t)float_to_half(v[2 * i + 1]) << 16;
    return halves;
}

/* The rotation of kv_math.h, kept only if `wanted`. Eight neighbouring threads hold a KV_GROUP. */
FN void kv_rotate(float v[STRIP], bool wanted)
{
    float x[STRIP];
    UNROLL
    for (int i = 0; i < STRIP; i++)
        x[i] = v[i];
    UNROLL
    for (int step = 0; step < 3; step++) {
        UNROLL
        for (int i = 0; i < STRIP; i++) {
            if (i >> step & 1)
                continue;
            float low = x[i], high = x[i | 1 << step];
            x[i] = low + high;
            x[i | 1 << step] = low - high;
        }
    }
    UNROLL
    for (int i = 0; i < STRIP; i++) {
        UNROLL
        for (int step = 0; step < 3; step++)
            x[i] = shuffle_xor(x[i], 1 << step) + (thread_id() >> step & 1 ? -x[i] : x[i]);
        v[i] = wanted ? x[i] * ROTATION_SCALE : v[i];
    }
}

/* Calls `function` with the type as a constant, so that each type gets code of its own. */
#define WITH_KV_TYPE(type, function, ...)               \
    ((type) == KV_FP16 ? function(KV_FP16, __VA_ARGS__) \
                       : WITH_QUANTISED_KV_TYPE(type, function, __VA_ARGS__))
#define WITH_QUANTISED_KV_TYPE(type, function, ...)       \
    ((type) == KV_INT8   ? function(KV_INT8, __VA_ARGS__) \
     : (type) == KV_K8V4 ? function(KV_K8V4, __VA_ARGS__) \
                         : function(KV_Q4_0, __VA_ARGS__))

FN const uint8_t *cell_to_read(const attend_args *a, int slot, int position)
{
    return a->staged ? a->staged + (size_t)position * a->op.kv.near.item_bytes
                     : kv_cell(&a->op.kv, slot, position);
}

/* `head` counts through all rows. */
FN void load_gate(float gate[STRIP], const attend_op *op, size_t head, int col)
{
    const attention_shape *s = &op->shape;
    strip_load(gate, op->q + ((head << s->gated) + s->gated) * s->head_size + col);
    UNROLL
    for (int i = 0; i < STRIP; i++)
        gate[i] = s->gated ? sigmoid(gate[i]) : 1;
}

/* From a strip of weighted values to the output. A whole sub-group must call it. */
FN void publish_head(const attend_op *op, size_t head, int col, float v[STRIP], float sum,
                     const float gate[STRIP], bool active)
{
    if (kv_is_rotated(op->kv.type, KV_VALUES))
        kv_rotate(v, true);
    UNROLL
    for (int i = 0; i < STRIP; i++)
        v[i] = quick_divide(v[i], sum) * gate[i];
    strip_publish(op->out, head * op->shape.head_size + col, v, active);
}

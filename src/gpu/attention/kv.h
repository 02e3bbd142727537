/* kv.h - vec8s of a KV cell (device/kv_math.h), and what the forms of attention share. */
#pragma once
#include "gpu/attention/args.h"
#include "gpu/lib/vec8.h"

/* The rotation of kv_math.h, kept only if `wanted`. Eight neighbouring threads hold a KV_GROUP. */
FN void kv_rotate(float v[VEC8], bool wanted)
{
    float x[VEC8];
    UNROLL
    for (int i = 0; i < VEC8; i++)
        x[i] = v[i];
    UNROLL
    for (int step = 0; step < 3; step++) {
        UNROLL
        for (int i = 0; i < VEC8; i++) {
            if (i >> step & 1)
                continue;
            float low = x[i], high = x[i | 1 << step];
            x[i] = low + high;
            x[i | 1 << step] = low - high;
        }
    }
    UNROLL
    for (int i = 0; i < VEC8; i++) {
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

FN const uint8_t *cell_to_read(const attend_args *a, int seq_id, int position)
{
    return a->kv_copy ? a->kv_copy + (size_t)position * a->op.kv.vram.item_bytes
                      : kv_cell(&a->op.kv, seq_id, position);
}

/* `head` counts through all tokens. */
FN void load_gate(float gate[VEC8], const attend_op *op, size_t head, int col)
{
    const attention_shape *s = &op->shape;
    vec8_load(gate, op->q + ((head << s->gated) + s->gated) * s->head_size + col);
    UNROLL
    for (int i = 0; i < VEC8; i++)
        gate[i] = s->gated ? sigmoid(gate[i]) : 1;
}

/* From a vec8 of weighted values to the output. A whole sub-group must call it. */
FN void publish_head(const attend_op *op, size_t head, int col, float v[VEC8], float sum,
                     const float gate[VEC8], bool active)
{
    if (kv_is_rotated(op->kv.type, KV_VALUES))
        kv_rotate(v, true);
    UNROLL
    for (int i = 0; i < VEC8; i++)
        v[i] = quick_divide(v[i], sum) * gate[i];
    vec8_publish(op->out, head * op->shape.head_size + col, v, active);
}

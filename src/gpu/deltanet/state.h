/* state.h - a delta net's S in registers: a lane group has four columns, and each of its threads
 * eight keys of them. In memory, quad i of thread t of WIDE_THREADS is at i * WIDE_THREADS + t. */
#pragma once
#include "gpu/deltanet/args.h"
#include "gpu/lib/vec8.h"

enum { D = DELTA_SIZE };
enum { QUADS = 8 }; /* a quad is one key's values in the lane group's four columns */

FN void my_keys(float out[QUADS], const float *vector)
{
    UNROLL
    for (int half = 0; half < 2; half++) {
        float_quad quad =
            ((const float_quad *)vector)[half * LANE_GROUP + thread_id() % LANE_GROUP];
        UNROLL
        for (int i = 0; i < 4; i++)
            out[4 * half + i] = quad.v[i];
    }
}

FN void update(float_quad s[QUADS], float decay, const float k[QUADS], float_quad change)
{
    UNROLL
    for (int i = 0; i < QUADS; i++) {
        UNROLL
        for (int j = 0; j < 4; j++)
            s[i].v[j] = fmaf(k[i], change.v[j], decay * s[i].v[j]);
    }
}

FN void load_state(float_quad s[QUADS], const delta_head *head, token_place start, int thread)
{
    UNROLL
    for (int i = 0; i < QUADS; i++)
        s[i] = start.committed ? ((const float_quad *)head->s)[i * WIDE_THREADS + thread]
                               : (float_quad){{0, 0, 0, 0}};
}

FN void store_state(delta_head *head, const float_quad s[QUADS], int thread)
{
    UNROLL
    for (int i = 0; i < QUADS; i++)
        ((float_quad *)head->s)[i * WIDE_THREADS + thread] = s[i];
}

/* The values that a lane group's lanes 0, `apart`... hold. */
FN float_quad lanes_quad(float value, int apart)
{
    float_quad all;
    UNROLL
    for (int j = 0; j < 4; j++)
        all.v[j] = float_of(shuffle_bits(
            bits_of(value), thread_id() % LANES / LANE_GROUP * LANE_GROUP + apart * j));
    return all;
}

FN float gate_of(const delta_op *a, float norm, float x)
{
    return norm * sigmoid(x) * (a->shape.silu_gate ? x : 1);
}

/* A lane group norms a head's output, and gates it. */
FN void publish_head(const delta_op *a, size_t head_index, float out[VEC8], const float gate[VEC8],
                     bool active)
{
    float scale = inverse_rms(lanes_sum(vec8_dot(out, out, 0), LANE_GROUP), D, a->eps);
    UNROLL
    for (int i = 0; i < VEC8; i++)
        out[i] *= scale * gate[i];
    vec8_publish(a->out, head_index * D + thread_id() % LANE_GROUP * VEC8, out, active);
}

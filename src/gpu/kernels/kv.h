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

/* A strip as it is stored. Fetching is apart from decoding, so that many can be under way. */
FN word_quad kv_fetch(const uint8_t *cell, kv_place place)
{
    if (place.bits == 16)
        return *(const word_quad *)(cell + place.at);
    word_pair bytes = {{0, 0}};
    if (place.bits == 8)
        bytes = *(const word_pair *)(cell + place.at);
    else
        bytes.v[0] = *(const uint32_t *)(cell + place.at);
    word_quad raw = {{bytes.v[0], bytes.v[1], *(const uint16_t *)(cell + place.scale_at), 0}};
    return raw;
}

/* The first or second four values of a fetched strip that has a scale, as int8. */
FN uint32_t kv_bytes(int bits, word_quad raw, int half)
{
    return bits == 8 ? raw.v[half] : nibbles_as_bytes(raw.v[0], half);
}

FN void kv_decode(float out[STRIP], int bits, word_quad raw)
{
    if (bits == 16) {
        strip_of_halves(out, &raw, false);
        return;
    }
    /* With its sign flipped, a byte is the low bits of the float 2^23 + 128 + q. */
    float scale = half_to_float((uint16_t)raw.v[2]), offset = -8388736.0f;
    UNROLL
    for (int i = 0; i < STRIP; i++)
        out[i] = scale * (float_of(pick_bytes(kv_bytes(bits, raw, i / 4) ^ 0x80808080, 0x4b000000,
                                              0x7440 + i % 4)) +
                          offset);
}

/* Calls `function` with the type as a constant, so that each type gets code of its own. */
#define WITH_KV_TYPE(type, function, ...)                 \
    ((type) == KV_FP16   ? function(KV_FP16, __VA_ARGS__) \
     : (type) == KV_INT8 ? function(KV_INT8, __VA_ARGS__) \
     : (type) == KV_K8V4 ? function(KV_K8V4, __VA_ARGS__) \
                         : function(KV_Q4_0, __VA_ARGS__))

enum { SHARERS = THREADS / ATTEND_TILE, PIECES = MAX_HEAD_SIZE / (SHARERS * STRIP) };

FN const uint8_t *cell_to_read(const attend_args *a, int slot, int position)
{
    return a->staged ? a->staged + (size_t)position * a->op.kv.near.item_bytes
                     : kv_cell(&a->op.kv, slot, position);
}

/* SHARERS threads fetch the K and V of the work-group's KV head. Pieces past its end repeat the
 * last. */
FN void kv_fetch_cell(const attend_op *op, kv_type type, const uint8_t *cell,
                      word_quad keys[PIECES], word_quad values[PIECES])
{
    int size = op->shape.head_size;
    UNROLL
    for (int p = 0; p < PIECES; p++) {
        int at =
            group_y() * size + MIN(p * KV_GROUP, size - KV_GROUP) + thread_id() % SHARERS * STRIP;
        keys[p] = kv_fetch(cell, kv_locate(type, &op->shape, KV_KEYS, at));
        values[p] = kv_fetch(cell, kv_locate(type, &op->shape, KV_VALUES, at));
    }
}

/* A team turns a tile of one head's scores into weights against the running top. Returns the factor
 * for what has been summed so far. */
FN float weigh_pair(float_pair *scores, float *top, float *sum)
{
    float new_top = fmaxf(*top, team_max(fmaxf(scores->v[0], scores->v[1]), TEAM));
    float rescale = quick_exp(*top - new_top);
    UNROLL
    for (int i = 0; i < 2; i++)
        scores->v[i] = quick_exp(scores->v[i] - new_top);
    *sum = fmaf(*sum, rescale, team_sum(scores->v[0] + scores->v[1], TEAM));
    *top = new_top;
    return rescale;
}

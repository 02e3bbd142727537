/* vec8.h - loading, rounding and storing values. A thread's usual share is a vec8: eight in a
 * row. */
#pragma once
#include "gpu/lib/reduce.h"

FN void vec8_load(float out[VEC8], const float *from)
{
    float_quad low = ((const float_quad *)from)[0], high = ((const float_quad *)from)[1];
    UNROLL
    for (int i = 0; i < 4; i++) {
        out[i] = low.v[i];
        out[4 + i] = high.v[i];
    }
}

FN void vec8_store(float *to, const float v[VEC8])
{
    float_quad low = {{v[0], v[1], v[2], v[3]}}, high = {{v[4], v[5], v[6], v[7]}};
    ((float_quad *)to)[0] = low;
    ((float_quad *)to)[1] = high;
}

FN float vec8_dot(const float a[VEC8], const float b[VEC8], float sum)
{
    UNROLL
    for (int i = 0; i < VEC8; i++)
        sum = fmaf(a[i], b[i], sum);
    return sum;
}

/* The i-th of a pair of f16 or BF16. */
FN float widen_half(uint32_t pair, int i, bool bfloat)
{
    return bfloat ? float_of(i ? pair & 0xffff0000 : pair << 16)
                  : half_to_float((uint16_t)(pair >> 16 * i));
}

FN void vec8_of_halves(float out[VEC8], const void *from, bool bfloat)
{
    word_quad words = *(const word_quad *)from;
    UNROLL
    for (int i = 0; i < VEC8; i++)
        out[i] = widen_half(words.v[i / 2], i % 2, bfloat);
}

FN word_quad vec8_to_halves(const float v[VEC8])
{
    word_quad halves;
    UNROLL
    for (int i = 0; i < 4; i++)
        halves.v[i] = pack_halves(v[2 * i], v[2 * i + 1], false);
    return halves;
}

/* What rounding two values to this pair of f16 or BF16 has lost, as another. */
FN uint32_t pack_rests(float low, float high, uint32_t pair, bool bfloat)
{
    return pack_halves(low - widen_half(pair, 0, bfloat), high - widen_half(pair, 1, bfloat),
                       bfloat);
}

/* The vec8 at column `col` of a row of a float type or Q8_0. */
FN void vec8_of_weights(float out[VEC8], weight_type type, const uint8_t *row, int col)
{
    if (type == TYPE_BF16) {
        vec8_of_halves(out, row + 2 * col, true);
    } else if (type == TYPE_F16) {
        vec8_of_halves(out, row + 2 * col, false);
    } else if (type == TYPE_F32) {
        vec8_load(out, (const float *)row + col);
    } else {
        const uint16_t *block = (const uint16_t *)row + col / QUANT_GROUP * 17;
        float scale = half_to_float(block[0]);
        UNROLL
        for (int i = 0; i < VEC8; i++)
            out[i] = scale * (float)(int8_t)(block[1 + col % QUANT_GROUP / 2 + i / 2] >> i % 2 * 8);
    }
}

FN uint32_t vec8_peak(const float v[VEC8])
{
    uint32_t peak = 0;
    UNROLL
    for (int i = 0; i < VEC8; i++)
        peak = MAX(peak, magnitude(v[i]));
    return peak;
}

FN word_pair vec8_to_int8(const float v[VEC8], uint32_t peak)
{
    word_pair q = {{0, 0}};
    float factor = int8_factor(peak);
    UNROLL
    for (int i = 0; i < VEC8; i++)
        q.v[i / 4] |= (uint32_t)(scaled_to_int8(v[i], factor) & 255) << i % 4 * 8;
    return q;
}

/* Writes each form that `out` has, if `active`. Four neighbouring threads must hold one group. */
FN void vec8_publish(activation out, size_t at, const float v[VEC8], bool active)
{
    uint32_t peak = lanes_max_bits(vec8_peak(v), QUANT_GROUP / VEC8);
    if (active && out.x)
        vec8_store(out.x + at, v);
    if (active && out.q) {
        *(word_pair *)(out.q + at) = vec8_to_int8(v, peak);
        if (at % QUANT_GROUP == 0)
            out.scale[at / QUANT_GROUP] = group_scale(peak);
    }
}

/* As `deliver`, in two steps, so that the gains can be on their way while y is computed. */
typedef struct {
    float gains[MAX_HC];
    float *to;
} address;

FN address address_of(const destination *out, int token, int step, int d)
{
    address at = {{1, 1, 1, 1}, NULL};
    if (out->n_hc && out->gain) {
        UNROLL
        for (int c = 0; c < MAX_HC; c++)
            at.gains[c] = out->gain[token * out->n_hc + MIN(c, out->n_hc - 1)];
    }
    at.to = out->to + (size_t)(token * MAX(out->n_hc, 1)) * step + d;
    return at;
}

FN void put_result(const destination *out, address at, int step, float y)
{
    if (!out->n_hc)
        *at.to = out->scale * y;
    UNROLL
    for (int c = 0; c < MAX_HC; c++)
        if (c < out->n_hc)
            add_once(at.to + c * step, at.gains[c] * out->scale * y);
}

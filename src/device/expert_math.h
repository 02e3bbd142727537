/* expert_math.h - the one definition of an expert, for the CPU and every GPU.
 *
 * An expert gives the same bits wherever it runs. So all of it is stated here, in float32 with
 * round-to-nearest-even, subnormals kept and no contraction. All NaNs count as equal.
 *
 *   h = swiglu(gate x, up x)      y = down h      sum += to_fixed(route * y)
 *
 * A row of a block type meets int8 activations:
 *   1. Each group of 32 activations has a peak, the largest magnitude(); it becomes 32 values
 *      q = to_int8(x, peak) and a scale a = group_scale(peak).
 *   2. Each group of weights (weight_group in format/quant.h) gives a term
 *      t = scale * float(sum k*q), and with a min, t = fma(min_scale, float(sum min*q), t).
 *      The sums are exact integers.
 *   3. From y = +0, groups ascending: y = fma(t, a, y). There is one chain, so no lane count
 *      enters and a tensor-core product needs one accumulator.
 *
 * A row of a float type meets float activations: from +0 and with i ascending,
 * p[i % 16] = fma(w[i], x[i], p[i % 16]); then p[j] += p[j + s] for s = 8, 4, 2, 1 and j < s.
 *
 * A token's experts add up as 64-bit integers, so their order does not matter. */
#pragma once
#include <math.h>
#include <stdint.h>

#ifndef MATH_FN /* a GPU defines it, with bits_of and float_of */
#include "format/half.h"
#define MATH_FN static inline
#endif

enum { FLOAT_LANES = 16 };

/* Magnitudes compare as integers, so that a NaN wins on every machine. */
MATH_FN uint32_t magnitude(float x)
{
    return bits_of(x) & 0x7fffffff;
}

MATH_FN float group_scale(uint32_t peak)
{
    return float_of(peak) / 127;
}

/* 0 unless 2^-64 <= peak < infinity; then every q of the group is 0. */
MATH_FN float int8_factor(uint32_t peak)
{
    return peak >= 0x1f800000 && peak < 0x7f800000 ? 127 / float_of(peak) : 0;
}

MATH_FN int scaled_to_int8(float x, float factor)
{
    return factor > 0 ? (int)rintf(x * factor) : 0;
}

MATH_FN int to_int8(float x, uint32_t peak)
{
    return scaled_to_int8(x, int8_factor(peak));
}

/* silu(g) * u, with exp(-g) = 2^n exp(r) and a Taylor polynomial for |r| <= ln(2) / 2. */
MATH_FN float swiglu(float g, float u)
{
    float z = g > -87 ? (g < 87 ? -g : -87) : 87;
    float n = rintf(z * 0x1.715476p0f);
    float r = fmaf(n, -0x1.7f7d1cp-20f, fmaf(n, -0x1.62e4p-1f, z));
    float p = fmaf(fmaf(fmaf(1.f / 720, r, 1.f / 120), r, 1.f / 24), r, 1.f / 6);
    p = fmaf(fmaf(fmaf(p, r, 0.5f), r, 1), r, 1);
    return g / fmaf(p, float_of((uint32_t)((int)n + 127) << 23), 1) * u;
}

/* Fixed point has 30 bits after the point. A part that is NaN or not below 2^20 in size becomes
 * 2^57 instead. Up to 33 parts then add up without overflow, and a sum that holds such a part
 * stays above 2^56, where from_fixed makes it a NaN again. */
MATH_FN int64_t to_fixed(float part)
{
    return fabsf(part) < 0x1p20f ? (int64_t)llrintf(part * 0x1p30f) : (int64_t)1 << 57;
}

MATH_FN float from_fixed(int64_t sum)
{
    return sum < (int64_t)1 << 56 ? (float)sum * 0x1p-30f : float_of(0x7fc00000);
}

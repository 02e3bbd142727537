/* kernels.h - the entries of a variant's table, over the operations that its file has defined. */
#pragma once
#include "cpu/x86/look_up.h"
#include "cpu/x86/prefetch.h"
#include "cpu/x86/unpack.h"
#include "cpu/x86/unpack_codebooks.h"

#include "cpu/x86/lanewise.h"
#include "cpu/x86/matmul_float.h"
#include "cpu/x86/matmul_q.h"

static void matmul_part(weight_type type, const uint8_t *weights, int rows, int cols,
                        const void *const *inputs, int n, float *y, size_t y_stride,
                        const uint8_t *then)
{
    if (TYPE_IS_FLOAT(type))
        matmul_float(type, weights, rows, cols, inputs, n, y, y_stride);
    else
        matmul_q(type, weights, rows, cols, inputs, n, y, y_stride, then);
}

INLINE uint32_t group_peak(const float *x)
{
    __m256i peaks = _mm256_setzero_si256();
    EACH(i, 4)
        peaks = _mm256_max_epi32(peaks, _mm256_loadu_si256((const __m256i *)x + i) &
                                            _mm256_set1_epi32(INT32_MAX));
    __m128i peak = _mm_max_epi32(_mm256_castsi256_si128(peaks), _mm256_extracti128_si256(peaks, 1));
    peak = _mm_max_epi32(peak, _mm_shuffle_epi32(peak, 0x4e));
    return (uint32_t)_mm_cvtsi128_si32(_mm_max_epi32(peak, _mm_shuffle_epi32(peak, 0xb1)));
}

/* to_int8 of a group, in order. */
INLINE __m256i group_to_int8(const float *x, uint32_t peak)
{
    if (peak < bits_of(0x1p-64f) || peak >= bits_of(INFINITY))
        return _mm256_setzero_si256();
    __m256i q[4];
    EACH(i, 4)
        q[i] = _mm256_cvtps_epi32(_mm256_loadu_ps(x + 8 * (size_t)i) * (127 / float_of(peak)));
    __m256i bytes =
        _mm256_packs_epi16(_mm256_packs_epi32(q[0], q[1]), _mm256_packs_epi32(q[2], q[3]));
    return _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

static void prepare(weight_type type, void *input, const float *x, int cols)
{
    if (TYPE_IS_FLOAT(type)) {
        memcpy(input, x, (size_t)cols * sizeof *x);
        return;
    }
    const layout form = block_kernels[type].layout;
    const __m128i strided = _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    for (input_group *group = input; cols > 0; cols -= QUANT_GROUP, x += QUANT_GROUP, group++) {
        uint32_t peak = group_peak(x);
        __m256i q = group_to_int8(x, peak);
        if (form.strided)
            q = _mm256_shuffle_epi8(q, _mm256_broadcastsi128_si256(strided));
        _mm256_storeu_si256((__m256i *)group->quads, q);

        __m256i sums = _mm256_sad_epu8(q ^ _mm256_set1_epi8(-128), _mm256_setzero_si256());
        sums += _mm256_srli_si256(sums, 8);
        int low = (int)sums[0] - 16 * 128, high = (int)sums[2] - 16 * 128;
        group->start[0] = -form.bias * (form.halves ? low : low + high);
        group->start[1] = -form.bias * high;
        group->scale = group_scale(peak);
        if (form.two_mins)
            group->half_sums = (uint32_t)(low & 0xffff) | (uint32_t)high << 16;
        else
            group->sum = (float)(low + high);
    }
}

#define X86_KERNELS                                                                               \
    .prepare = prepare, .matmul_part = matmul_part, .swiglu = swiglu_all,                         \
    .accumulate = accumulate, .gate = gate_all, .exponentiate = exponentiate, .load_kv = load_kv, \
    .add_weighted = add_weighted, .sweep = sweep

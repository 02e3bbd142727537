/* split_mma.h - BF16 or Q8_0 weights times a few tokens of floats, on tensor cores.
 *
 * A token has two columns: its values as BF16, and what that rounds off. One step takes 32 values
 * of 16 rows and 8 columns. Lane l gives vec8 l % 4 of rows l / 4 and l / 4 + 8, and of column
 * l / 4. */
#pragma once
#include "gpu/matmul/gemv_mma.h"

#if COMPILES(FEATURE_MMA_BF16 | FEATURE_ASYNC_COPY)
FN void mma_quads(float sums[2][4], word_quad upper, word_quad lower, word_quad column)
{
    UNROLL
    for (int i = 0; i < 4; i += 2) {
        const uint32_t tile[4] = {upper.v[i], lower.v[i], upper.v[i + 1], lower.v[i + 1]};
        mma_float(TYPE_BF16, sums[i / 2], tile, column.v[i], column.v[i + 1]);
    }
}

/* `col` is that of the lane's vec8. */
FN void mma_step(weight_type type, float sums[2][4], const uint8_t *upper, const uint8_t *lower,
                 int col, word_quad column)
{
    if (type == TYPE_BF16) {
        mma_quads(sums, *(const word_quad *)(upper + 2 * col),
                  *(const word_quad *)(lower + 2 * col), column);
        return;
    }
    float scales[2] = {q8_scale(upper, col), q8_scale(lower, col)}, group[2][4] = {{0}};
    mma_quads(group, q8_as_bf16(upper, col), q8_as_bf16(lower, col), column);
    UNROLL
    for (int i = 0; i < 4; i++)
        sums[0][i] = fmaf(scales[i / 2], group[0][i] + group[1][i], sums[0][i]);
}

/* For lane l, row l / 4 + 8 half times token l % 4. */
FN float split_sum(float sums[2][4], int half)
{
    return sums[0][2 * half] + sums[1][2 * half] + (sums[0][2 * half + 1] + sums[1][2 * half + 1]);
}
#endif

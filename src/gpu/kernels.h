/* kernels.h - every kernel, and the features that it needs. A module has those whose needs it
 * meets. Their arguments are in each folder's args.h, and variants.c chooses among them. */
#pragma once
#include "gpu/features.h"

/* X(name, needs). A number at the end of a name is the tokens that it holds in registers. */
/* clang-format off */
#define KERNELS(X)                                                            \
    /* matmul */                                                              \
    X(gemv1, 0) X(gemv4, 0) X(gemv_bf16, 0)                                   \
    X(gemv_bf16_mma, FEATURE_MMA_BF16 | FEATURE_ASYNC_COPY)                   \
    X(gemm_q_mma, FEATURE_MMA_INT8 | FEATURE_ASYNC_COPY)                      \
    X(gemm_q_squares, FEATURE_SQUARES) X(gemm_f16_squares, FEATURE_SQUARES)   \
    X(gemm_float, 0)                                                          \
    X(gemm_float_mma, FEATURE_MMA_F16 | FEATURE_MMA_BF16 | FEATURE_ASYNC_COPY) \
    /* moe */                                                                 \
    X(pick, 0) X(plan, 0) X(join, 0) X(post, 0) X(collect, 0) X(stage, 0)     \
    X(fetch_misses, 0) X(gate_up1, 0) X(gate_up2, 0) X(gate_up4, 0)           \
    X(down1, 0) X(down2, 0) X(down4, 0) X(down_short, FEATURE_ASYNC_COPY)     \
    /* attention */                                                           \
    X(kv_append, 0) X(fetch_kv, 0) X(kv_copy_in, 0)                           \
    X(score, 0) X(choose, 0) X(attend, 0) X(combine, 0)                       \
    X(score_mma, FEATURE_MMA_F16)                                             \
    X(attend_mma, FEATURE_MMA_F16 | FEATURE_ASYNC_COPY)                       \
    X(attend_mma_f16, FEATURE_MMA_F16 | FEATURE_ASYNC_COPY)                   \
    /* deltanet */                                                            \
    X(delta, 0) X(delta_prepare, 0) X(delta_recur, 0) X(delta_finish, 0)      \
    /* hyper */                                                               \
    X(hc_down, 0) X(hc_up1, 0) X(hc_up4, 0) X(hc_activate, 0) X(hc_blend, 0)  \
    X(hc_down_mma, FEATURE_MMA_BF16 | FEATURE_ASYNC_COPY)                     \
    X(hc_up_mma, FEATURE_MMA_BF16 | FEATURE_ASYNC_COPY)                       \
    X(hc_norm, 0) X(hc_down_finish, 0)                                        \
    X(hc_down_gemm, FEATURE_MMA_F16 | FEATURE_ASYNC_COPY)                     \
    X(hc_up_gemm, FEATURE_MMA_F16 | FEATURE_ASYNC_COPY)                       \
    X(hc_down_squares, FEATURE_SQUARES) X(hc_up_squares, FEATURE_SQUARES)     \
    /* vision */                                                              \
    X(unpack, 0) X(layer_norm, 0) X(gelu_rows, 0)                             \
    X(patch_pack, 0) X(patch_attend, 0)                                       \
    /* misc */                                                                \
    X(gather, 0) X(scatter, 0) X(norm, 0) X(activate, 0) X(read_all, 0)       \
    X(ngram_gate, 0) X(ngram_convolve, 0) X(remember, 0)                      \
    X(slice_peaks, 0) X(top_k, 0)
/* clang-format on */

#define KERNEL_ENUMERATOR(name, needs) KERNEL_##name,
typedef enum { KERNELS(KERNEL_ENUMERATOR) KERNEL_COUNT } kernel_id;

static inline unsigned kernel_needs(kernel_id kernel)
{
#define KERNEL_NEEDS(name, needs) needs,
    static const unsigned all[] = {KERNELS(KERNEL_NEEDS)};
    return all[kernel];
}

static inline const char *kernel_name(kernel_id kernel)
{
#define KERNEL_NAME(name, needs) #name,
    static const char *const all[] = {KERNELS(KERNEL_NAME)};
    return all[kernel];
}

/* features.h - the instructions that only some cards have, and which back end offers which.
 *
 * A feature stands for primitives of lib/portable.h. These are macros, so that #if can test them.
 */
#pragma once

#define FEATURE_MMA_INT8 1   /* the tile loads, mma_int8 and mma_int8_half */
#define FEATURE_MMA_F16 2    /* the tile loads, and mma_float in F16 */
#define FEATURE_MMA_BF16 4   /* mma_float in BF16 and TF32 */
#define FEATURE_ASYNC_COPY 8 /* copy_start16 and copy_start4 return before the bytes arrive */
#define FEATURE_WMMA_INT8 16 /* wmma_int8, as an instruction or by dot4 */

#define COVERS(features, needs) (((features) & (needs)) == (needs))

#define AMPERE_FEATURES (FEATURE_MMA_INT8 | FEATURE_MMA_F16 | FEATURE_MMA_BF16 | FEATURE_ASYNC_COPY)

/* `generation` is as __CUDA_ARCH__ gives it, or 0 for the portable forms. */
#define CUDA_FEATURES(generation) ((generation) >= 800 ? AMPERE_FEATURES : FEATURE_WMMA_INT8)
#define HIP_FEATURES FEATURE_WMMA_INT8
#define SYCL_FEATURES 0 /* a tile's 64 results would fill a thread's registers */

/* The mma primitives are defined by what each of 32 lanes holds. */
#define EMU_FEATURES(lanes) \
    (FEATURE_WMMA_INT8 | FEATURE_ASYNC_COPY | ((lanes) == 32 ? AMPERE_FEATURES : 0))

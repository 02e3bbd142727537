/* features.h - the instructions that only some cards have, and which back end offers which.
 *
 * A feature stands for primitives of lib/portable.h. These are macros, so that #if can test them. A
 * runtime must report FEATURE_ASYNC_COPY just if its kernels have it, since the GEMVs' grids follow
 * that.
 */
#pragma once

#define FEATURE_MMA_INT8 1   /* the tile loads, mma_int8 and mma_int8_half */
#define FEATURE_MMA_F16 2    /* the tile loads, and mma_float in F16 */
#define FEATURE_MMA_BF16 4   /* mma_float in BF16 and TF32 */
#define FEATURE_ASYNC_COPY 8 /* copy_start16 and copy_start4 return before the bytes arrive */
#define FEATURE_SQUARES 16   /* the GEMMs over lib/square.h, which a card with better ones omits */

#define COVERS(features, needs) (((features) & (needs)) == (needs))

#define AMPERE_FEATURES (FEATURE_MMA_INT8 | FEATURE_MMA_F16 | FEATURE_MMA_BF16 | FEATURE_ASYNC_COPY)

#define TURING_FEATURES (FEATURE_MMA_INT8 | FEATURE_MMA_F16 | FEATURE_SQUARES)

/* `generation` is as __CUDA_ARCH__ gives it, or 0 for the portable forms. */
#define CUDA_FEATURES(generation)            \
    ((generation) >= 800   ? AMPERE_FEATURES \
     : (generation) >= 750 ? TURING_FEATURES \
                           : FEATURE_SQUARES)
#ifndef HIP_FEATURES /* unless a test gives that runtime other kernels */
#define HIP_FEATURES FEATURE_SQUARES
#endif
#define SYCL_FEATURES FEATURE_SQUARES

/* The mma primitives are defined by what each of 32 lanes holds. */
#define EMU_FEATURES(lanes) (FEATURE_SQUARES | ((lanes) == 32 ? AMPERE_FEATURES : 0))

/* The values of a back end's SQUARE_FORM. */
#define SQUARE_PLAIN 0 /* dot4, and dot2_f16 if there is one */
#define SQUARE_MMA 1   /* the primitives of FEATURE_MMA_INT8 and FEATURE_MMA_F16 */
#define SQUARE_RDNA3 2 /* wmma_int8 and wmma_f16 */
#define SQUARE_RDNA4 3

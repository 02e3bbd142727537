/* launch.h - dense matmuls, and the cutting into work-groups that experts share with them. */
#pragma once
#include "gpu/internal.h"
#include "gpu/matmul/args.h"

void gpu_matmul(device *d, const matmul_op *op);

gemm_matrix gpu_gemm_matrix(const gpu_device *g, matrix w);

/* The shared memory that a GEMM takes beyond its variant's: the codebook and the raw weights. */
int gpu_gemm_raw_bytes(const gemm_matrix *m);

/* For the kernels of gemv_mma.h and gemv_vec8.h. The rows of a work-group are so many that each
 * processor gets one, if that can be; no result depends on them. */
bool gpu_slices_cover(int cols);
int gpu_slice_threads(const gpu_device *g, const gpu_variant *v, int cols);
int gpu_slice_rows(const gpu_device *g, int all_rows);

/* launch.h - how a matmul is cut into work-groups, for dense matrices and experts alike. */
#pragma once
#include "gpu/internal.h"

/* A launch of a matmul with few rows of activations: see matmul/gemv_q.h. */
typedef struct {
    int tokens, matrices, threads;
    int smem_bytes; /* it grows with each gpu_lay_out_rows */
} smem_layout;

smem_layout gpu_smem_layout(const gpu_device *g, int cols, int matrices, int tokens);
void gpu_lay_out_rows(const gpu_device *g, smem_layout *l, smem_matrix *out, const matrix *w,
                      int rows, int other_bytes);

gemm_matrix gpu_gemm_matrix(const gpu_device *g, matrix w);
int gpu_gemm_smem_bytes(const gpu_device *g, const gemm_matrix *m);
void gpu_launch_gemm(gpu_device *g, grid groups, int smem_bytes, const gemm_args *args);

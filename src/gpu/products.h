/* products.h - how a product is cut into work-groups, for dense matrices and experts alike. */
#pragma once
#include "gpu/internal.h"

/* A launch of a product with few rows of activations: see kernels/terms.h. */
typedef struct {
    int tokens, matrices, threads;
    int local_bytes; /* it grows with each gpu_stage_rows */
} staged_launch;

staged_launch gpu_staged_launch(const gpu_device *g, int cols, int matrices, int tokens);
void gpu_stage_rows(const gpu_device *g, staged_launch *l, staged_matrix *out, const matrix *w,
                    int rows, int other_bytes);

tiled_matrix gpu_tile(const gpu_device *g, matrix w);
int gpu_tiled_bytes(const gpu_device *g, const tiled_matrix *m);
void gpu_launch_tiles(gpu_device *g, grid groups, int local_bytes, const tiled_args *args);

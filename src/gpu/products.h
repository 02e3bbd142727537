/* products.h - how a product is cut into work-groups, for dense matrices and experts alike. */
#pragma once
#include "gpu/internal.h"

int gpu_threads_for(const gpu_device *g, int cols);
tiled_matrix gpu_tile(const gpu_device *g, matrix w, int rows, int threads);
int gpu_term_bytes(int tokens, int rows, int cols);
int gpu_most_rows(const gpu_device *g, const matrix *w, int count, int tokens, int other_bytes);
int gpu_tiled_bytes(const gpu_device *g, const tiled_matrix *m);
void gpu_launch_tiles(gpu_device *g, grid groups, int local_bytes, const tiled_args *args);

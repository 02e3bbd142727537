/* products.h - how a product is cut into work-groups, for dense matrices and experts alike. */
#pragma once
#include "gpu/internal.h"

/* A launch of a product with few rows of activations: see kernels/terms.h. Its work-groups all fit
 * on the card at once and have equal shares, so they begin once and end together. */
typedef struct {
    int tokens, matrices, threads, walkers, groups; /* so many walkers for each matrix */
    int budget, tile_bytes;
    int terms_at, term_bytes; /* these grow with each gpu_stream */
} stream_launch;

typedef enum { STREAM_DENSE, STREAM_GATE_UP, STREAM_DOWN } stream_kind;

/* What a work-group is likely to get: its rows, and whether never more, for one set of tokens. */
typedef struct {
    int rows;
    bool at_most;
} stream_share;

stream_launch gpu_stream_launch(const gpu_device *g, stream_kind kind, int cols, int tokens);
int gpu_stream_lanes(const stream_launch *l, int cols);
void gpu_stream(const gpu_device *g, stream_launch *l, streamed_matrix *out, const matrix *w,
                stream_share share);

tiled_matrix gpu_tile(const gpu_device *g, matrix w);
int gpu_tiled_bytes(const gpu_device *g, const tiled_matrix *m);
void gpu_launch_tiles(gpu_device *g, grid groups, int local_bytes, const tiled_args *args);

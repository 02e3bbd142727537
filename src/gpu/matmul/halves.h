/* halves.h - a work-group's share of a GEMM in F16: TILE_ROWS rows and TILE_TOKENS tokens, whose
 * float sums end in shared memory. */
#pragma once
#include "gpu/lib/vec8.h"
#include "gpu/matmul/args.h"

enum { LINES_EACH = TILE_ROWS * 8 / THREADS };

/* Eight threads share a line. Each has a piece of the rows line_of(0), line_of(1) and so on. */
typedef struct {
    const uint8_t *weights[LINES_EACH], *inputs[LINES_EACH];
    int bytes; /* of a row of weights */
} halves_source;

FN int line_of(int k)
{
    return thread_id() / 8 + k * (THREADS / 8);
}

FN const float *results_of(int token)
{
    return (const float *)smem() + token * RESULTS_PITCH;
}

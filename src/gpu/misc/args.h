/* args.h - what the host and the kernels of the small operations agree on. */
#pragma once
#include "gpu/lib/sizes.h"

typedef struct {
    batch batch;
    const float *values;
    per_sequence rings;
    int width, ring_size;
} remember_args;

enum { SLICE = 64 }; /* logits that share a peak */

typedef struct {
    top_k_op op;
    float *peaks; /* [token][slice] */
} top_k_args;

typedef struct {
    const uint8_t *memory;
    size_t bytes;
    uint32_t *sink;
} read_args;

/* launch.h - the launches of the gated delta net. */
#pragma once
#include "gpu/scratch.h"

/* Only prefill has any; delta_args has the shapes. */
typedef struct {
    float *qkv, *rates;
} delta_scratch;

delta_scratch gpu_delta_scratch(const scratch_request *r, bump *c);
void gpu_delta(device *d, const delta_op *op);

/* launch.h - the launches of a fused hyper-connection read. */
#pragma once
#include "gpu/scratch.h"

/* hc_args has the shapes. */
typedef struct {
    float *partial;
    uint16_t *normed, *low;
} hc_scratch;

hc_scratch gpu_hc_scratch(const scratch_request *r, bump *c);
bool gpu_hc_mix(device *d, const hc_op *op); /* false if the card has no kernels for these types */

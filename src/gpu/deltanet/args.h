/* args.h - what the host and the kernels of the delta net agree on. */
#pragma once
#include "gpu/lib/sizes.h"

enum { PREPARED_TOKENS = 8 }; /* for a work-group of delta_prepare */
enum { DELTA_SHARES = 4 };    /* work-groups of delta_recur for a head */

typedef struct {
    delta_op op;
    float *qkv;   /* as the op's, but convolved, and q and k scaled */
    float *rates; /* [token][value head][decay, beta, 0, 0] */
} delta_args;

/* parts.h - the dense matrices that share one launch, for the GEMV and the float GEMM. */
#pragma once
#include "gpu/lib/vec8.h"
#include "gpu/matmul/args.h"

/* The matrix whose rows this work-group takes. */
FN const dense_matmul *own_part(const gemv_args *a)
{
    int part = 0;
    UNROLL
    for (int i = 1; i < MAX_MATMULS; i++)
        part += i < a->count && group_x() >= a->parts[i].first_group;
    return &a->parts[part];
}

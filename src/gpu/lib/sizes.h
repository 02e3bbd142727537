/* sizes.h - the sizes that the host and the kernels of every operation agree on. */
#pragma once
#include "base/common.h"
#include "device/ops.h"

enum { THREADS = 256, WIDE_THREADS = 512 }; /* of a work-group */
enum { VEC8 = 8, LANE_GROUP = 16 };         /* see vec8.h and reduce.h */

/* A table in shared memory has LANE_GROUP sums, each with a part for each lane group. */
enum {
    MAX_LANE_GROUPS = WIDE_THREADS / LANE_GROUP,
    TABLE_FLOATS = LANE_GROUP * (MAX_LANE_GROUPS + 4)
};

/* Copies take whole lines, which cross PCIe best. The first line of shared memory counts them. */
enum { LINE = 128, SMEM_START = LINE };

/* Shared memory for a copy of `bytes` that may start anywhere, and be read a word too far. */
#define SMEM_COPY_BYTES(bytes) (ROUND_UP(bytes, LINE) + 2 * LINE)

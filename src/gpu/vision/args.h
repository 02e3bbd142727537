/* args.h - what the host and the kernels of the vision tower agree on. */
#pragma once
#include "gpu/lib/sizes.h"

enum {
    PATCH_QUERIES = 128, /* of a work-group */
    PATCH_KEYS = 64,     /* of a tile */
    PATCH_TILE_VECS = PATCH_KEYS * MAX_PATCH_HEAD_SIZE / VEC8,
    PATCH_HEAD_PITCH = 2 * MAX_PATCH_HEAD_SIZE + 16,
    PATCH_KEYS_PITCH = 2 * PATCH_KEYS + 16,
};

typedef enum { PATCH_Q, PATCH_K, PATCH_V, PATCH_PARTS } patch_part;

/* op.scratch holds q, k and v in F16, as [part][head][tile]. A tile of q or k is
 * [PATCH_KEYS][MAX_PATCH_HEAD_SIZE], and one of v is the transpose of that. What lies past the last
 * patch or the end of a head is zero. */
typedef struct {
    patch_attend_op op;
    int tiles; /* of a head */
    int first_query;
} patch_attend_args;

/* 62.25 KiB. */
typedef struct __attribute__((aligned(16))) {
    uint8_t queries[PATCH_QUERIES][PATCH_HEAD_PITCH], keys[PATCH_KEYS][PATCH_HEAD_PITCH];
    uint8_t values[MAX_PATCH_HEAD_SIZE][PATCH_KEYS_PITCH], weights[PATCH_QUERIES][PATCH_KEYS_PITCH];
} patch_tiles;

/* patches.h - what the host works out for each patch of a picture.
 *
 * Tokens run row by row, and each brings its patches row by row. */
#pragma once
#include "base/bump.h"
#include "base/pool.h"
#include "image/image.h"
#include "model/tower.h"

/* Each has a row for each patch. */
typedef struct {
    float *pixels;   /* [3][patch][patch], normalised */
    float *residual; /* [padded(width)]: starts as the patch's place in the position table */
    float *turns;    /* see patch_attend_op */
} patch_inputs;

/* The matmuls take only whole groups, so the tower's rows and matrices are padded with zeros. */
static inline int padded(int count)
{
    return ROUND_UP(count, QUANT_GROUP);
}

static inline int count_patches(const tower *t, image_size size)
{
    return size.width / t->patch * (size.height / t->patch);
}

patch_inputs lay_out_patches(const tower *t, bump *c, int patches);
void patches_write(const tower *t, const image *picture, patch_inputs to, pool *workers);

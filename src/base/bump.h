/* bump.h - a bump allocator over one block. Run the same layout twice: with no block, to learn its
 * size, and then with it. So a plan and the allocation it predicts cannot disagree. */
#pragma once
#include "base/common.h"

typedef struct {
    uint8_t *block; /* NULL while measuring */
    size_t used;
} bump;

static inline void *bump_alloc(bump *c, size_t bytes)
{
    size_t at = c->used;
    c->used += ROUND_UP(bytes, 256);
    return c->block ? c->block + at : NULL;
}

#define BUMP_NEW(c, type, count) ((type *)bump_alloc(c, sizeof(type) * (size_t)(count)))

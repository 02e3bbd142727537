/* look_up.h - how a type names entries of its codebook. */
#pragma once
#include "cpu/x86/tables.h"
#include "cpu/x86/vectors.h"

/* Four indices in each lane: their low bytes, and bytes that start with their other bits. */
typedef struct {
    words low, high;
} indices;

typedef struct {
    const code_table *table;
    int high_bits;                             /* of an index, beyond eight */
    indices (*indices)(const words *b, int i); /* entries 4i to 4i + 3 of a step */
} codebook;

/* A table for look_up_nibbles: eight levels, then the same negated, all plus a bias. */
#define SIGNED_LEVELS(bias, ...) SIGNED_LEVELS_OF(bias, __VA_ARGS__)
#define SIGNED_LEVELS_OF(bias, a, b, c, d, e, f, g, h)                                        \
    _mm_add_epi8(_mm_set1_epi8(bias), _mm_setr_epi8(a, b, c, d, e, f, g, h, -(a), -(b), -(c), \
                                                    -(d), -(e), -(f), -(g), -(h)))

enum {
    IQ2_BIAS = 43,
    CODES_AT = 32, /* words of a step from here on are spare: no such block exceeds 128 bytes */
};

INLINE words high_bits_of(codebook book, indices at)
{
    return at.high & BYTES((1u << book.high_bits) - 1);
}

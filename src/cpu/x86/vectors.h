/* vectors.h - what the x86 variants have in common.
 *
 * A variant's file sets LANES, includes this one, defines the few operations that differ,
 * and then includes the kernels, which are written once over these types. */
#pragma once
#include <immintrin.h>

#include "cpu/variants.h"
#include "cpu/x86/tables.h"
#include "device/expert_math.h"

/* Kernels are built by inlining, with types, counts and offsets as constants. */
#define INLINE static inline __attribute__((always_inline))
#ifdef __clang__ /* given a count, it unrolls before it inlines */
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define UNROLL _Pragma("GCC unroll 16")
#endif
#define ROLLED _Pragma("GCC unroll 1")

typedef uint32_t words __attribute__((vector_size(4 * LANES)));
typedef uint16_t half_words __attribute__((vector_size(4 * LANES)));
typedef int32_t ints __attribute__((vector_size(4 * LANES)));
typedef float floats __attribute__((vector_size(4 * LANES)));

INLINE floats load_floats(const float *from)
{
    floats v;
    memcpy(&v, from, sizeof v);
    return v;
}

INLINE void store_floats(float *to, floats v)
{
    memcpy(to, &v, sizeof v);
}

INLINE floats splat(float x)
{
    return x - (floats){0};
}

INLINE floats to_floats(ints v)
{
    return __builtin_convertvector(v, floats);
}

/* Stops the compiler from loading a value again for each use, or regrouping the sums around it. */
INLINE floats in_register(floats v)
{
    __asm__("" : "+v"(v));
    return v;
}

/* ---- Block types. A lane is a row: LANES rows, a tile, advance together, so that each row's one
 * chain of multiply-adds is a lane of one vector chain and no sum ever crosses lanes. */

enum {
    QUADS = QUANT_GROUP / 4, /* a lane holds four weights of a group at a time */
    STEP_GROUPS = 8,         /* a step is this many groups of a tile: the largest block */
    IQ2_BIAS = 43,
};

/* An entry has eight weights in the first two families, and four in the others. */
typedef enum { NO_BOOK, BOOK_IQ1, BOOK_IQ2, BOOK_IQ3_XXS, BOOK_IQ3_S } book_family;

typedef struct {
    book_family family;
    const code_table *table;
    int high_bits; /* of an index, beyond eight */
} codebook;

/* Four indices in each lane: their low bytes, and bytes that start with their other bits. */
typedef struct {
    words low, high;
} indices;

/* How a type's weights come out of unpacking. */
typedef struct {
    int bias, top; /* bytes hold k + bias, which is at most `top` */
    bool halves;   /* each 16 weights have a sub-scale of their own */
    bool has_min;
    bool two_mins; /* each 16 weights have a min of their own; there is no bias */
    bool strided;  /* in each half, byte e of quad j is weight 4e + j, not 4j + e */
    int lead;      /* a step is loaded this many bytes early, so that its fields start with words */
    codebook book;
} layout;

/* A group of a tile. A sub-scale of the whole group is multiplied into `scale`, and the min into
 * `min_scale`: both products are exact, so a group dot still rounds once. */
typedef struct {
    union {
        words quads[QUADS];
        struct { /* with a codebook, until look_up has made the quads */
            indices at[2];
            words signs; /* a bit for each weight */
        };
    };
    floats scale;
    union {
        floats sub[2];
        struct {
            floats min_scale;
            words mins; /* with two_mins: 16 bits for each half, still to be multiplied */
        };
    };
} tile_group;

/* A group of activations, in the order of the layout that they will meet. */
typedef struct {
    int32_t quads[QUADS];
    int32_t start[2]; /* cancels the bias: in each half, or all of it in the first */
    float scale;
    union {
        float sum;
        uint32_t half_sums; /* with two_mins: 16 bits for each half */
    };
} input_group;

#define BYTES(x) (0x01010101u * (x))

/* Loops with a constant count, unrolled. */
/* clang-format off */
/* NOLINTNEXTLINE(bugprone-macro-parentheses): `i` is a name */
#define EACH(i, count) UNROLL for (int i = 0, i##_end = (count); i < i##_end; i++)
/* clang-format on */
#define EACH_QUAD(j) EACH(j, QUADS)
#define EACH_HALF(h) EACH(h, 2)

/* A table for look_up_nibbles: eight levels, then the same negated, all plus a bias. */
#define SIGNED_LEVELS(bias, ...) SIGNED_LEVELS_OF(bias, __VA_ARGS__)
#define SIGNED_LEVELS_OF(bias, a, b, c, d, e, f, g, h)                                          \
    _mm_add_epi8(_mm_set1_epi8((char)(bias)), _mm_setr_epi8(a, b, c, d, e, f, g, h, -(a), -(b), \
                                                            -(c), -(d), -(e), -(f), -(g), -(h)))

INLINE bool has_entries_of_four(codebook book)
{
    return book.family >= BOOK_IQ3_XXS;
}

INLINE words high_bits_of(codebook book, indices at)
{
    return at.high & BYTES((1u << book.high_bits) - 1);
}

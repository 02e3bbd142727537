/* types.h - the storage types of weights: one line each. GPU kernels include this too. */
#pragma once

/* X(name, id in a GGUF, weights in a block, bytes in a block) */
#define FLOAT_TYPES(X) \
    X(F32, 0, 1, 4)    \
    X(F16, 1, 1, 2)    \
    X(BF16, 30, 1, 2)

/* How the integers w of a group become weights. */
typedef enum {
    FORM_PLAIN,      /* scale * w */
    FORM_MIN,        /* scale * w + min */
    FORM_SPLIT,      /* scale * sub[half] * w */
    FORM_TWO_MINS,   /* scale * w + min * sub[half], where min is an f16 and sub is 0 to 15 */
    FORM_TWO_SCALES, /* (half ? upper_scale : scale) * w */
} group_form;

/* A block type also has TRAITS(form, weave). The weave is the order in which a GPU unpacks a group:
 * see gpu/lib/dequant.h. */
/* clang-format off */
#define BLOCK_TYPE_TABLE(X, TRAITS)                      \
    X(Q2_0,    42,  64,  18)  TRAITS(FORM_PLAIN,      3) \
    X(Q4_0,     2,  32,  18)  TRAITS(FORM_PLAIN,      0) \
    X(Q4_1,     3,  32,  20)  TRAITS(FORM_MIN,        0) \
    X(Q5_0,     6,  32,  22)  TRAITS(FORM_PLAIN,      0) \
    X(Q5_1,     7,  32,  24)  TRAITS(FORM_MIN,        0) \
    X(Q8_0,     8,  32,  34)  TRAITS(FORM_PLAIN,      0) \
    X(Q2_K,    10, 256,  84)  TRAITS(FORM_TWO_MINS,   0) \
    X(Q3_K,    11, 256, 110)  TRAITS(FORM_SPLIT,      0) \
    X(Q4_K,    12, 256, 144)  TRAITS(FORM_MIN,        0) \
    X(Q5_K,    13, 256, 176)  TRAITS(FORM_MIN,        0) \
    X(Q6_K,    14, 256, 210)  TRAITS(FORM_SPLIT,      0) \
    X(IQ1_S,   19, 256,  50)  TRAITS(FORM_PLAIN,      1) \
    X(IQ1_M,   29, 256,  56)  TRAITS(FORM_SPLIT,      1) \
    X(IQ2_XXS, 16, 256,  66)  TRAITS(FORM_PLAIN,      1) \
    X(IQ2_XS,  17, 256,  74)  TRAITS(FORM_SPLIT,      1) \
    X(IQ2_S,   22, 256,  82)  TRAITS(FORM_SPLIT,      1) \
    X(IQ3_XXS, 18, 256,  98)  TRAITS(FORM_PLAIN,      0) \
    X(IQ3_S,   21, 256, 110)  TRAITS(FORM_PLAIN,      0) \
    X(IQ4_NL,  20,  32,  18)  TRAITS(FORM_PLAIN,      4) \
    X(IQ4_XS,  23, 256, 136)  TRAITS(FORM_PLAIN,      4) \
    X(MXFP4,   39,  32,  17)  TRAITS(FORM_PLAIN,      4) \
    X(NVFP4,   40,  64,  36)  TRAITS(FORM_TWO_SCALES, 2)
/* clang-format on */

#define NO_TRAITS(form, weave)
#define BLOCK_TYPES(X) BLOCK_TYPE_TABLE(X, NO_TRAITS)

#define TYPE_ENUMERATOR(name, id, weights, bytes) TYPE_##name,
typedef enum { FLOAT_TYPES(TYPE_ENUMERATOR) BLOCK_TYPES(TYPE_ENUMERATOR) TYPE_COUNT } weight_type;

#define TYPE_IS_FLOAT(type) ((type) <= TYPE_BF16)

enum { QUANT_GROUP = 32 }; /* weights and activations meet in groups of this many */

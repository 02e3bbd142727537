/* rules.h - each GGUF tensor's source in a checkpoint, its shape, and what changes on the way. */
#pragma once
#include "convert/recipe.h"

/* Bits. */
typedef enum {
    /* The type. With none of these, a matrix takes the type asked for and a vector is F32. */
    KEEP_32 = 1 << 0,
    KEEP_16 = 1 << 1,
    KEEP_8 = 1 << 2, /* no coarser than Q8_0 */

    CENTRED = 1 << 3,   /* a norm that hybrid families store less 1 */
    MINUS_EXP = 1 << 4, /* x becomes -exp(x) */

    /* The order of rows. A vector has one row, so there these move its values. */
    ROTARY = 1 << 5,      /* with ADJACENT_PAIRS: the halves of each head are interleaved */
    VALUE_ORDER = 1 << 6, /* value heads, which come last, go from grouped to tiled by key head */
    OF_COLUMNS = 1 << 7,  /* the order applies to columns instead */

    LAST_ROWS = 1 << 8, /* of a source that holds two matrices, the second */
    IF_PRESENT = 1 << 9,
    FROM_ROOT = 1 << 10, /* the source's name takes no prefix */
    TO_ROOT = 1 << 11,   /* nor does the tensor's */
} rule_flag;

/* Of consecutive rules with one name, the first whose source exists is used. A source with a '#'
 * stands for numbered tensors, one after another. "a|b" stands for two, side by side. */
typedef struct {
    unsigned parts; /* all of which the place must have */
    const char *name, *source;
    size_id shape[3]; /* contiguous dimension first */
    unsigned flags;
    size_id source_rows; /* where the source holds two matrices */
} tensor_rule;

extern const tensor_rule tensor_rules[];
extern const size_t tensor_rule_count;

/* quant.h - what the bytes of each weight type mean. This is the reference for every kernel. */
#pragma once
#include "base/common.h"
#include "format/types.h"

/* Weight i of a group is scale * k[i] + min_scale * min[i / 16]. The integers include the
 * sub-scales. A sum of 32 products of k with int8 values stays below 2^24, except in NVFP4. */
typedef struct {
    float scale, min_scale;
    int min[2];
    bool has_min; /* a property of the type */
    int k[QUANT_GROUP];
} weight_group;

typedef struct {
    const char *name;
    int gguf_id, block_weights, block_bytes;
} type_info;

extern const type_info type_table[TYPE_COUNT];

bool type_from_gguf(uint32_t id, weight_type *type);

/* `count` is a whole number of blocks. */
static inline size_t type_bytes(weight_type type, size_t count)
{
    return count / (size_t)type_table[type].block_weights * (size_t)type_table[type].block_bytes;
}

/* Group g of a row of a block type. */
void quant_group(weight_type type, const uint8_t *row, size_t g, weight_group *out);

/* `count` weights of any type, as ggml decodes them, to the bit. */
void quant_decode(weight_type type, const uint8_t *row, size_t count, float *out);

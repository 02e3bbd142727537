/* kv_lines.h - where a cell of the KV cache lies, for the CPU and every GPU.
 *
 * A sequence that streams has all its cells in RAM. Its cells in VRAM are then a cache of lines, of
 * KV_LINE cells each. With S sets, line i belongs to set i % S, in which it is number i / S. Way w
 * of a set s is the line w * S + s of VRAM. So a cache whose tags are 0 holds the first lines, each
 * in the place that it has in a sequence that does not stream. */
#pragma once
#include "device/op_math.h"

MATH_FN uint8_t *item_of(const paged *array, int slot, int index)
{
    return array->pages[slot * array->step + (index >> array->shift)] + array->offset +
           (size_t)((index & ((1 << array->shift) - 1)) * array->item_bytes);
}

MATH_FN int kv_set_count(const kv_store *kv)
{
    return kv->near_cells / (KV_LINE * KV_WAYS);
}

MATH_FN kv_set *kv_set_of(const kv_store *kv, int slot, int set)
{
    return (kv_set *)of_slot(kv->sets, slot) + set;
}

/* The way that holds the set's line with this number, or -1. */
MATH_FN int kv_way(kv_tags tags, int number)
{
    int found = -1;
    for (int way = 0; way < KV_WAYS; way++)
        found = way + tags.of_way[way] == number ? way : found;
    return found;
}

/* NULL if VRAM lacks the cell. */
MATH_FN uint8_t *kv_near_cell(const kv_store *kv, int slot, int position)
{
    if (kv->streams) {
        int sets = kv_set_count(kv), line = position / KV_LINE, number = line / sets;
        int way = kv_way(kv_set_of(kv, slot, line - number * sets)->tags, number);
        if (way < 0)
            return NULL;
        position += (way - number) * sets * KV_LINE;
    }
    return item_of(&kv->near, slot, position);
}

/* NULL if the sequence does not stream. */
MATH_FN uint8_t *kv_far_cell(const kv_store *kv, int slot, int position)
{
    return kv->streams && kv->far.pages[slot * kv->far.step] ? item_of(&kv->far, slot, position)
                                                             : NULL;
}

MATH_FN const uint8_t *kv_cell(const kv_store *kv, int slot, int position)
{
    const uint8_t *near = kv_near_cell(kv, slot, position);
    return near ? near : item_of(&kv->far, slot, position);
}

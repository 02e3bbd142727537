/* kv_lines.h - where a cell of the KV cache lies, for the CPU and every GPU.
 *
 * An offloaded sequence has all its cells in RAM. Its cells in VRAM are then a cache of lines, of
 * KV_LINE cells each. With S sets, line i belongs to set i % S, in which it is number i / S. Way w
 * of a set s is the line w * S + s of VRAM. So a cache whose tags are 0 holds the first lines, each
 * in the place that it has in a sequence that is not offloaded. */
#pragma once
#include "device/op_math.h"

MATH_FN uint8_t *item_of(const paged *array, int seq_id, int index)
{
    return array->pages[seq_id * array->step + (index >> array->shift)] + array->offset +
           (size_t)((index & ((1 << array->shift) - 1)) * array->item_bytes);
}

MATH_FN int kv_set_count(const kv_store *kv)
{
    return kv->vram_cells / (KV_LINE * KV_WAYS);
}

MATH_FN kv_set *kv_set_of(const kv_store *kv, int seq_id, int set)
{
    return (kv_set *)of_sequence(kv->sets, seq_id) + set;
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
MATH_FN uint8_t *kv_vram_cell(const kv_store *kv, int seq_id, int position)
{
    if (kv->offloaded) {
        int sets = kv_set_count(kv), line = position / KV_LINE, number = line / sets;
        int way = kv_way(kv_set_of(kv, seq_id, line - number * sets)->tags, number);
        if (way < 0)
            return NULL;
        position += (way - number) * sets * KV_LINE;
    }
    return item_of(&kv->vram, seq_id, position);
}

/* NULL if the sequence is not offloaded. */
MATH_FN uint8_t *kv_host_cell(const kv_store *kv, int seq_id, int position)
{
    return kv->offloaded && kv->host.pages[seq_id * kv->host.step]
               ? item_of(&kv->host, seq_id, position)
               : NULL;
}

MATH_FN const uint8_t *kv_cell(const kv_store *kv, int seq_id, int position)
{
    const uint8_t *vram = kv_vram_cell(kv, seq_id, position);
    return vram ? vram : item_of(&kv->host, seq_id, position);
}

/* reduce.h - sums over neighbouring threads. A lane group is a power of two of them, at most
 * LANE_GROUP, so the order of a sum does not depend on the width of a sub-group. */
#pragma once
#include "gpu/lib/portable.h"

FN float shuffle_xor(float value, int mask)
{
    return float_of(shuffle_xor_bits(bits_of(value), mask));
}

FN float lanes_sum(float value, int size)
{
    UNROLL
    for (int mask = 1; mask < size; mask *= 2)
        value += shuffle_xor(value, mask);
    return value;
}

FN float lanes_max(float value, int size)
{
    UNROLL
    for (int mask = 1; mask < size; mask *= 2)
        value = fmaxf(value, shuffle_xor(value, mask));
    return value;
}

FN uint32_t lanes_max_bits(uint32_t value, int size)
{
    UNROLL
    for (int mask = 1; mask < size; mask *= 2) {
        uint32_t other = shuffle_xor_bits(value, mask);
        value = MAX(value, other);
    }
    return value;
}

#ifndef sub_group_max /* unless the card has an instruction */
#define sub_group_max(value) lanes_max_bits(value, LANES)
#endif

/* `count` sums, a power of two, in about as many shuffles: thread i of a lane group gets the sum of
 * everyone's values[i * count / LANE_GROUP]. At each step a thread hands half of its values to a
 * partner and takes over the other half. The order of a sum is the same for every count. */
FN float lanes_sums(float *values, int count)
{
    UNROLL
    for (int step = 1; step <= 4; step++) {
        int apart = LANE_GROUP >> step, half = count >> step;
        bool upper = thread_id() & apart;
        UNROLL
        for (int i = 0; i < LANE_GROUP / 2; i++)
            if (i < half)
                values[i] = (upper ? values[half + i] : values[i]) +
                            shuffle_xor(upper ? values[i] : values[half + i], apart);
        if (!half)
            values[0] += shuffle_xor(values[0], apart);
    }
    return values[0];
}

typedef struct {
    float of_lane_group[MAX_LANE_GROUPS];
} group_sum_memory;

/* Over the whole work-group. It holds two barriers. */
FN float group_sum(float value, group_sum_memory *memory)
{
    value = lanes_sum(value, LANE_GROUP);
    barrier();
    memory->of_lane_group[thread_id() / LANE_GROUP] = value;
    barrier();
    value = 0;
    for (int i = 0; i < thread_count() / LANE_GROUP; i++)
        value += memory->of_lane_group[i];
    return value;
}

/* Sums over a work-group go through tables of TABLE_FLOATS: LANE_GROUP sums, with a part for each
 * lane group.
 */
FN float *parts_of(float *tables, int sum)
{
    return tables + sum * (TABLE_FLOATS / LANE_GROUP);
}

FN void clear_absent_lane_groups(float *tables, int count)
{
    ROLLED
    for (int sum = thread_id(); sum < count * LANE_GROUP; sum += thread_count()) {
        ROLLED
        for (int lane_group = thread_count() / LANE_GROUP; lane_group < MAX_LANE_GROUPS;
             lane_group++)
            parts_of(tables, sum)[lane_group] = 0;
    }
}

FN float sum_of_parts(float *tables, int sum)
{
    float total = 0;
    UNROLL
    for (int i = 0; i < MAX_LANE_GROUPS / 4; i++) {
        float_quad q = ((const float_quad *)parts_of(tables, sum))[i];
        total += (q.v[0] + q.v[1]) + (q.v[2] + q.v[3]);
    }
    return total;
}

/* `count` rounded up so that a loop over threads keeps every sub-group together. */
FN int whole_sub_groups(int count)
{
    return ROUND_UP(count, LANES);
}

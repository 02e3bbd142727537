/* select.h - the k best of many values, by one work-group of WIDE_THREADS.
 *
 * A value and its index make a key, of which less is better. Histograms narrow the k-th key down, a
 * digit at a time, until a whole bin is wanted: two do, unless values tie. The winners then set
 * bits, which list them in order. */
#pragma once
#include "gpu/lib/reduce.h"

enum { DIGIT_BITS = 11, BINS = 1 << DIGIT_BITS, BINS_EACH = BINS / WIDE_THREADS };
enum { SUB_GROUPS = WIDE_THREADS / LANES, VALUES_AT_ONCE = 8 };

typedef struct {
    uint32_t bins[BINS]; /* whoever reads one clears it */
    uint32_t of_sub_group[SUB_GROUPS];
    uint32_t digit, wanted; /* of that bin; 0 is all */
} select_memory;

/* The sum of `value` over the threads before this one. It holds a barrier, and another must follow.
 */
FN uint32_t sum_before(uint32_t value, select_memory *m, uint32_t *total)
{
    int lane = thread_id() % LANES;
    uint32_t sum = value;
    UNROLL
    for (int apart = 1; apart < LANES; apart *= 2) {
        uint32_t other = shuffle_bits(sum, MAX(lane - apart, 0));
        sum += lane >= apart ? other : 0;
    }
    if (lane == LANES - 1)
        m->of_sub_group[thread_id() / LANES] = sum;
    barrier();
    UNROLL
    for (int i = 0; i < SUB_GROUPS; i++) {
        sum += i < thread_id() / LANES ? m->of_sub_group[i] : 0;
        *total += m->of_sub_group[i];
    }
    return sum - value;
}

/* Finds the bin that holds the wanted-th key, and its rank there. */
FN void find_digit(select_memory *m, uint32_t wanted)
{
    uint32_t counts[BINS_EACH], own = 0, total = 0;
    UNROLL
    for (int i = 0; i < BINS_EACH; i++) {
        counts[i] = m->bins[thread_id() * BINS_EACH + i];
        m->bins[thread_id() * BINS_EACH + i] = 0;
        own += counts[i];
    }
    uint32_t before = sum_before(own, m, &total);
    UNROLL
    for (int i = 0; i < BINS_EACH; i++) {
        if (before < wanted && wanted <= before + counts[i]) {
            m->digit = (uint32_t)(thread_id() * BINS_EACH + i);
            m->wanted = wanted == before + counts[i] ? 0 : wanted - before;
        }
        before += counts[i];
    }
    barrier();
}

/* The keys from `low` to `low + range`. Each adds to a bin: by its digit at `shift`, or, if it
 * `marks`, by its index, of which a bin has 2^shift bits. */
typedef struct {
    uint64_t low, range;
    int shift;
    bool marks;
} tally;

FN void tally_keys(const float *values, int from, int to, tally t, select_memory *m)
{
    ROLLED
    for (int first = from + thread_id(); first < to; first += VALUES_AT_ONCE * WIDE_THREADS) {
        float loaded[VALUES_AT_ONCE] = {0};
        UNROLL
        for (int j = 0; j < VALUES_AT_ONCE; j++)
            if (first + j * WIDE_THREADS < to)
                loaded[j] = values[first + j * WIDE_THREADS];
        UNROLL
        for (int j = 0; j < VALUES_AT_ONCE; j++) {
            int i = first + j * WIDE_THREADS;
            if (i >= to)
                break;
            uint64_t key = ((uint64_t)~order_of(loaded[j]) << 32 | (uint32_t)i) - t.low;
            if (key <= t.range && t.marks)
                atomic_add(&m->bins[(i - from) >> t.shift], 1u << (i & ((1 << t.shift) - 1)));
            else if (key <= t.range)
                atomic_add(&m->bins[(uint32_t)(key >> t.shift)], 1u);
        }
    }
    barrier();
}

/* Writes the indices of the k best in ascending order; 0 < k <= count. Of equal values the
 * first win. It begins and ends with a barrier. */
FN void select_best(const float *values, int count, int k, int32_t *indices, select_memory *m)
{
    UNROLL
    for (int i = 0; i < BINS_EACH; i++)
        m->bins[thread_id() * BINS_EACH + i] = 0;
    barrier();
    tally digits = {.low = 0, .range = UINT64_MAX, .shift = 64, .marks = false};
    ROLLED
    for (uint32_t wanted = (uint32_t)k; wanted; wanted = m->wanted) {
        digits.shift = MAX(digits.shift - DIGIT_BITS, 0);
        tally_keys(values, 0, count, digits, m);
        find_digit(m, wanted);
        digits.low += (uint64_t)m->digit << digits.shift;
        digits.range = ((uint64_t)1 << digits.shift) - 1;
    }

    tally winners = {.low = 0, .range = digits.low + digits.range, .shift = 0, .marks = true};
    while (winners.shift < 5 && WIDE_THREADS << winners.shift < count)
        winners.shift++;
    uint32_t listed = 0;
    ROLLED
    for (int from = 0; from < count; from += WIDE_THREADS << winners.shift) {
        tally_keys(values, from, MIN(from + (WIDE_THREADS << winners.shift), count), winners, m);
        uint32_t bits = m->bins[thread_id()], at = listed;
        m->bins[thread_id()] = 0;
        at += sum_before(count_bits(bits), m, &listed);
        for (; bits; bits &= bits - 1)
            indices[at++] = from + (thread_id() << winners.shift) + count_bits(~bits & (bits - 1));
        barrier();
    }
}

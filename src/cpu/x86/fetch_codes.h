/* fetch_codes.h - entries of a codebook by loads and blends, which beat the gathers of AMD's
 * processors and of Intel's older ones. Loads are the bound, so indices are read two at a time. */
#pragma once
#include "cpu/x86/look_up.h"

enum { EIGHTS = LANES / 8 };

/* Four indices for each of eight rows, in pairs. */
typedef union {
    __m256i halves[2]; /* rows 0, 1, 4 and 5, then the others */
    uint32_t pairs[2][4][2];
} index_list;

INLINE __m256i blend_lanes(const __m256i v[2], int lanes_each)
{
    return lanes_each == 1   ? _mm256_blend_epi32(v[0], v[1], 0xaa)
           : lanes_each == 2 ? _mm256_blend_epi32(v[0], v[1], 0xcc)
                             : _mm256_blend_epi32(v[0], v[1], 0xf0);
}

/* Both entries of one pair, for all eight rows. */
INLINE void fetch_pair(__m256i entries[2], const uint32_t *table, const index_list *list, int pair)
{
    __m256i ones[2][2], twos[2][2], fours[2][2];
    EACH(row, 8) {
        uint32_t both = list->pairs[row / 2 % 2][row / 4 * 2 + row % 2][pair];
        __asm__("" : "+r"(both)); /* or the compiler loads each half */
        EACH(e, 2) {
            ones[e][row % 2] = _mm256_set1_epi32((int)table[both >> 16 * e & 0xffff]);
            if (row % 2 == 1)
                twos[e][row / 2 % 2] = blend_lanes(ones[e], 1);
            if (row % 4 == 3)
                fours[e][row / 4] = blend_lanes(twos[e], 2);
        }
    }
    EACH(e, 2)
        entries[e] = blend_lanes(fours[e], 4);
}

INLINE void fetch_lists(__m256i *codes, const uint32_t *table, const index_list *lists,
                        int entries_in_word)
{
    ROLLED
    for (int i = 0; i < entries_in_word * STEP_GROUPS; i++, lists += EIGHTS)
        EACH(pair, 2) {
            EACH(part, EIGHTS) {
                __m256i entries[2];
                fetch_pair(entries, table, &lists[part], pair);
                if (entries_in_word == 2)
                    entries[0] |= _mm256_slli_epi32(entries[1], 4);
                EACH(e, 2 / entries_in_word)
                    codes[e * EIGHTS + part] = entries[e];
            }
            codes += 2 / entries_in_word * (size_t)EIGHTS;
        }
}

/* Inlined, it would lack registers. */
static __attribute__((noinline)) void fetch_step(__m256i *codes, const uint32_t *table,
                                                 const index_list *lists, int entries_in_word)
{
    if (entries_in_word == 1)
        fetch_lists(codes, table, lists, 1);
    else
        fetch_lists(codes, table, lists, 2);
}

/* Group g's codes as four words of nibbles, each made of one entry of eight weights or two of four.
 * Group 0 fetches for the whole step, so that no load waits for its index. */
INLINE const words *fetch_codes(words *b, int g, codebook book, int entries_in_word)
{
    if (g > 0)
        return b + CODES_AT + 4 * (size_t)g;
    index_list lists[2 * STEP_GROUPS][EIGHTS];
    EACH(i, entries_in_word * STEP_GROUPS) {
        indices at = book.indices(b, i);
        union {
            words all;
            __m256i parts[EIGHTS];
        } low = {at.low}, high = {high_bits_of(book, at)};
        EACH(part, EIGHTS) {
            lists[i][part].halves[0] = _mm256_unpacklo_epi8(low.parts[part], high.parts[part]);
            lists[i][part].halves[1] = _mm256_unpackhi_epi8(low.parts[part], high.parts[part]);
        }
    }
    fetch_step((__m256i *)(b + CODES_AT), book.table->nibbles, lists[0], entries_in_word);
    return b + CODES_AT;
}

/* fetch_codes.h - entries of a codebook by single loads, which beat the gathers of AMD's processors
 * and of Intel's older ones. The indices go through memory as lists of 16 bits each. Loads are the
 * bound, so a row's four are read at once. */
#pragma once
#include "cpu/x86/vectors.h"

/* Afterwards, `low` has 64 bits for rows 0, 1, 4, 5 and so on, and `high` for the others. */
INLINE void list_indices(codebook book, indices *at)
{
    union {
        words all;
        __m256i parts[LANES / 8];
    } low = {at->low}, high = {high_bits_of(book, *at)};
    EACH(i, LANES / 8) {
        ((__m256i *)&at->low)[i] = _mm256_unpacklo_epi8(low.parts[i], high.parts[i]);
        ((__m256i *)&at->high)[i] = _mm256_unpackhi_epi8(low.parts[i], high.parts[i]);
    }
}

/* Lane 0 starts a new vector. */
INLINE void set_lane(__m128i *v, int lane, uint32_t value)
{
    *v = lane == 0   ? _mm_cvtsi32_si128((int)value)
         : lane == 1 ? _mm_insert_epi32(*v, (int)value, 1)
         : lane == 2 ? _mm_insert_epi32(*v, (int)value, 2)
                     : _mm_insert_epi32(*v, (int)value, 3);
}

INLINE words join_parts(const __m128i parts[LANES / 4])
{
    __m256i low = _mm256_set_m128i(parts[1], parts[0]);
#if LANES == 8
    return (words)low;
#else
    __m256i high = _mm256_set_m128i(parts[3], parts[2]);
    return (words)_mm512_inserti64x4(_mm512_castsi256_si512(low), high, 1);
#endif
}

/* Each row's four entries, from its listed indices. */
INLINE void fetch_entries(words entries[4], codebook book, const indices *list)
{
    __m128i parts[4][LANES / 4];
    EACH(row, LANES) {
        const uint8_t *from = (const uint8_t *)(row / 2 % 2 ? &list->high : &list->low);
        uint64_t four;
        memcpy(&four, from + (size_t)(row / 4 * 2 + row % 2) * sizeof four, sizeof four);
        EACH(e, 4) {
            __asm__("" : "+r"(four)); /* or the compiler loads or copies it for each index */
            uint32_t two = (uint32_t)four;
            set_lane(&parts[e][row / 4], row % 4,
                     book.table->entries[e % 2 ? two >> 16 : two & 0xffff]);
            four >>= e == 1 ? 32 : 0;
        }
    }
    EACH(e, 4)
        entries[e] = join_parts(parts[e]);
}

/* tables.h - the codebooks again, in the forms that vector code looks up. They are filled before
 * main starts. A code is a weight's place in its type's list of levels. */
#pragma once
#include <stdint.h>

#define IQ1_LEVELS -1, 0, 1, 0, 0, 0, 0, 0
#define IQ2_LEVELS 8, 25, 43, 0, 0, 0, 0, 0
#define IQ3_XXS_LEVELS 4, 12, 20, 28, 36, 44, 52, 62
#define IQ3_S_LEVELS 1, 3, 5, 7, 9, 11, 13, 15

/* In an entry of eight weights, each has a nibble in byte i % 4. Its sign is bit i % 4 of a nibble
 * of the signs, and is added there without being moved. These nibbles keep all such sums apart. */
#define NIBBLE_OF(code, i) ((code) == 2 && (i) % 4 == 3 ? 3 : 5 * (code))
/* So this is what each sum means, given the three levels without their sign and with it. */
#define BY_NIBBLE(a, b, c, A, B, C) _mm_setr_epi8(a, A, A, c, A, b, B, B, A, B, c, C, C, B, C, 0)

enum { MOST_ENTRIES = 2048 };

typedef struct {
    /* Four weights as bytes, or eight as nibbles: the first four in the low ones. */
    _Alignas(64) uint32_t entries[MOST_ENTRIES];
    /* The codes of an entry in order, packed into 16 bits: its low bytes, then its high bytes. */
    uint8_t planes[2][MOST_ENTRIES];
} code_table;

extern code_table codes_iq1, codes_iq2_xxs, codes_iq2_xs, codes_iq2_s, codes_iq3_xxs, codes_iq3_s;

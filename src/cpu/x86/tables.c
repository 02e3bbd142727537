#include "cpu/x86/tables.h"

#include "base/common.h"
#include "format/codebooks.h"

code_table codes_iq1, codes_iq2_xxs, codes_iq2_xs, codes_iq2_s, codes_iq3_xxs, codes_iq3_s;

static void fill(code_table *table, const void *codebook, size_t bytes, unsigned entry_weights,
                 const int8_t levels[8])
{
    for (size_t at = 0; at < bytes; at++) {
        size_t entry = at / entry_weights, i = at % entry_weights, bit = i * 16 / entry_weights;
        uint32_t code = 0;
        while (levels[code] != ((const int8_t *)codebook)[at])
            code++;
        uint32_t field = entry_weights == 4 ? (uint32_t)levels[code] : NIBBLE_OF(code, i);
        table->entries[entry] |= field << (i % 4 * 8 + i / 4 * 4);
        table->planes[bit / 8][entry] |= (uint8_t)(code << bit % 8);
    }
}

#define FILL(name, ...)                                                                     \
    fill(&codes_##name, codebook_##name, sizeof codebook_##name, sizeof codebook_##name[0], \
         (const int8_t[]){__VA_ARGS__})

__attribute__((constructor)) static void fill_tables(void)
{
    FILL(iq1, IQ1_LEVELS);
    FILL(iq2_xxs, IQ2_LEVELS);
    FILL(iq2_xs, IQ2_LEVELS);
    FILL(iq2_s, IQ2_LEVELS);
    FILL(iq3_xxs, IQ3_XXS_LEVELS);
    FILL(iq3_s, IQ3_S_LEVELS);
}

/* unpack_codebooks.h - the types whose weights are entries of a codebook, with signs.
 *
 * Each only finds its fields, for look_up.h. All but IQ1_M start with an f16, and
 * are loaded with a lead of 2, so that here their bytes lie 2 later than in format/quant.c. */
#pragma once

#define IQ2_LAYOUT(codes, high_bits)                                                \
    .bias = IQ2_BIAS, .top = 2 * IQ2_BIAS, .strided = CODEBOOKS_STRIDED, .lead = 2, \
    .book = {BOOK_IQ2, &(codes), high_bits}
#define IQ3_LAYOUT(family, codes, high_bits, largest)                                 \
    .bias = (largest), .top = 2 * (largest), .strided = CODEBOOKS_STRIDED, .lead = 2, \
    .book = {family, &(codes), high_bits}
#define IQ1_LAYOUT .bias = 9, .top = 18, .book = {BOOK_IQ1, &codes_iq1, 3}

/* Four runs of seven signs, packed closely. */
INLINE words packed_signs(words v)
{
    return with_eighth_signs(spread_sevens(v));
}

#define LAYOUT_IQ2_XXS               \
    {                                \
        IQ2_LAYOUT(codes_iq2_xxs, 0) \
    }
INLINE void unpack_IQ2_XXS(words *b, int g, tile_group *w)
{
    w->at[0] = (indices){.low = b[1 + 2 * g]};
    w->signs = packed_signs(b[2 + 2 * g]);
    w->scale = half(b, 2) * 0.125f * odd(b[2 + 2 * g] >> 28);
}

INLINE void iq2_half_scales(const words *b, int at, int g, tile_group *w)
{
    w->scale = half(b, 2) * 0.125f;
    EACH_HALF(h)
        w->sub[h] = odd(bits(b, at + g, 4 * h, 4));
}

/* The high bytes of the indices also hold the signs. */
#define LAYOUT_IQ2_XS                               \
    {                                               \
        IQ2_LAYOUT(codes_iq2_xs, 1), .halves = true \
    }
INLINE void unpack_IQ2_XS(words *b, int g, tile_group *w)
{
    words first = b[1 + 2 * g], second = b[2 + 2 * g], high = pick_bytes(first, second, 0x07050301);
    w->at[0] = (indices){pick_bytes(first, second, 0x06040200), high};
    w->signs = with_eighth_signs(high >> 1);
    iq2_half_scales(b, 68, g, w);
}

#define LAYOUT_IQ2_S                               \
    {                                              \
        IQ2_LAYOUT(codes_iq2_s, 2), .halves = true \
    }
INLINE void unpack_IQ2_S(words *b, int g, tile_group *w)
{
    w->at[0] = (indices){b[1 + g], spread(b[17 + g / 4], g % 4 * 8, 2)};
    w->signs = b[9 + g];
    iq2_half_scales(b, 76, g, w);
}

#define LAYOUT_IQ3_XXS                                 \
    {                                                  \
        IQ3_LAYOUT(BOOK_IQ3_XXS, codes_iq3_xxs, 0, 62) \
    }
INLINE void unpack_IQ3_XXS(words *b, int g, tile_group *w)
{
    EACH_HALF(h)
        w->at[h] = (indices){.low = b[1 + 2 * g + h]};
    w->signs = packed_signs(b[17 + g]);
    w->scale = half(b, 2) * 0.25f * odd(b[17 + g] >> 28);
}

#define LAYOUT_IQ3_S                               \
    {                                              \
        IQ3_LAYOUT(BOOK_IQ3_S, codes_iq3_s, 1, 15) \
    }
INLINE void unpack_IQ3_S(words *b, int g, tile_group *w)
{
    EACH_HALF(h)
        w->at[h] = (indices){b[1 + 2 * g + h], spread(b[17 + g / 4], g % 4 * 8 + 4 * h, 1)};
    w->signs = b[19 + g];
    w->scale = half(b, 2) * odd(bits(b, 108, 4 * g, 4));
}

/* A whole group has one sign. */
#define LAYOUT_IQ1_S          \
    {                         \
        IQ1_LAYOUT, .lead = 2 \
    }
INLINE void unpack_IQ1_S(words *b, int g, tile_group *w)
{
    w->at[0] = (indices){b[1 + g], spread(b[9 + g / 2], g % 2 * 16, 3)};
    w->signs = -bits(b, 36 + 2 * g, 15, 1);
    w->scale = half(b, 2) * 0.125f * odd(bits(b, 36 + 2 * g, 12, 3));
}

/* A whole entry has one sign. */
#define LAYOUT_IQ1_M               \
    {                              \
        IQ1_LAYOUT, .halves = true \
    }
INLINE void unpack_IQ1_M(words *b, int g, tile_group *w)
{
    words high = spread(b[8 + g / 2], g % 2 * 16, 4), signs = move_bits(high, 3, 1, 0);
    w->at[0] = (indices){b[g], high};
    w->signs = (signs << 8) - signs;
    words scale = bits(b, 49, 4, 4) | bits(b, 51, 4, 4) << 4 | bits(b, 53, 4, 4) << 8 |
                  bits(b, 55, 4, 4) << 12;
    w->scale = halves_to_floats(scale, 0) * 0.125f;
    EACH_HALF(h)
        w->sub[h] = odd(bits(b, 48 + g / 2 * 2, 3 * (g % 2 * 2 + h), 3));
}

/* unpack_codebooks.h - the types whose weights are entries of a codebook, with signs.
 *
 * Each only finds its fields. The look-up is the variant's own: expand_iq2 or expand_iq3. */
#pragma once

#define IQ2_LAYOUT .bias = IQ2_BIAS, .top = 2 * IQ2_BIAS, .strided = CODEBOOKS_STRIDED

/* Four runs of seven signs, packed closely. */
INLINE words packed_signs(words v)
{
    return with_eighth_signs(spread_sevens(v));
}

INLINE indices indices_IQ2_XXS(const words *b, int i)
{
    return (indices){.low = word(b, 2 + 8 * i)};
}

#define LAYOUT_IQ2_XXS \
    {                  \
        IQ2_LAYOUT     \
    }
INLINE void unpack_IQ2_XXS(words *b, int g, tile_group *w)
{
    words rest = word(b, 6 + 8 * g);
    expand_iq2(b, g, w, (codebook){&codes_iq2_xxs, 0, indices_IQ2_XXS}, packed_signs(rest));
    w->scale = half(b, 0) * 0.125f * odd(rest >> 28);
}

INLINE void iq2_half_scales(const words *b, int at, int g, tile_group *w)
{
    w->scale = half(b, 0) * 0.125f;
    EACH_HALF(h)
        w->sub[h] = odd(bits(b, at + g, 4 * h, 4));
}

/* The high bytes also hold the signs. */
INLINE indices indices_IQ2_XS(const words *b, int i)
{
    words first = word(b, 2 + 8 * i), second = word(b, 6 + 8 * i);
    return (indices){pick_bytes(first, second, 0x06040200), pick_bytes(first, second, 0x07050301)};
}

#define LAYOUT_IQ2_XS              \
    {                              \
        IQ2_LAYOUT, .halves = true \
    }
INLINE void unpack_IQ2_XS(words *b, int g, tile_group *w)
{
    words signs = with_eighth_signs(indices_IQ2_XS(b, g).high >> 1);
    expand_iq2(b, g, w, (codebook){&codes_iq2_xs, 1, indices_IQ2_XS}, signs);
    iq2_half_scales(b, 66, g, w);
}

INLINE indices indices_IQ2_S(const words *b, int i)
{
    return (indices){word(b, 2 + 4 * i), spread(b[(66 + i) / 4], (66 + i) % 4 * 8, 2)};
}

#define LAYOUT_IQ2_S               \
    {                              \
        IQ2_LAYOUT, .halves = true \
    }
INLINE void unpack_IQ2_S(words *b, int g, tile_group *w)
{
    expand_iq2(b, g, w, (codebook){&codes_iq2_s, 2, indices_IQ2_S}, word(b, 34 + 4 * g));
    iq2_half_scales(b, 74, g, w);
}

INLINE indices indices_IQ3_XXS(const words *b, int i)
{
    return (indices){.low = word(b, 2 + 4 * i)};
}

#define LAYOUT_IQ3_XXS                                       \
    {                                                        \
        .bias = 62, .top = 124, .strided = CODEBOOKS_STRIDED \
    }
INLINE void unpack_IQ3_XXS(words *b, int g, tile_group *w)
{
    words rest = word(b, 66 + 4 * g);
    expand_iq3(b, g, w, (codebook){&codes_iq3_xxs, 0, indices_IQ3_XXS}, packed_signs(rest),
               SIGNED_LEVELS(62, IQ3_XXS_LEVELS));
    w->scale = half(b, 0) * 0.25f * odd(rest >> 28);
}

INLINE indices indices_IQ3_S(const words *b, int i)
{
    int bit = 8 * 66 + 4 * i;
    return (indices){word(b, 2 + 4 * i), spread(b[bit / 32], bit % 32, 1)};
}

#define LAYOUT_IQ3_S                                        \
    {                                                       \
        .bias = 15, .top = 30, .strided = CODEBOOKS_STRIDED \
    }
INLINE void unpack_IQ3_S(words *b, int g, tile_group *w)
{
    expand_iq3(b, g, w, (codebook){&codes_iq3_s, 1, indices_IQ3_S}, word(b, 74 + 4 * g),
               SIGNED_LEVELS(15, IQ3_S_LEVELS));
    w->scale = half(b, 0) * odd(bits(b, 106, 4 * g, 4));
}

/* The IQ1 codebook is too large for permutes in any variant. `lowered` is 0 or BYTES(0x88). */
INLINE void expand_iq1(tile_group *w, int e, words codes, words lowered)
{
    /* The bias plus 8 * level, plus 1 for the first eight codes and less 1 for the rest. */
    const __m128i levels = _mm_setr_epi8(2, 10, 18, 0, 0, 0, 0, 0, 0, 8, 16, 0, 0, 0, 0, 0);
    EACH_HALF(h)
        w->quads[2 * e + h] = look_up_nibbles(levels, (codes | lowered) >> 4 * h);
}

INLINE indices indices_IQ1_S(const words *b, int i)
{
    return (indices){word(b, 2 + 4 * i), spread(b[(34 + 2 * i) / 4], (34 + 2 * i) % 4 * 8, 3)};
}

#define LAYOUT_IQ1_S         \
    {                        \
        .bias = 9, .top = 18 \
    }
INLINE void unpack_IQ1_S(words *b, int g, tile_group *w)
{
    const words *codes = fetch_codes(b, g, (codebook){&codes_iq1, 3, indices_IQ1_S}, 1);
    EACH(e, 4)
        expand_iq1(w, e, codes[e], -bits(b, 34 + 2 * g, 15, 1) & BYTES(0x88));
    w->scale = half(b, 0) * 0.125f * odd(bits(b, 34 + 2 * g, 12, 3));
}

INLINE indices indices_IQ1_M(const words *b, int i)
{
    return (indices){b[i], spread(b[8 + i / 2], i % 2 * 16, 4)};
}

#define LAYOUT_IQ1_M                         \
    {                                        \
        .bias = 9, .top = 18, .halves = true \
    }
INLINE void unpack_IQ1_M(words *b, int g, tile_group *w)
{
    const words *codes = fetch_codes(b, g, (codebook){&codes_iq1, 3, indices_IQ1_M}, 1);
    EACH(e, 4)
        expand_iq1(w, e, codes[e], -bits(b, 32 + 2 * g, 4 * e + 3, 1) & BYTES(0x88));
    words scale = bits(b, 49, 4, 4) | bits(b, 51, 4, 4) << 4 | bits(b, 53, 4, 4) << 8 |
                  bits(b, 55, 4, 4) << 12;
    w->scale = halves_to_floats(scale, 0) * 0.125f;
    EACH_HALF(h)
        w->sub[h] = odd(bits(b, 48 + g / 2 * 2, 3 * (g % 2 * 2 + h), 3));
}

/* unpack.h - the types without a vector codebook, a group of a tile at a time.
 *
 * `b` is a step of the tile, transposed: b[i] holds bytes 4i to 4i + 3 of every row. So these read
 * like the decoders of format/quant.c, with four weights of every row in each expression. */
#pragma once
#include "format/codebooks.h"

/* The four bytes from `at` on. */
INLINE words word(const words *b, int at)
{
    return at % 4 ? straddle(b[at / 4], b[at / 4 + 1], at % 4) : b[at / 4];
}

/* `width` bits, starting `bit` bits after byte `at`. They may not cross a multiple of 4 bytes. */
INLINE words bits(const words *b, int at, int bit, int width)
{
    bit += 8 * at;
    return b[bit / 32] >> bit % 32 & ((1u << width) - 1);
}

INLINE floats half(const words *b, int at)
{
    return halves_to_floats(b[at / 4], at / 2 % 2);
}

INLINE floats whole(words v, int offset)
{
    return to_floats((ints)v + offset);
}

INLINE floats odd(words v)
{
    return whole(v + v, 1);
}

/* Moves a field of `width` bits in each byte, and clears the rest. */
INLINE words move_bits(words v, int from, int width, int to)
{
    return (from > to ? v >> (from - to) : v << (to - from)) & BYTES(((1u << width) - 1) << to);
}

/* 16 bytes of low nibbles, then their high nibbles. */
INLINE words nibbles(const words *b, int at, int j)
{
    return move_bits(word(b, at + j % 4 * 4), j / 4 * 4, 4, 0);
}

/* The same, through the codebook of the IQ4 types. */
INLINE words iq4_levels(const words *b, int at, int j)
{
    __m128i levels = _mm_load_si128((const __m128i *)codebook_iq4) ^ _mm_set1_epi8((char)WIDE_BIAS);
    return look_up_nibbles(levels, word(b, at + j % 4 * 4) >> j / 4 * 4);
}

#define LAYOUT_Q2_0                          \
    {                                        \
        .bias = 1, .top = 3, .strided = true \
    }
INLINE void unpack_Q2_0(words *b, int g, tile_group *w)
{
    w->scale = half(b, g / 2 * 18);
    EACH_QUAD(j)
        w->quads[j] = bit_pairs(word(b, g / 2 * 18 + 2 + g % 2 * 8 + j / 4 * 4), j % 4);
}

#define LAYOUT_Q4_0          \
    {                        \
        .bias = 8, .top = 15 \
    }
INLINE void unpack_Q4_0(words *b, int g, tile_group *w)
{
    w->scale = half(b, 18 * g);
    EACH_QUAD(j)
        w->quads[j] = nibbles(b, 18 * g + 2, j);
}

#define LAYOUT_Q4_1                \
    {                              \
        .top = 15, .has_min = true \
    }
INLINE void unpack_Q4_1(words *b, int g, tile_group *w)
{
    w->scale = half(b, 20 * g);
    w->min_scale = half(b, 20 * g + 2);
    EACH_QUAD(j)
        w->quads[j] = nibbles(b, 20 * g + 4, j);
}

#define LAYOUT_Q5_0           \
    {                         \
        .bias = 16, .top = 31 \
    }
INLINE void unpack_Q5_0(words *b, int g, tile_group *w)
{
    w->scale = half(b, 22 * g);
    EACH_QUAD(j)
        w->quads[j] = add_fifth_bits(nibbles(b, 22 * g + 6, j), word(b, 22 * g + 2), j);
}

#define LAYOUT_Q5_1                \
    {                              \
        .top = 31, .has_min = true \
    }
INLINE void unpack_Q5_1(words *b, int g, tile_group *w)
{
    w->scale = half(b, 24 * g);
    w->min_scale = half(b, 24 * g + 2);
    EACH_QUAD(j)
        w->quads[j] = add_fifth_bits(nibbles(b, 24 * g + 8, j), word(b, 24 * g + 4), j);
}

#define LAYOUT_Q8_0                   \
    {                                 \
        .bias = WIDE_BIAS, .top = 255 \
    }
INLINE void unpack_Q8_0(words *b, int g, tile_group *w)
{
    w->scale = half(b, 34 * g);
    EACH_QUAD(j)
        w->quads[j] = word(b, 34 * g + 2 + 4 * j) ^ BYTES(WIDE_BIAS);
}

/* Sub-scales times weights fit in a byte. */
#define LAYOUT_Q2_K                 \
    {                               \
        .top = 45, .two_mins = true \
    }
INLINE void unpack_Q2_K(words *b, int g, tile_group *w)
{
    w->scale = half(b, 80);
    w->min_scale = -half(b, 82);
    w->mins = bits(b, 2 * g, 4, 4) | bits(b, 2 * g, 12, 4) << 16;
    EACH_HALF(h) {
        words sub = bits(b, 2 * g + h, 0, 4);
        EACH(j, QUADS / 2) {
            words quad = bit_pairs(b[4 + g / 4 * 8 + 4 * h + j], g % 4);
            w->quads[4 * h + j] = (words)((half_words)quad * (half_words)(sub | sub << 16));
        }
    }
}

#define LAYOUT_Q3_K                         \
    {                                       \
        .bias = 4, .top = 7, .halves = true \
    }
INLINE void unpack_Q3_K(words *b, int g, tile_group *w)
{
    w->scale = half(b, 108);
    EACH_HALF(h) {
        int x = 2 * g + h;
        words low = bits(b, 96 + x % 8, x / 8 * 4, 4), high = bits(b, 104 + x % 4, x / 4 * 2, 2);
        w->sub[h] = whole(low | high << 4, -32);
    }
    EACH_QUAD(j)
        w->quads[j] = bit_pairs(b[8 + g / 4 * 8 + j], g % 4) | move_bits(b[j], g, 1, 2);
}

INLINE void six_bit_scales(const words *b, int g, tile_group *w)
{
    words sub = g < 4 ? bits(b, 4 + g, 0, 6) : bits(b, 8 + g, 0, 4) | bits(b, g, 6, 2) << 4;
    words min = g < 4 ? bits(b, 8 + g, 0, 6) : bits(b, 8 + g, 4, 4) | bits(b, 4 + g, 6, 2) << 4;
    w->scale = half(b, 0) * whole(sub, 0);
    w->min_scale = -half(b, 2) * whole(min, 0);
}

#define LAYOUT_Q4_K                \
    {                              \
        .top = 15, .has_min = true \
    }
INLINE void unpack_Q4_K(words *b, int g, tile_group *w)
{
    six_bit_scales(b, g, w);
    EACH_QUAD(j)
        w->quads[j] = move_bits(b[4 + g / 2 * 8 + j], g % 2 * 4, 4, 0);
}

#define LAYOUT_Q5_K                \
    {                              \
        .top = 31, .has_min = true \
    }
INLINE void unpack_Q5_K(words *b, int g, tile_group *w)
{
    six_bit_scales(b, g, w);
    EACH_QUAD(j)
        w->quads[j] =
            move_bits(b[12 + g / 2 * 8 + j], g % 2 * 4, 4, 0) | move_bits(b[4 + j], g, 1, 4);
}

#define LAYOUT_Q6_K                           \
    {                                         \
        .bias = 32, .top = 63, .halves = true \
    }
INLINE void unpack_Q6_K(words *b, int g, tile_group *w)
{
    w->scale = half(b, 208);
    EACH_HALF(h)
        w->sub[h] = to_floats((ints)(b[48 + g / 2] << (24 - 16 * (g % 2) - 8 * h)) >> 24);
    EACH_QUAD(j)
        w->quads[j] = move_bits(b[g / 4 * 16 + g % 2 * 8 + j], g / 2 % 2 * 4, 4, 0) |
                      move_bits(b[32 + g / 4 * 8 + j], g % 4 * 2, 2, 4);
}

#define LAYOUT_IQ4_NL                 \
    {                                 \
        .bias = WIDE_BIAS, .top = 255 \
    }
INLINE void unpack_IQ4_NL(words *b, int g, tile_group *w)
{
    w->scale = half(b, 18 * g);
    EACH_QUAD(j)
        w->quads[j] = iq4_levels(b, 18 * g + 2, j);
}

#define LAYOUT_IQ4_XS                 \
    {                                 \
        .bias = WIDE_BIAS, .top = 255 \
    }
INLINE void unpack_IQ4_XS(words *b, int g, tile_group *w)
{
    w->scale = half(b, 0) * whole(bits(b, 4, 4 * g, 4) | bits(b, 2, 2 * g, 2) << 4, -32);
    EACH_QUAD(j)
        w->quads[j] = iq4_levels(b, 8 + 16 * g, j);
}

/* Twice the 4-bit floats in the low nibbles, plus 12. */
INLINE words fp4_levels(words v)
{
    return look_up_nibbles(SIGNED_LEVELS(12, 0, 1, 2, 3, 4, 6, 8, 12), v);
}

/* The scale is 2^(exponent - 128). The two least are subnormal. */
#define LAYOUT_MXFP4          \
    {                         \
        .bias = 12, .top = 24 \
    }
INLINE void unpack_MXFP4(words *b, int g, tile_group *w)
{
    words exponent = bits(b, 17 * g, 0, 8);
    w->scale = (floats)(exponent << 23 | ((words)(exponent == 0) & 1u << 22)) * 0.5f;
    EACH_QUAD(j)
        w->quads[j] = fp4_levels(word(b, 17 * g + 1 + j % 4 * 4) >> j / 4 * 4);
}

/* Moved up by 7 bits, an 8-bit float is an f16 of 1/256 its value. */
#define LAYOUT_NVFP4                          \
    {                                         \
        .bias = 12, .top = 24, .halves = true \
    }
INLINE void unpack_NVFP4(words *b, int g, tile_group *w)
{
    typedef uint8_t bytes __attribute__((vector_size(4 * LANES)));
    const words *block = b + 9 * (size_t)(g / 2);
    words subs = block[0] & BYTES(0x7f) & (words)((bytes)block[0] != 0x7f);
    w->scale = splat(128);
    EACH_HALF(h)
        w->sub[h] = halves_to_floats((h ? subs >> 1 : subs << 7) & 0x3f803f80, g % 2);
    EACH_QUAD(j)
        w->quads[j] = fp4_levels(block[1 + g % 2 * 4 + j / 4 * 2 + j % 2] >> j / 2 % 2 * 4);
}

/* dequant.h - one group of 32 weights of each block type, from shared memory to signed bytes.
 *
 * format/quant.c says what the bytes mean. `at` is the offset of the block and `g` the group within
 * it. Where a field has an offset, such as Q4_0's -8, it is moved to the top of its byte and the
 * sign bit is flipped; the scale then loses the same power of two, which changes no result. */
#pragma once
#include "gpu/lib/portable.h"

/* These turn a column of the table of types into one expression. */
#define IF_TYPE(name, id, weights, bytes) type == TYPE_##name ?
#define THEN_WEAVE(form, weave) (weave) :
#define IS_TYPE(name, id, weights, bytes) || (type == TYPE_##name &&
#define AND_HAS_FORM(form, weave) (form) == wanted)

FN bool has_form(weight_type type, group_form wanted)
{
    return false BLOCK_TYPE_TABLE(IS_TYPE, AND_HAS_FORM);
}

FN group_form form_of(weight_type type)
{
    return has_form(type, FORM_MIN)          ? FORM_MIN
           : has_form(type, FORM_SPLIT)      ? FORM_SPLIT
           : has_form(type, FORM_TWO_MINS)   ? FORM_TWO_MINS
           : has_form(type, FORM_TWO_SCALES) ? FORM_TWO_SCALES
                                             : FORM_PLAIN;
}

/* Some types are cheaper to unpack out of order. For each bit d of this, the highest first, the
 * bytes of words i and i + d have been dealt alternately to both. */
FN int weave_of(weight_type type)
{
    return BLOCK_TYPE_TABLE(IF_TYPE, THEN_WEAVE) 0;
}

FN void deal_bytes(uint32_t words[8], int apart, uint32_t to_first, uint32_t to_second)
{
    UNROLL
    for (int i = 0; i < 8; i++) {
        if (i & apart)
            continue;
        uint32_t first = words[i], second = words[i | apart];
        words[i] = pick_bytes(first, second, to_first);
        words[i | apart] = pick_bytes(first, second, to_second);
    }
}

FN void weave(uint32_t words[8], int how)
{
    UNROLL
    for (int apart = 4; apart; apart /= 2)
        if (how & apart)
            deal_bytes(words, apart, 0x5140, 0x7362);
}

FN void unweave(uint32_t words[8], int how)
{
    UNROLL
    for (int apart = 1; apart <= 4; apart *= 2)
        if (how & apart)
            deal_bytes(words, apart, 0x6420, 0x7531);
}

/* The products that make `scale` and `min` are exact, so a group dot still rounds once. */
typedef struct {
    uint32_t w[8];
    float scale, min, upper_scale;
    int sub[2];
} unpacked;

#define BYTES(x) (0x01010101u * (x))
#define UNPACK(type) FN void unpack_##type(unpacked *u, int at, int g, const uint32_t *book)

/* What a group has beside its scale, in one word. An f16 leaves a float's low bits free. */
FN uint32_t second_factor(group_form form, const unpacked *u)
{
    return form == FORM_TWO_SCALES ? bits_of(u->upper_scale)
           : form == FORM_TWO_MINS ? bits_of(u->min) | (uint32_t)(u->sub[0] | u->sub[1] << 4)
                                   : bits_of(u->min);
}

/* The sums of the halves of a group of activations, as bytes: what each leaves over 16, and then
 * each divided by 16. */
FN uint32_t half_sums(int low, int high)
{
    return (uint32_t)((low & 15) | (high & 15) << 8 | (low >> 4 & 255) << 16) |
           (uint32_t)(high >> 4) << 24;
}

/* The sum of sub[half] * q. */
FN float mins_dot(int low_sub, int high_sub, uint32_t sums)
{
    uint32_t subs = (uint32_t)(low_sub | high_sub << 8);
    return (float)dot4(subs, sums, 16 * dot4(subs << 16, sums, 0));
}

/* ---- Loads. Most blocks are aligned to two bytes only, and MXFP4's to one. */

FN uint32_t u8_at(int at)
{
    return smem()[at];
}

FN uint32_t u16_at(int at)
{
    return *(const uint16_t *)(smem() + at);
}

FN uint32_t u32_at(int at)
{
    return *(const uint32_t *)(smem() + at);
}

FN float half_at(int at)
{
    return half_to_float((uint16_t)u16_at(at));
}

/* The words at `at`, moved up by `left` bits, which may be negative. What moves in is arbitrary. */
FN void shifted_words_at(uint32_t *out, int at, int left, int count)
{
    int bit = at * 8 - left;
    const uint32_t *aligned = (const uint32_t *)smem() + (bit >> 5);
    UNROLL
    for (int i = 0; i < count; i++)
        out[i] = funnel_right(aligned[i], aligned[i + 1], bit);
}

/* The same for 0 <= left < 8, from words that do not depend on it. */
FN void raised_words_at(uint32_t *out, int at, int left, int count)
{
    const uint32_t *aligned = (const uint32_t *)smem() + ((at - 1) >> 2);
    UNROLL
    for (int i = 0; i < count; i++)
        out[i] = funnel_left(aligned[i], aligned[i + 1], left - at * 8);
}

FN void words_at(uint32_t *out, int at, int count)
{
    shifted_words_at(out, at, 0, count);
}

FN uint32_t word_at(int at)
{
    return u16_at(at) | u16_at(at + 2) << 16;
}

FN word_pair pair_at(int at)
{
    return *(const word_pair *)(smem() + at);
}

FN word_quad quad_at(int at)
{
    return *(const word_quad *)(smem() + at);
}

/* ---- Fields */

FN uint32_t rotate_left(uint32_t word, int by)
{
    return funnel_right(word, word, -by);
}

FN uint32_t byte_of(uint32_t word, int index)
{
    return pick_bytes(word, 0, 0x4440 + index);
}

/* Bits 0 to 3 go to the lowest bit of each byte. */
FN uint32_t spread_bits(uint32_t bits)
{
    return (bits & 15) * 0x00204081 & BYTES(1);
}

/* 0xff in byte i if sign 4 * half + i is set. */
FN uint32_t sign_mask(uint32_t seven, int half, uint32_t eighth)
{
    return byte_signs(half ? seven * 0x00020408 + (eighth << 31) : seven * 0x10204080);
}

FN int odd(uint32_t x)
{
    return (int)(2 * x + 1);
}

/* Eight nibbles choose among four levels and, with bit 2, four others. */
FN void pick_levels(uint32_t *w, uint32_t nibbles, uint32_t levels, uint32_t others)
{
    w[0] = pick_bytes(in_register(levels), others, nibbles);
    w[1] = pick_bytes(in_register(levels), others, nibbles >> 16);
}

/* Four copies of seven signs, side by side, have each sign at bit 2 of its nibble. */
FN void iq2_levels(uint32_t *w, uint32_t entry, uint32_t seven, uint32_t eighth)
{
    uint32_t signs = seven * 0x00810204 + (eighth << 30);
    pick_levels(w, entry | (signs & BYTES(0x44)), 0x002b1908, 0x00d5e7f8);
}

/* Each nibble is looked up in both halves of the sixteen levels, and its bit 3 picks one. The four
 * words give w[i] and w[i + apart], for each i without that bit. */
FN void nibble_levels(uint32_t *w, const uint32_t *words, int apart, word_quad levels)
{
    UNROLL
    for (int i = 0; i < 4; i++) {
        uint32_t side = in_register(0x32103210) | (words[i] >> 1 & BYTES(0x44)), below[2], above[2];
        int to = i + i / apart * apart;
        pick_levels(below, words[i] & BYTES(0x77), levels.v[0], levels.v[1]);
        pick_levels(above, words[i] & BYTES(0x77), levels.v[2], levels.v[3]);
        w[to] = pick_bytes(below[0], above[0], side);
        w[to + apart] = pick_bytes(below[1], above[1], side >> 16);
    }
}

FN void iq4_levels(uint32_t *w, const uint32_t *words)
{
    word_quad levels = {{0xbfad9881, 0xf6eaddcf, 0x26190d01, 0x71594535}};
    nibble_levels(w, words, 4, levels);
}

/* A quarter of the value of an 8-bit float. Moved up by 7 bits, it is an f16 of 1/256 its value. */
FN float quarter_of_fp8(uint32_t bits)
{
    return bits == 0x7f ? 0 : half_to_float((uint16_t)(bits << 7 & 0x3f80)) * 64;
}

FN void five_bit_levels(uint32_t *w, int at)
{
    uint32_t words[5];
    words_at(words, at, 5);
    UNROLL
    for (int i = 0; i < 8; i++)
        w[i] = (words[1 + i % 4] >> i / 4 * 4 & BYTES(15)) | spread_bits(words[0] >> 4 * i) << 4;
}

/* The scales and the low nibbles of Q4_K and Q5_K. */
FN void k_nibbles(unpacked *u, int at, int g, int nibbles_at)
{
    word_quad head = quad_at(at);
    uint32_t a = head.v[1] >> g % 4 * 8, b = head.v[2] >> g % 4 * 8, c = head.v[3] >> g % 4 * 8;
    uint32_t sub = g < 4 ? a & 63 : (c & 15) | (a >> 2 & 48);
    uint32_t min = g < 4 ? b & 63 : (c >> 4 & 15) | (b >> 2 & 48);
    u->scale = half_to_float((uint16_t)head.v[0]) * (float)(int)sub;
    u->min = half_to_float((uint16_t)(head.v[0] >> 16)) * -(float)(int)min;
    UNROLL
    for (int h = 0; h < 2; h++) {
        word_quad nibbles = quad_at(at + nibbles_at + g / 2 * 32 + 16 * h);
        UNROLL
        for (int i = 0; i < 4; i++)
            u->w[4 * h + i] = nibbles.v[i] >> g % 2 * 4 & BYTES(15);
    }
}

/* ---- The types */

/* With its low bit flipped, a field is the negative of its weight. */
UNPACK(Q2_0)
{
    uint32_t words[2];
    words_at(words, at + 2 + 8 * g, 2);
    u->scale = half_at(at) * -0x1p-6f;
    UNROLL
    for (int i = 0; i < 8; i++)
        u->w[i] = (words[i / 4] << (6 - i % 4 * 2) & BYTES(0xc0)) ^ in_register(BYTES(0x40));
}

UNPACK(Q4_0)
{
    uint32_t words[4];
    words_at(words, at + 2, 4);
    u->scale = half_at(at) * 0x1p-4f;
    UNROLL
    for (int i = 0; i < 8; i++)
        u->w[i] = (words[i % 4] << (i < 4 ? 4 : 0) & BYTES(0xf0)) ^ BYTES(0x80);
}

UNPACK(Q4_1)
{
    UNROLL
    for (int i = 0; i < 8; i++)
        u->w[i] = u32_at(at + 4 + i % 4 * 4) >> i / 4 * 4 & BYTES(15);
    u->scale = half_to_float((uint16_t)u32_at(at));
    u->min = half_to_float((uint16_t)(u32_at(at) >> 16));
}

UNPACK(Q5_0)
{
    five_bit_levels(u->w, at + 2);
    u->scale = half_at(at) * 0x1p-3f;
    UNROLL
    for (int i = 0; i < 8; i++)
        u->w[i] = u->w[i] << 3 ^ BYTES(0x80);
}

UNPACK(Q5_1)
{
    five_bit_levels(u->w, at + 4);
    u->scale = half_at(at);
    u->min = half_at(at + 2);
}

UNPACK(Q8_0)
{
    words_at(u->w, at + 2, 8);
    u->scale = half_at(at);
}

/* Sub-scales times weights fit in a byte. */
UNPACK(Q2_K)
{
    uint32_t subs = u16_at(at + 2 * g), scales = u32_at(at + 80);
    UNROLL
    for (int i = 0; i < 8; i++)
        u->w[i] = (u32_at(at + 16 + g / 4 * 32 + 4 * i) >> g % 4 * 2 & BYTES(3)) *
                  (subs >> i / 4 * 8 & 15);
    u->sub[0] = (int)(subs >> 4 & 15);
    u->sub[1] = (int)(subs >> 12);
    u->scale = half_to_float((uint16_t)scales);
    u->min = -half_to_float((uint16_t)(scales >> 16));
}

UNPACK(Q3_K)
{
    uint32_t high[8], low[8];
    shifted_words_at(high, at, 7 - g, 8);
    shifted_words_at(low, at + 32 + g / 4 * 32, 5 - g % 4 * 2, 8);
    UNROLL
    for (int i = 0; i < 8; i++)
        u->w[i] = (low[i] & BYTES(0x60)) | (~high[i] & BYTES(0x80));
    uint32_t subs = (u16_at(at + 96 + g % 4 * 2) >> g / 4 * 4 & 0x0f0f) |
                    (u16_at(at + 104 + g % 2 * 2) >> g / 2 * 2 & 0x0303) << 4;
    u->sub[0] = (int)(subs & 255) - 32;
    u->sub[1] = (int)(subs >> 8) - 32;
    u->scale = half_at(at + 108) * 0x1p-5f;
}

UNPACK(Q4_K)
{
    k_nibbles(u, at, g, 16);
}

UNPACK(Q5_K)
{
    k_nibbles(u, at, g, 48);
    UNROLL
    for (int h = 0; h < 2; h++) {
        word_quad high = quad_at(at + 16 + 16 * h);
        UNROLL
        for (int i = 0; i < 4; i++)
            u->w[4 * h + i] |= rotate_left(high.v[i], 4 - g) & BYTES(0x10);
    }
}

/* Groups that share bytes read the same words, which then do not compete for a bank. */
UNPACK(Q6_K)
{
    uint32_t high[8], low[8], subs = u16_at(at + 192 + 2 * g);
    shifted_words_at(low, at + g / 4 * 64 + g % 2 * 32, g / 2 % 2 * -4, 8);
    raised_words_at(high, at + 128 + g / 4 * 32, 6 - g % 4 * 2, 8);
    UNROLL
    for (int i = 0; i < 8; i++)
        u->w[i] =
            (low[i] << 2 & BYTES(0x3c)) | ((high[i] & BYTES(0xc0)) ^ in_register(BYTES(0x80)));
    u->sub[0] = (int8_t)subs;
    u->sub[1] = (int8_t)(subs >> 8);
    u->scale = half_at(at + 208) * 0x1p-2f;
}

UNPACK(IQ1_S)
{
    uint32_t codes = word_at(at + 2 + 4 * g), fields = u16_at(at + 34 + 2 * g);
    uint32_t levels = fields >> 15 ? 0x0007fff7 : 0x000901f9;
    UNROLL
    for (int k = 0; k < 4; k++) {
        uint32_t entry = book[byte_of(codes, k) | (fields >> 3 * k & 7) << 8];
        u->w[2 * k] = pick_bytes(levels, 0, entry);
        u->w[2 * k + 1] = pick_bytes(levels, 0, entry >> 16);
    }
    u->scale = half_at(at) * 0x1p-3f * (float)odd(fields >> 12 & 7);
}

UNPACK(IQ1_M)
{
    uint32_t codes = word_at(at + 4 * g), high = u16_at(at + 32 + 2 * g);
    UNROLL
    for (int k = 0; k < 4; k++) {
        uint32_t entry = book[byte_of(codes, k) | (high >> 4 * k & 7) << 8];
        pick_levels(u->w + 2 * k, entry | (high >> (4 * k + 3) & 1) * BYTES(0x44), 0x000901f9,
                    0x0007fff7);
    }
    word_pair tail = pair_at(at + 48);
    uint32_t subs = u16_at(at + 48 + g / 2 * 2) >> g % 2 * 6;
    uint32_t scale = (tail.v[0] >> 12 & 15) | (tail.v[0] >> 24 & 0xf0) | (tail.v[1] >> 4 & 0xf00) |
                     (tail.v[1] >> 16 & 0xf000);
    u->sub[0] = odd(subs & 7);
    u->sub[1] = odd(subs >> 3 & 7);
    u->scale = half_to_float((uint16_t)scale) * 0x1p-3f;
}

/* In the next two and IQ3_XXS, the eighth sign makes the count of minuses even. */
UNPACK(IQ2_XXS)
{
    uint32_t words[2];
    words_at(words, at + 2 + 8 * g, 2);
    UNROLL
    for (int k = 0; k < 4; k++) {
        uint32_t seven = words[1] >> 7 * k & 127;
        iq2_levels(u->w + 2 * k, book[byte_of(words[0], k)], seven, count_bits(seven));
    }
    u->scale = half_at(at) * 0x1p-3f * (float)odd(words[1] >> 28);
}

UNPACK(IQ2_XS)
{
    uint32_t fields[2], subs = u8_at(at + 66 + g);
    words_at(fields, at + 2 + 8 * g, 2);
    UNROLL
    for (int k = 0; k < 4; k++) {
        uint32_t field = fields[k / 2] >> k % 2 * 16, seven = field >> 9 & 127;
        iq2_levels(u->w + 2 * k, book[field & 511], seven, count_bits(seven));
    }
    u->sub[0] = odd(subs & 15);
    u->sub[1] = odd(subs >> 4);
    u->scale = half_at(at) * 0x1p-3f;
}

UNPACK(IQ2_S)
{
    uint32_t codes = word_at(at + 2 + 4 * g), signs = word_at(at + 34 + 4 * g);
    uint32_t high = u8_at(at + 66 + g), subs = u8_at(at + 74 + g);
    UNROLL
    for (int k = 0; k < 4; k++)
        iq2_levels(u->w + 2 * k, book[byte_of(codes, k) | (high << (8 - 2 * k) & 0x300)],
                   byte_of(signs & BYTES(127), k), signs >> (8 * k + 7));
    u->sub[0] = odd(subs & 15);
    u->sub[1] = odd(subs >> 4);
    u->scale = half_at(at) * 0x1p-3f;
}

UNPACK(IQ3_XXS)
{
    uint32_t codes[2], tail = word_at(at + 66 + 4 * g);
    words_at(codes, at + 2 + 8 * g, 2);
    UNROLL
    for (int i = 0; i < 8; i++) {
        uint32_t seven = tail >> i / 2 * 7 & 127, sizes = book[byte_of(codes[i / 4], i % 4)];
        uint32_t mask = sign_mask(seven, i % 2, count_bits(seven));
        u->w[i] = (sizes & ~mask) | ((0x01010100 - sizes) & mask); /* no size is 0 */
    }
    u->scale = half_at(at) * 0x1p-2f * (float)odd(tail >> 28);
}

UNPACK(IQ3_S)
{
    uint32_t codes[2], high = u8_at(at + 66 + g), signs = word_at(at + 74 + 4 * g);
    words_at(codes, at + 2 + 8 * g, 2);
    UNROLL
    for (int i = 0; i < 8; i++) { /* the sizes are odd, so flipping seven bits negates */
        uint32_t mask =
            sign_mask(byte_of(signs & BYTES(127), i / 2), i % 2, signs >> (i / 2 * 8 + 7));
        u->w[i] =
            book[byte_of(codes[i / 4], i % 4) | (high << (8 - i) & 256)] ^ (mask & BYTES(0xfe));
    }
    u->scale = half_at(at) * (float)odd(u8_at(at + 106 + g / 2) >> g % 2 * 4 & 15);
}

UNPACK(IQ4_NL)
{
    uint32_t words[4];
    words_at(words, at + 2, 4);
    iq4_levels(u->w, words);
    u->scale = half_at(at);
}

UNPACK(IQ4_XS)
{
    word_pair head = pair_at(at), low = pair_at(at + 8 + 16 * g), high = pair_at(at + 16 + 16 * g);
    const uint32_t words[4] = {low.v[0], low.v[1], high.v[0], high.v[1]};
    iq4_levels(u->w, words);
    int sub = (int)((head.v[1] >> 4 * g & 15) | (head.v[0] >> (16 + 2 * g) & 3) << 4) - 32;
    u->scale = half_to_float((uint16_t)head.v[0]) * (float)sub;
}

/* The levels are twice the 4-bit floats. The two least scales are subnormal. */
UNPACK(MXFP4)
{
    uint32_t words[4];
    word_quad levels = {{0x03020100, 0x0c080604, 0xfdfeff00, 0xf4f8fafc}};
    words_at(words, at + 1, 4);
    nibble_levels(u->w, words, 4, levels);
    u->scale = float_of(MAX(u8_at(at) << 23, 1u << 22)) * 0.5f;
}

/* Here they are four times. Constants that two types share would take registers in every type. */
UNPACK(NVFP4)
{
    uint32_t words[4], subs = u16_at(at + 2 * g);
    word_quad levels = {{0x06040200, 0x18100c08, 0xfafcfe00, 0xe8f0f4f8}};
    UNROLL
    for (int i = 0; i < 4; i++)
        words[i] = u32_at(at + 4 + 16 * g + 4 * i);
    nibble_levels(u->w, words, 2, levels);
    u->scale = quarter_of_fp8(subs & 255);
    u->upper_scale = quarter_of_fp8(subs >> 8);
}

/* Group g of the row at offset `row`, woven. Call it with a constant type. */
FN unpacked unpack(weight_type type, int row, unsigned g, const uint32_t *book)
{
    unpacked u = {{0}, 0, 0, 0, {0, 0}};
    switch (type) {
#define UNPACK_CASE(name, id, weights, bytes)                                   \
    case TYPE_##name:                                                           \
        unpack_##name(&u, row + (int)(g / ((weights) / QUANT_GROUP)) * (bytes), \
                      (int)(g % ((weights) / QUANT_GROUP)), book);              \
        break;
        BLOCK_TYPES(UNPACK_CASE)
    default:
        break;
    }
    return u;
}

/* Runs FOR_TYPE(constant), a macro of the caller's, for the block type that `type` holds. */
#define TYPE_CASE(name, id, weights, bytes) \
    case TYPE_##name:                       \
        FOR_TYPE(TYPE_##name);              \
        break;
#define WITH_CONSTANT_TYPE(type) \
    switch (type) {              \
        BLOCK_TYPES(TYPE_CASE)   \
    default:                     \
        break;                   \
    }

/* quant.c - one plain decoder per block type. `b` is a block and `g` a group within it. */
#include "format/quant.h"

#include <math.h>

#include "format/codebooks.h"
#include "format/half.h"

#define TYPE_ROW(name, id, weights, bytes) {#name, id, weights, bytes},
const type_info type_table[TYPE_COUNT] = {FLOAT_TYPES(TYPE_ROW) BLOCK_TYPES(TYPE_ROW)};

bool type_from_gguf(uint32_t id, weight_type *type)
{
    for (*type = 0; *type < TYPE_COUNT; (*type)++)
        if ((uint32_t)type_table[*type].gguf_id == id)
            return true;
    return false;
}

/* ---- Fields that several types share. `i` counts weights from the start of the block. */

/* Unrolled, so that the fields' places are constants: every token's embedding comes through here.
 */
#define EACH_WEIGHT(i)                                                                     \
    _Pragma("GCC unroll 32") for (int i = QUANT_GROUP * (g & 7), left = QUANT_GROUP; left; \
                                  left--, i++)

static uint16_t u16(const uint8_t *b)
{
    return (uint16_t)(b[0] | b[1] << 8);
}

static float half(const uint8_t *b)
{
    return f16_to_float(u16(b));
}

/* Field `index` of a run of fields of `width` bits, at most 8, from the lowest bit up. */
static inline int field(const uint8_t *b, int index, int width)
{
    int at = index * width, crosses = at % 8 + width > 8;
    return (crosses ? u16(b + at / 8) : b[at / 8]) >> at % 8 & ((1 << width) - 1);
}

/* Runs of `run` low nibbles, each followed by the same bytes' high nibbles. */
static inline int nibble(const uint8_t *b, int run, int i)
{
    return b[i / (2 * run) * run + i % run] >> 4 * (i / run % 2) & 15;
}

static int two_bits(const uint8_t *b, int i)
{
    return b[i / 128 * 32 + i % 32] >> 2 * (i / 32 % 4) & 3;
}

static int one_bit(const uint8_t *b, int i)
{
    return b[i % 32] >> i / 32 & 1;
}

static int sign(int bit)
{
    return 1 - 2 * bit;
}

/* Seven stored signs; the eighth makes their count even. */
static int sign_of_seven(int stored, int i)
{
    return sign((stored | __builtin_parity((unsigned)stored) << 7) >> i % 8 & 1);
}

static int odd(int x)
{
    return 2 * x + 1;
}

/* Sets the scales and the min of Q4_K and Q5_K, and returns the group's sub-scale. */
static int six_bit_scales(const uint8_t *b, int g, weight_group *w)
{
    w->scale = half(b);
    w->min_scale = half(b + 2);
    w->min[0] = w->min[1] = -(g < 4 ? b[8 + g] & 63 : (b[8 + g] >> 4) + 16 * (b[4 + g] >> 6));
    w->has_min = true;
    return g < 4 ? b[4 + g] & 63 : (b[8 + g] & 15) + 16 * (b[g] >> 6);
}

/* Twice the value of a 4-bit float: a sign, two bits of exponent and one of mantissa. */
static int twice_fp4(int bits)
{
    int exponent = bits >> 1 & 3, mantissa = bits & 1;
    return sign(bits >> 3) * (exponent ? (2 + mantissa) << (exponent - 1) : mantissa);
}

/* 512 times that of an 8-bit float with no sign, four bits of exponent and three of mantissa. As
 * in ggml, its NaN counts as 0. */
static int scaled_fp8(int bits)
{
    int exponent = bits >> 3 & 15, mantissa = bits & 7;
    return bits == 0x7f ? 0 : exponent ? (8 + mantissa) << (exponent - 1) : mantissa;
}

/* ---- The types */

static void group_Q2_0(const uint8_t *b, int g, weight_group *w)
{
    w->scale = half(b);
    EACH_WEIGHT(i)
        w->k[i % QUANT_GROUP] = field(b + 2, i, 2) - 1;
}

static void group_Q4_0(const uint8_t *b, int g, weight_group *w)
{
    w->scale = half(b);
    EACH_WEIGHT(i)
        w->k[i] = nibble(b + 2, 16, i) - 8;
}

static void group_Q4_1(const uint8_t *b, int g, weight_group *w)
{
    *w = (weight_group){.scale = half(b), .min_scale = half(b + 2), .min = {1, 1}, .has_min = true};
    EACH_WEIGHT(i)
        w->k[i] = nibble(b + 4, 16, i);
}

static void group_Q5_0(const uint8_t *b, int g, weight_group *w)
{
    w->scale = half(b);
    EACH_WEIGHT(i)
        w->k[i] = nibble(b + 6, 16, i) + 16 * field(b + 2, i, 1) - 16;
}

static void group_Q5_1(const uint8_t *b, int g, weight_group *w)
{
    *w = (weight_group){.scale = half(b), .min_scale = half(b + 2), .min = {1, 1}, .has_min = true};
    EACH_WEIGHT(i)
        w->k[i] = nibble(b + 8, 16, i) + 16 * field(b + 4, i, 1);
}

static void group_Q8_0(const uint8_t *b, int g, weight_group *w)
{
    w->scale = half(b);
    EACH_WEIGHT(i)
        w->k[i] = (b[2 + i] ^ 128) - 128;
}

static void group_Q2_K(const uint8_t *b, int g, weight_group *w)
{
    *w = (weight_group){.scale = half(b + 80), .min_scale = half(b + 82), .has_min = true};
    EACH_WEIGHT(i) {
        w->k[i % QUANT_GROUP] = (b[i / 16] & 15) * two_bits(b + 16, i);
        w->min[i / 16 % 2] = -(b[i / 16] >> 4);
    }
}

static void group_Q3_K(const uint8_t *b, int g, weight_group *w)
{
    w->scale = half(b + 108);
    EACH_WEIGHT(i) {
        int x = i / 16, sub = nibble(b + 96, 8, x) + 16 * (b[104 + x % 4] >> 2 * (x / 4) & 3) - 32;
        w->k[i % QUANT_GROUP] = sub * (two_bits(b + 32, i) + 4 * one_bit(b, i) - 4);
    }
}

static void group_Q4_K(const uint8_t *b, int g, weight_group *w)
{
    int sub = six_bit_scales(b, g, w);
    EACH_WEIGHT(i)
        w->k[i % QUANT_GROUP] = sub * nibble(b + 16, 32, i);
}

static void group_Q5_K(const uint8_t *b, int g, weight_group *w)
{
    int sub = six_bit_scales(b, g, w);
    EACH_WEIGHT(i)
        w->k[i % QUANT_GROUP] = sub * (nibble(b + 48, 32, i) + 16 * one_bit(b + 16, i));
}

static void group_Q6_K(const uint8_t *b, int g, weight_group *w)
{
    w->scale = half(b + 208);
    EACH_WEIGHT(i) {
        int sub = (b[192 + i / 16] ^ 128) - 128;
        w->k[i % QUANT_GROUP] = sub * (nibble(b, 64, i) + 16 * two_bits(b + 128, i) - 32);
    }
}

static void group_IQ1_S(const uint8_t *b, int g, weight_group *w)
{
    const uint8_t *fields = b + 34 + 2 * g;
    w->scale = half(b) / 8;
    EACH_WEIGHT(i) {
        int x = b[2 + i / 8] + 256 * field(fields, i / 8 % 4, 3), sub = odd(field(fields, 4, 3));
        w->k[i % QUANT_GROUP] = sub * (8 * codebook_iq1[x][i % 8] + sign(field(fields, 15, 1)));
    }
}

static void group_IQ1_M(const uint8_t *b, int g, weight_group *w)
{
    int scale = b[49] >> 4 | (b[51] & 0xf0) | (b[53] >> 4) << 8 | (b[55] & 0xf0) << 8;
    w->scale = f16_to_float((uint16_t)scale) / 8;
    EACH_WEIGHT(i) {
        int x = field(b + 32, i / 8, 4), sub = odd(field(b + 48 + 2 * (i / 64), i / 16 % 4, 3));
        w->k[i % QUANT_GROUP] =
            sub * (8 * codebook_iq1[b[i / 8] + 256 * (x & 7)][i % 8] + sign(x >> 3));
    }
}

static void group_IQ2_XXS(const uint8_t *b, int g, weight_group *w)
{
    const uint8_t *codes = b + 2 + 8 * g, *signs = codes + 4;
    w->scale = half(b) / 8;
    for (int i = 0; i < QUANT_GROUP; i++)
        w->k[i] = odd(field(signs, 7, 4)) * codebook_iq2_xxs[codes[i / 8]][i % 8] *
                  sign_of_seven(field(signs, i / 8, 7), i);
}

static void group_IQ2_XS(const uint8_t *b, int g, weight_group *w)
{
    w->scale = half(b) / 8;
    EACH_WEIGHT(i) {
        int x = u16(b + 2 + 2 * (i / 8)), sub = odd(field(b + 66, i / 16, 4));
        w->k[i % QUANT_GROUP] = sub * codebook_iq2_xs[x & 511][i % 8] * sign_of_seven(x >> 9, i);
    }
}

static void group_IQ2_S(const uint8_t *b, int g, weight_group *w)
{
    w->scale = half(b) / 8;
    EACH_WEIGHT(i) {
        int x = b[2 + i / 8] + 256 * field(b + 66, i / 8, 2), sub = odd(field(b + 74, i / 16, 4));
        w->k[i % QUANT_GROUP] = sub * codebook_iq2_s[x][i % 8] * sign(field(b + 34, i, 1));
    }
}

static void group_IQ3_XXS(const uint8_t *b, int g, weight_group *w)
{
    const uint8_t *codes = b + 2 + 8 * g, *signs = b + 66 + 4 * g;
    w->scale = half(b) / 4;
    for (int i = 0; i < QUANT_GROUP; i++)
        w->k[i] = odd(field(signs, 7, 4)) * codebook_iq3_xxs[codes[i / 4]][i % 4] *
                  sign_of_seven(field(signs, i / 8, 7), i);
}

static void group_IQ3_S(const uint8_t *b, int g, weight_group *w)
{
    w->scale = half(b);
    EACH_WEIGHT(i) {
        int x = b[2 + i / 4] + 256 * field(b + 66, i / 4, 1), sub = odd(field(b + 106, g, 4));
        w->k[i % QUANT_GROUP] = sub * codebook_iq3_s[x][i % 4] * sign(field(b + 74, i, 1));
    }
}

static void group_IQ4_NL(const uint8_t *b, int g, weight_group *w)
{
    w->scale = half(b);
    EACH_WEIGHT(i)
        w->k[i] = (int)codebook_iq4[nibble(b + 2, 16, i)];
}

static void group_IQ4_XS(const uint8_t *b, int g, weight_group *w)
{
    int sub = field(b + 4, g, 4) + 16 * field(b + 2, g, 2) - 32;
    w->scale = half(b);
    EACH_WEIGHT(i)
        w->k[i % QUANT_GROUP] = sub * codebook_iq4[nibble(b + 8, 16, i)];
}

static void group_MXFP4(const uint8_t *b, int g, weight_group *w)
{
    w->scale = ldexpf(1, b[0] - 128);
    EACH_WEIGHT(i)
        w->k[i] = twice_fp4(nibble(b + 1, 16, i));
}

static void group_NVFP4(const uint8_t *b, int g, weight_group *w)
{
    w->scale = 0x1p-10f;
    EACH_WEIGHT(i)
        w->k[i % QUANT_GROUP] = scaled_fp8(b[i / 16]) * twice_fp4(nibble(b + 4, 8, i));
}

void quant_group(weight_type type, const uint8_t *row, size_t g, weight_group *out)
{
#define DECODER(name, id, weights, bytes) [TYPE_##name] = group_##name,
    static void (*const decoders[])(const uint8_t *, int, weight_group *) = {BLOCK_TYPES(DECODER)};
    size_t groups = (size_t)type_table[type].block_weights / QUANT_GROUP;
    out->has_min = false;
    decoders[type](row + g / groups * (size_t)type_table[type].block_bytes, (int)(g % groups), out);
}

void quant_decode(weight_type type, const uint8_t *row, size_t count, float *out)
{
    if (type == TYPE_F32) {
        memcpy(out, row, count * sizeof *out);
    } else if (TYPE_IS_FLOAT(type)) {
        for (size_t i = 0; i < count; i++)
            out[i] = type == TYPE_F16 ? half(row + 2 * i) : bf16_to_float(u16(row + 2 * i));
    } else {
        for (size_t g = 0; g < count / QUANT_GROUP; g++, out += QUANT_GROUP) {
            weight_group w;
            quant_group(type, row, g, &w);
            for (int i = 0; i < QUANT_GROUP; i++) {
                int min = w.has_min ? w.min[i / 16] : 0;
                out[i] = w.scale * (float)w.k[i] + (w.has_min ? w.min_scale * (float)min : 0);
            }
        }
    }
}

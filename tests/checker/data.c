/* data.c - seeded inputs and weights, ordinary and extreme. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/system.h"

#include "checker.h"
#include "format/half.h"

static uint64_t random_state;

void random_restart(uint64_t seed)
{
    random_state = seed;
}

/* Steele, Lea and Flood's SplitMix64. */
uint64_t random_bits(void)
{
    uint64_t z = random_state += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
}

int random_below(int limit)
{
    return (int)(random_bits() % (uint64_t)limit);
}

/* Near enough: a sum of four uniform values. */
float random_normal(void)
{
    uint64_t bits = random_bits();
    int sum = 0;
    for (int i = 0; i < 4; i++)
        sum += (int)(bits >> 16 * i & 0xffff) - 0x8000;
    return (float)sum / 37837;
}

const char *const input_kind_names[INPUT_KINDS] = {
    "normal", "outliers", "any scale", "saturated", "ties", "tiny", "not finite",
};

/* `shared` is a random number that the values of a group have in common. */
static float input_value(input_kind kind, size_t i, int shared)
{
    static const float not_finite[] = {NAN, INFINITY, -INFINITY};
    static const float tiny[] = {0, 0x1p-140f, 0x1p-126f, 0x1p-66f, 0x1p-65f};
    switch (kind) {
    case INPUT_OUTLIERS:
        return random_normal() * (random_below(50) ? 1.f : 1000.f);
    case INPUT_ANY_SCALE:
        return ldexpf(random_normal(), shared % 275 - 149);
    case INPUT_SATURATED:
        return (shared % 3 ? shared % 3 == 1 : random_below(2)) ? 3.f : -3.f;
    case INPUT_TIES:
        return i % QUANT_GROUP ? (float)random_below(254) - 126.5f : 127;
    case INPUT_TINY:
        return random_normal() * tiny[shared % (int)COUNT_OF(tiny)];
    case INPUT_NOT_FINITE:
        return random_below(500) ? random_normal() : not_finite[shared % 3];
    default:
        return random_normal();
    }
}

void fill_input(input_kind kind, float *x, size_t count)
{
    int shared = 0;
    for (size_t i = 0; i < count; i++) {
        shared = i % QUANT_GROUP ? shared : random_below(1 << 30);
        x[i] = input_value(kind, i, shared);
    }
}

const char *const weights_kind_names[WEIGHTS_KINDS] = {"sane", "any scale", "extreme"};

/* Where a block keeps its f16 scales, and about how large its integers are. */
static const struct {
    int at, count;
    float size;
} scales[TYPE_COUNT] = {
    [TYPE_Q2_0] = {0, 1, 1},    [TYPE_Q4_0] = {0, 1, 5},      [TYPE_Q5_0] = {0, 1, 9},
    [TYPE_Q5_1] = {0, 2, 18},   [TYPE_Q8_0] = {0, 1, 74},     [TYPE_Q3_K] = {108, 1, 43},
    [TYPE_Q4_K] = {0, 2, 320},  [TYPE_Q5_K] = {0, 2, 650},    [TYPE_Q6_K] = {208, 1, 1400},
    [TYPE_IQ1_M] = {48, 1, 8},  [TYPE_IQ2_XXS] = {0, 1, 55},  [TYPE_IQ2_XS] = {0, 1, 55},
    [TYPE_IQ2_S] = {0, 1, 55},  [TYPE_IQ3_XXS] = {0, 1, 150}, [TYPE_IQ3_S] = {0, 1, 150},
    [TYPE_IQ4_NL] = {0, 1, 70}, [TYPE_IQ4_XS] = {0, 1, 1300}, [TYPE_Q4_1] = {0, 2, 9},
    [TYPE_Q2_K] = {80, 2, 18},  [TYPE_IQ1_S] = {0, 1, 8},
};

static uint16_t any_finite_half(void)
{
    return (uint16_t)((random_below(16) ? random_below(0x7c00) : 0) | random_below(2) << 15);
}

static void fill_block(weights_kind kind, weight_type type, uint8_t *block)
{
    static const uint8_t extremes[] = {0x00, 0xff, 0x80, 0x7f};
    size_t bytes = (size_t)type_table[type].block_bytes;
    for (size_t at = 0; at < bytes; at += 8)
        memcpy(block + at, &(uint64_t){random_bits()}, MIN(bytes - at, 8));
    if (kind == WEIGHTS_EXTREME)
        memset(block, extremes[random_below(COUNT_OF(extremes))], bytes);
    /* The FP4 types have scales of one byte. Beyond 2^100, like an infinite f16, one may give an
     * infinity on one device and a NaN on another. */
    if (type == TYPE_MXFP4)
        block[0] = (uint8_t)(kind == WEIGHTS_ANY_SCALE ? random_below(229) : 118 + random_below(4));
    for (int i = 0; type == TYPE_NVFP4 && kind != WEIGHTS_ANY_SCALE && i < 4; i++)
        block[i] = (uint8_t)random_below(8);
    for (int i = 0; i < scales[type].count; i++) {
        uint8_t *at = block + scales[type].at + 2 * (size_t)i;
        uint16_t scale = kind == WEIGHTS_ANY_SCALE
                             ? any_finite_half()
                             : float_to_f16(random_normal() * 0.02f / scales[type].size);
        if (type != TYPE_IQ1_M)
            memcpy(at, &scale, sizeof scale);
        else /* a nibble at the top of each of four words */
            for (int n = 0; n < 4; n++)
                at[2 * n + 1] = (uint8_t)((at[2 * n + 1] & 15) | (scale >> 4 * n & 15) << 4);
    }
}

static void fill_float(weights_kind kind, weight_type type, uint8_t *to)
{
    float value = random_normal() * 0.02f;
    if (kind == WEIGHTS_ANY_SCALE)
        value = type == TYPE_F16 ? f16_to_float(any_finite_half())
                                 : ldexpf(value, random_below(180) - 140);
    uint32_t bits = type == TYPE_F32   ? bits_of(value)
                    : type == TYPE_F16 ? float_to_f16(value)
                                       : bits_of(value) >> 16;
    memcpy(to, &bits, (size_t)type_table[type].block_bytes);
}

void fill_weights(weights_kind kind, weight_type type, uint8_t *weights, size_t count)
{
    size_t bytes = type_bytes(type, count);
    for (size_t at = 0; at < bytes; at += (size_t)type_table[type].block_bytes)
        (TYPE_IS_FLOAT(type) ? fill_float : fill_block)(kind, type, weights + at);
}

enum { GUARD = 64 << 10 }; /* a multiple of any page size */

void *guarded_alloc(size_t bytes)
{
    size_t usable = ROUND_UP(bytes, GUARD);
    uint8_t *start = pages_alloc(usable + GUARD, "a case", &(error){0});
    if (!start || !pages_forbid(start + usable, GUARD)) {
        fputs("checker: out of memory\n", stderr);
        exit(1);
    }
    return start + usable - bytes;
}

void guarded_free(void *memory, size_t bytes)
{
    size_t usable = ROUND_UP(bytes, GUARD);
    pages_free((uint8_t *)memory + bytes - usable, usable + GUARD);
}

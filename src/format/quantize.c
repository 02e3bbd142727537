/* quantize.c - round to nearest. A block's largest value sets its scale, and the levels are chosen
 * against that scale as stored, after its rounding to f16. */
#include "format/quantize.h"

#include <assert.h>
#include <math.h>

#include "format/half.h"

static bool store_half(float value, uint8_t *out)
{
    uint16_t half = float_to_f16(value);
    memcpy(out, &half, sizeof half);
    return (half & 0x7c00) != 0x7c00;
}

/* The value of greatest magnitude. Compared as bits, so a NaN beats every number. */
static float extreme(const float x[QUANT_GROUP])
{
    int32_t most = 0;
    for (int i = 0; i < QUANT_GROUP; i++)
        most = MAX(most, (int32_t)(bits_of(x[i]) & 0x7fffffff));
    for (int i = 0; i < QUANT_GROUP; i++)
        if (bits_of(x[i]) == (uint32_t)most)
            return x[i];
    return -float_of((uint32_t)most);
}

/* Stores `scale` at the start of `block`, and gives each value its nearest level. */
static bool choose_levels(const float *restrict x, float scale, int lowest, int highest,
                          uint8_t *block, int *restrict levels)
{
    if (!store_half(scale, block))
        return false;
    float stored = f16_to_float(float_to_f16(scale)), inverse = stored != 0 ? 1 / stored : 0;
    for (int i = 0; i < QUANT_GROUP; i++) {
        /* The sum has no bits below 1, so the addition rounds, and the loop vectorises. */
        int level = (int)(x[i] * inverse + 0x1.8p23f) - 0xc00000;
        levels[i] = MIN(MAX(level, lowest), highest);
    }
    return true;
}

static bool encode_q8_0(const float *x, uint8_t *block)
{
    int levels[QUANT_GROUP];
    if (!choose_levels(x, fabsf(extreme(x)) / 127, -127, 127, block, levels))
        return false;
    for (int i = 0; i < QUANT_GROUP; i++)
        block[2 + i] = (uint8_t)levels[i];
    return true;
}

/* The levels run from -8 to 7. The scale's sign puts the extreme value on the longer side. */
static bool encode_q4_0(const float *x, uint8_t *block)
{
    int levels[QUANT_GROUP];
    if (!choose_levels(x, extreme(x) / -8, -8, 7, block, levels))
        return false;
    for (int i = 0; i < QUANT_GROUP / 2; i++)
        block[2 + i] = (uint8_t)((levels[i] + 8) | (levels[i + QUANT_GROUP / 2] + 8) << 4);
    return true;
}

bool quant_encode(weight_type type, const float *values, size_t count, uint8_t *out)
{
    bool ok = true;
    if (type == TYPE_F32) {
        memcpy(out, values, count * sizeof *values);
        for (size_t i = 0; i < count; i++)
            ok &= isfinite(values[i]) != 0;
    } else if (type == TYPE_F16) {
        for (size_t i = 0; i < count; i++)
            ok &= store_half(values[i], out + 2 * i);
    } else {
        assert(type == TYPE_Q8_0 || type == TYPE_Q4_0);
        for (size_t i = 0; i < count; i += QUANT_GROUP, out += type_table[type].block_bytes)
            ok &= (type == TYPE_Q8_0 ? encode_q8_0 : encode_q4_0)(values + i, out);
    }
    return ok;
}

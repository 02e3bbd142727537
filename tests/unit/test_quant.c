/* test_quant.c - the decoders against ggml's values, the 16-bit floats, and the encoders. */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "../random.h"
#include "format/half.h"
#include "format/quantize.h"
#include "format/safetensors.h"

#include <cmocka.h>

static const safetensor *part(const safetensors *s, weight_type type, const char *suffix)
{
    char name[64];
    snprintf(name, sizeof name, "%s.%s", type_table[type].name, suffix);
    const safetensor *t = safetensors_find(s, name);
    assert_non_null(t);
    return t;
}

static void every_type_decodes_exactly(void **state)
{
    (void)state;
    error err;
    safetensors *s = safetensors_open(GOLDEN "/quant-blocks.safetensors", &err);
    assert_non_null(s);
    assert_int_equal(TYPE_COUNT, 25);
    for (weight_type type = 0; type < TYPE_COUNT; type++) {
        const safetensor *blocks = part(s, type, "blocks"), *values = part(s, type, "values");
        assert_int_equal(type_bytes(type, values->count), blocks->bytes);
        float *decoded = test_malloc(values->bytes), expected;
        quant_decode(type, blocks->data, values->count, decoded);
        for (size_t i = 0; i < values->count; i++) {
            memcpy(&expected, values->data + i * sizeof expected, sizeof expected);
            if (decoded[i] != expected)
                fail_msg("%s weight %zu: %a, not %a", type_table[type].name, i, decoded[i],
                         expected);
        }
        test_free(decoded);
    }
    safetensors_close(s);
}

static void every_half_has_its_value_and_comes_back(void **state)
{
    (void)state;
    for (uint16_t h = 0; h < 0x7c00; h++) {
        int exponent = h >> 10, mantissa = h & 0x3ff;
        float value = ldexpf((float)(exponent ? 1024 + mantissa : 2 * mantissa), exponent - 25);
        assert_int_equal(bits_of(f16_to_float(h)), bits_of(value));
        assert_int_equal(bits_of(f16_to_float(h | 0x8000)), bits_of(-value));
        assert_int_equal(float_to_f16(value), h);
        assert_int_equal(float_to_f16(-value), h | 0x8000);
    }
    assert_true(f16_to_float(0xfc00) == -INFINITY);
    assert_int_equal(float_to_f16(-INFINITY), 0xfc00);
    assert_int_equal(float_to_f16(1e30f), 0x7c00);
    assert_int_equal(float_to_f16(0x1p-149f), 0);
    assert_true(isnan(f16_to_float(float_to_f16(float_of(0x7f800001)))));
}

/* Each boundary between two halves, and the floats on either side of it. */
static void floats_round_to_the_nearest_even_half(void **state)
{
    (void)state;
    for (uint16_t h = 0; h < 0x7c00; h++) {
        float next = h == 0x7bff ? 65536 : f16_to_float(h + 1), tie = (f16_to_float(h) + next) / 2;
        assert_int_equal(float_to_f16(nextafterf(tie, 0)), h);
        assert_int_equal(float_to_f16(tie), h + (h & 1));
        assert_int_equal(float_to_f16(nextafterf(tie, INFINITY)), h + 1);
    }
}

static void check_nearest_levels(weight_type type, const float *x, int lowest, int highest)
{
    uint8_t block[2 + QUANT_GROUP];
    weight_group w;
    assert_true(quant_encode(type, x, QUANT_GROUP, block));
    quant_group(type, block, 0, &w);
    float largest = 0;
    for (int i = 0; i < QUANT_GROUP; i++) {
        largest = fmaxf(largest, fabsf(x[i]));
        for (int k = lowest; k <= highest; k++)
            assert_true(fabsf(x[i] - w.scale * (float)w.k[i]) <=
                        fabsf(x[i] - w.scale * (float)k) + 1e-4f * fabsf(w.scale));
    }
    assert_true(fabsf(w.scale) == f16_to_float(float_to_f16(largest / (float)-lowest)));
}

static void blocks_take_the_nearest_levels(void **state)
{
    (void)state;
    uint64_t seed = 0x300020001;
    for (int round = 0; round < 2000; round++) {
        float x[QUANT_GROUP];
        for (int i = 0; i < QUANT_GROUP;
             i++) /* from zero, through subnormal scales, to large ones */
            x[i] = round ? ldexpf((float)random_fraction(&seed) - 0.5f, round % 48 - 30) : 0;
        check_nearest_levels(TYPE_Q8_0, x, -127, 127);
        check_nearest_levels(TYPE_Q4_0, x, -8, 7);
    }
}

static void values_that_do_not_fit_are_refused(void **state)
{
    (void)state;
    const weight_type types[] = {TYPE_F32, TYPE_F16, TYPE_Q8_0, TYPE_Q4_0};
    const float values[] = {NAN, -NAN, INFINITY, -INFINITY, -1e9f};
    uint8_t out[QUANT_GROUP * sizeof(float)];
    for (size_t t = 0; t < COUNT_OF(types); t++)
        for (size_t v = 0; v < COUNT_OF(values); v++) {
            float x[QUANT_GROUP] = {1, values[v], 2};
            bool fits = types[t] == TYPE_F32 && isfinite(values[v]);
            assert_int_equal(quant_encode(types[t], x, QUANT_GROUP, out), fits);
        }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_type_decodes_exactly),
        cmocka_unit_test(every_half_has_its_value_and_comes_back),
        cmocka_unit_test(floats_round_to_the_nearest_even_half),
        cmocka_unit_test(blocks_take_the_nearest_levels),
        cmocka_unit_test(values_that_do_not_fit_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

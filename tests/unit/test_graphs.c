/* A card keeps the recordings of the windows that it runs most. */
#include "golden.h"

enum { COMMON_KEY = 1, RARE_KEYS = 500 };

static void count_recording(void *count)
{
    ++*(int *)count;
}

static void run(device *d, uint32_t key, int *recordings)
{
    d->ops->run(d, key, count_recording, recordings);
    assert_ok(d->ops->finish(d, &err));
}

static void rare_windows_do_not_push_out_a_common_one(void **state)
{
    (void)state;
    golden g;
    golden_open(&g, "qwen35moe-tiny");
    golden_load(&g, "emu", 1);
    device *d = engine_device(g.engine);

    int common = 0, rare = 0;
    for (uint32_t i = 1; i <= RARE_KEYS; i++) {
        run(d, COMMON_KEY, &common);
        run(d, COMMON_KEY + i, &rare);
    }
    assert_int_equal(common, 1);
    assert_int_equal(rare, RARE_KEYS);
    run(d, COMMON_KEY + 1, &rare); /* was dropped long ago */
    assert_int_equal(rare, RARE_KEYS + 1);
    golden_close(&g);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rare_windows_do_not_push_out_a_common_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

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
    device *d = golden_device(g.engine);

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

/* Any of the sequences may have up to seven drafts, keep any of them, and draft again or not. */
static void four_sequences_with_drafts_never_run_out(void **state)
{
    (void)state;
    golden g;
    golden_open(&g, "qwen35moe-tiny");
    golden_load(&g, "emu", 4);
    device *d = golden_device(g.engine);

    int recordings[2] = {0, 0};
    for (int round = 0; round < 2; round++) {
        uint32_t key = 0;
        for (int spans = 1; spans <= 4; spans++) {
            run(d, ++key, &recordings[round]); /* a chain of drafts */
            for (int rows = spans; rows <= spans * MAX_WINDOW; rows++)
                for (int picks = -1; picks <= spans;
                     picks++) /* the model's, then the draft layer's */
                    run(d, ++key, &recordings[round]);
        }
    }
    assert_true(recordings[0] > 300);
    assert_int_equal(recordings[1], 0);
    golden_close(&g);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rare_windows_do_not_push_out_a_common_one),
        cmocka_unit_test(four_sequences_with_drafts_never_run_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* The planner's split of the misses, against a link and a CPU of known speed. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#define LANES 32
#include "gpu/moe/balance.h"

enum { WINDOWS = 4000, MOST_MISSES = 20 };

static routing_state state;

/* The link takes 1 - share for an expert, and the CPU takes share. */
static float wait_for(int host, int misses, float share)
{
    return fmaxf((float)host * (1 - share), (float)(misses - host) * share);
}

static float shortest_wait(int misses, float share)
{
    float least = INFINITY;
    for (int host = 0; host <= misses; host++)
        least = fminf(least, wait_for(host, misses, share));
    return least;
}

static int count_far(float share, int misses)
{
    int host = 0, keys[MAX_EXPERTS];
    for (int i = 0; i < misses; i++)
        keys[i] = miss_key(i, 1);
    for (int i = 0; i < misses; i++)
        host += pcie_takes(share, 0, keys, misses, keys[i]);
    return host;
}

/* The waits of many windows, over the shortest possible. */
static float slowness(float measured, float real)
{
    float waited = 0, least = 0;
    for (int window = 0; window < WINDOWS; window++) {
        int misses = window * 7 % MOST_MISSES;
        float split_bias = split_bias_of(&state, 0), share = biased_share(measured, split_bias);
        int host = count_far(share, misses);
        begin_feedback(&state, 0, split_bias, share, host && host < misses);
        if ((float)host < (float)misses * real)
            note_late_cpu(&state);
        waited += wait_for(host, misses, real);
        least += shortest_wait(misses, real);
    }
    return waited / least;
}

static void a_true_share_gives_the_shortest_wait(void **unused)
{
    (void)unused;
    for (int i = 0; i <= 64; i++)
        for (int misses = 0; misses < 100; misses++) {
            float share = (float)i / 64;
            assert_true(wait_for(count_far(share, misses), misses, share) ==
                        shortest_wait(misses, share));
        }
}

/* Against every way to split them. Times are in sixths, so that all sums are exact. */
static void misses_of_many_rows_get_the_shortest_wait(void **unused)
{
    (void)unused;
    static const int rows[] = {9, 1, 300, 2, 2, 40, 1, 5, 17, 3};
    enum { MISSES = COUNT_OF(rows) };
    int keys[MISSES];
    for (int i = 0; i < MISSES; i++)
        keys[i] = miss_key(i, rows[i]);
    for (int step = 0; step <= 64; step++) {
        float share = (float)step / 64, waits[1 << MISSES], least = INFINITY;
        int chosen = 0;
        for (int host = 0; host < 1 << MISSES; host++) {
            int link = 0, cpu = 0;
            for (int i = 0; i < MISSES; i++)
                if (host >> i & 1)
                    link += 6;
                else
                    cpu += 5 + rows[i];
            waits[host] = fmaxf((float)link * (1 - share), (float)cpu * share);
            least = fminf(least, waits[host]);
        }
        for (int i = 0; i < MISSES; i++)
            chosen |= pcie_takes(share, 0, keys, MISSES, keys[i]) << i;
        assert_true(waits[chosen] == least);
    }
}

static void a_wrong_share_is_corrected(void **unused)
{
    (void)unused;
    static const float measured_and_real[][2] = {{0.55f, 0.55f}, {0.55f, 0.72f}, {0.55f, 0.38f},
                                                 {0.05f, 0.05f}, {0.8f, 0.9f},   {0.2f, 0.3f}};
    for (size_t i = 0; i < COUNT_OF(measured_and_real); i++) {
        state = (routing_state){0};
        assert_true(slowness(measured_and_real[i][0], measured_and_real[i][1]) < 1.03f);
    }
}

static void a_cpu_that_was_stalled_gets_its_share_back(void **unused)
{
    (void)unused;
    slowness(0.8f, 0.999f);
    assert_true(slowness(0.8f, 0.8f) < 1.03f);
}

static void the_link_takes_more_when_the_cpu_has_other_work(void **unused)
{
    (void)unused;
    const int keys[] = {miss_key(0, 1), miss_key(1, 1)};
    assert_false(pcie_takes(0.5f, 0, keys, 2, keys[0]));
    assert_true(pcie_takes(0.5f, 2 * cost_on_cpu(keys[0]), keys, 2, keys[0]));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_link_takes_more_when_the_cpu_has_other_work),
        cmocka_unit_test(a_true_share_gives_the_shortest_wait),
        cmocka_unit_test(misses_of_many_rows_get_the_shortest_wait),
        cmocka_unit_test(a_wrong_share_is_corrected),
        cmocka_unit_test(a_cpu_that_was_stalled_gets_its_share_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Which row of defaults a card gets, and when timings are believed. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>

#include "bench/contest.h"
#include "device/card_defaults.h"

static void a_card_gets_the_row_of_its_architecture_and_system(void **state)
{
    (void)state;
    static const struct {
        const char *architecture, *system, *row;
        bool asks_much;
    } cards[] = {
        {"sm_75", "Linux", "sm_", true},
        {"sm_120", "Linux", "sm_", true},
        {"gfx906", "Linux", "gfx", true},
        {"gfx1201", "Linux", "gfx", true},
        {"sm_86", "Windows", "sm_", true},
        {"gfx1100", "Windows", "gfx", true},
        {"xe2", "Linux", "xe", false},
        {"xe2", "WSL", "xe", false},
        {"sm_86", "WSL", "", true},
        {"emu64", "WSL", "emu", true},
        {"unheard-of", "Linux", "", false},
        {"", "Linux", "", false},
        {"sycl_cpu", "Linux", "sycl_cpu", true},
    };
    for (size_t i = 0; i < COUNT_OF(cards); i++) {
        const card_defaults *row = card_defaults_for(cards[i].architecture, cards[i].system);
        assert_string_equal(row->architecture, cards[i].row);
        assert_int_equal(row->decode.graphs, cards[i].asks_much);
        assert_true(row->decode.host_experts);
        bool trusted = (!strcmp(cards[i].row, "sm_") && !strcmp(cards[i].system, "Linux")) ||
                       !strcmp(cards[i].row, "emu");
        assert_int_equal(row->decode.checked_handshake, !trusted);
        assert_true(row->prompt.chunk > 0 && *row->prompt.source && *row->decode.source);
    }
}

static void only_a_gain_beyond_the_spread_wins(void **state)
{
    (void)state;
    contest clear = {4, {{100, 102, 101, 101}, {90, 92, 91, 91}}};
    assert_true(contest_won_by(&clear, CHALLENGER));
    assert_false(contest_won_by(&clear, HOLDER));
    assert_float_equal(contest_gain(&clear), 10.0 / 101, 1e-6);
    assert_float_equal(contest_spread(&clear), 2.0 / 101, 1e-6);

    contest unfinished = {3, {{100, 102, 101}, {90, 92, 91}}};
    contest noisy = {4, {{100, 100, 100, 130}, {95, 96, 97, 98}}};
    contest slight = {4, {{100, 100, 100, 100}, {99.5, 99.5, 99.5, 99.5}}};
    contest one_bad_run = {4, {{100, 100, 100, 100}, {50, 50, 50, 100}}};
    assert_true(contest_leads(&(contest){0}, CHALLENGER));
    assert_true(contest_leads(&unfinished, CHALLENGER) && contest_leads(&noisy, CHALLENGER));
    assert_false(contest_won_by(&unfinished, CHALLENGER) || contest_won_by(&noisy, CHALLENGER));
    assert_false(contest_leads(&slight, CHALLENGER) || contest_leads(&one_bad_run, CHALLENGER));
}

static void noise_alone_seldom_wins(void **state)
{
    (void)state;
    enum { CONTESTS = 10000 };
    uint64_t random = 1;
    int wins = 0;
    for (int i = 0; i < CONTESTS; i++) {
        contest c = {.rounds = CONTEST_ROUNDS};
        for (int j = 0; j < 2 * CONTEST_ROUNDS; j++) {
            random = random * 6364136223846793005 + 1442695040888963407;
            c.seconds[j % 2][j / 2] = 1 + 0.3 * (double)(random >> 11) * 0x1p-53;
        }
        wins += contest_won_by(&c, CHALLENGER);
    }
    assert_in_range(wins, 0, CONTESTS / 70);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_card_gets_the_row_of_its_architecture_and_system),
        cmocka_unit_test(only_a_gain_beyond_the_spread_wins),
        cmocka_unit_test(noise_alone_seldom_wins),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

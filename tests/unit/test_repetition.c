/* Which replies count as stuck, and when. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "text/repetition.h"

enum { LONG_REPLY = 7000 };

/* The length at which a reply is cut, or 0. Every `changes` tokens, one is new. */
static int cut_at(int period, int changes)
{
    repetition_watch watch = {0};
    for (int n = 1; n <= LONG_REPLY; n++)
        if (repetition_step(&watch, n % changes ? n % period : LONG_REPLY + n))
            return n;
    return 0;
}

static void test_a_passage_is_cut_after_2000_repeated_tokens(void **state)
{
    (void)state;
    assert_int_equal(cut_at(1, LONG_REPLY), 2001);
    assert_int_equal(cut_at(700, LONG_REPLY), 2700);
}

static void test_a_long_passage_is_cut_at_its_third_time(void **state)
{
    (void)state;
    assert_int_equal(cut_at(LONGEST_PASSAGE, LONG_REPLY), 3 * LONGEST_PASSAGE);
}

static void test_a_reply_that_moves_on_is_not_cut(void **state)
{
    (void)state;
    assert_int_equal(cut_at(5, 1900), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_passage_is_cut_after_2000_repeated_tokens),
        cmocka_unit_test(test_a_long_passage_is_cut_at_its_third_time),
        cmocka_unit_test(test_a_reply_that_moves_on_is_not_cut),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

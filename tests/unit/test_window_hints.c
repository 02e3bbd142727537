/* A window's n-gram rows are asked for while the disk is in use, and cost nothing otherwise. */
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "engine/ngram_hints.h"
#include "golden.h"

static long blocks_read, hints_given;

/* These two stand in for the C library's. */
int getrusage(__rusage_who_t who, struct rusage *usage)
{
    (void)who;
    *usage = (struct rusage){.ru_inblock = blocks_read};
    return 0;
}

int madvise(void *addr, size_t len, int advice)
{
    hints_given += advice == MADV_WILLNEED;
    return (int)syscall(SYS_madvise, addr, len, advice);
}

static long hints_for(ngram_hints *h, const golden *g, int tokens)
{
    hints_given = 0;
    for (int i = 0; i < tokens; i++)
        ngram_hints_for_decode(h, g->prompt, i % g->prompt_length);
    return hints_given;
}

static void hints_follow_the_disk(void **state)
{
    (void)state;
    golden g;
    golden_open(&g, "qwen4exp-tiny");
    const ngram_shape *shape = &g.model->shape.ngram;
    int rows = (shape->longest - 1) * shape->heads_per_length;
    assert_true(rows > 0);
    blocks_read = 1000; /* by loading */
    ngram_hints *h = ngram_hints_new(g.model, 1, &err);
    assert_ok(h);
    assert_int_equal(hints_for(h, &g, 10), 0);
    blocks_read++;
    assert_int_equal(hints_for(h, &g, 200), 200 * rows);
    blocks_read++;
    assert_int_equal(hints_for(h, &g, 1000), 256 * rows);
    ngram_hints_free(h);
    golden_close(&g);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(hints_follow_the_disk)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

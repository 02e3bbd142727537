/* NVIDIA's runtime with two cards of the fake driver, which one thread calls in turn. */
#include <setjmp.h>
#include <stdarg.h>

#include "base/system.h"
#include "gpu/runtime.h"

#include <cmocka.h>

enum { HALF = LARGEST_PAGE, BYTES = 2 * HALF };

extern const gpu_runtime hearth_gpu_runtime;
static const gpu_runtime *const runtime = &hearth_gpu_runtime;
static gpu *cards[2];
static uint8_t *pages;

static int open_cards(void **state)
{
    (void)state;
    error err;
    char why[256];
    assert_true(environment_set("FAKE_CARDS", "64,64", &err));
    assert_non_null(pages = pages_alloc(BYTES, "a test", &err));
    for (int i = 0; i < 2; i++)
        assert_non_null(cards[i] = runtime->open(i, &(gpu_facts){0}, why, sizeof why));
    return 0;
}

static int close_cards(void **state)
{
    (void)state;
    for (int i = 0; i < 2; i++) {
        assert_null(runtime->fault(cards[i]));
        runtime->close(cards[i], false);
    }
    pages_free(pages, BYTES);
    return 0;
}

static void bytes_cross_through_pages_that_one_has_pinned(void **state)
{
    (void)state;
    static uint8_t sent[BYTES], received[BYTES];
    uint8_t *vram[2];
    for (int i = 0; i < BYTES; i++)
        sent[i] = (uint8_t)(i % 251);
    for (int i = 0; i < 2; i++)
        assert_non_null(vram[i] = runtime->alloc(cards[i], BYTES, false));
    assert_non_null(runtime->pin(cards[0], pages, BYTES, true));
    runtime->copy(cards[0], QUEUE_MAIN, vram[0], sent, BYTES);
    runtime->follow(cards[0], QUEUE_SIDE);
    runtime->copy(cards[0], QUEUE_SIDE, pages, vram[0], BYTES);
    runtime->wait(cards[0], QUEUE_SIDE);
    runtime->copy(cards[1], QUEUE_MAIN, vram[1], pages, HALF);
    runtime->copy(cards[1], QUEUE_MAIN, vram[1] + HALF, vram[1], HALF);
    runtime->copy(cards[1], QUEUE_MAIN, pages + HALF, vram[1] + HALF, HALF);
    runtime->copy(cards[1], QUEUE_MAIN, received, pages, BYTES);
    runtime->wait(cards[1], QUEUE_MAIN);
    assert_memory_equal(received, sent, HALF);
    assert_memory_equal(received + HALF, sent, HALF);
    runtime->unpin(cards[0], pages);
    for (int i = 0; i < 2; i++)
        runtime->release(cards[i], vram[i], false);
}

static void pages_that_another_card_has_pinned_are_refused(void **state)
{
    (void)state;
    assert_non_null(runtime->pin(cards[0], pages, HALF, true));
    assert_null(runtime->pin(cards[1], pages, BYTES, true));
    assert_null(runtime->pin(cards[1], pages, HALF, true));
    runtime->unpin(cards[0], pages);
    assert_non_null(runtime->pin(cards[1], pages, BYTES, true));
    runtime->unpin(cards[1], pages);
}

static void vram_is_counted_and_refused_for_each_card(void **state)
{
    (void)state;
    size_t free_bytes[2], total;
    void *most = runtime->alloc(cards[0], 40 * MIB, false);
    assert_null(runtime->alloc(cards[0], 40 * MIB, false));
    for (int i = 0; i < 2; i++)
        runtime->memory(cards[i], &free_bytes[i], &total);
    assert_int_equal(free_bytes[1] - free_bytes[0], 40 * MIB);
    assert_true(free_bytes[1] < total); /* what the kernels' first launches take is gone already */
    runtime->release(cards[0], most, false);
}

/* Only in a new context do the kernels' first launches take VRAM. */
static bool reopens_anew(bool resets)
{
    char why[256];
    gpu_facts facts;
    runtime->close(cards[0], resets);
    assert_non_null(cards[0] = runtime->open(0, &facts, why, sizeof why));
    return facts.launch_bytes;
}

static void a_context_lasts_until_a_close_resets_it(void **state)
{
    (void)state;
    assert_true(reopens_anew(true));
    assert_false(reopens_anew(false));
    assert_false(reopens_anew(false));
    assert_true(reopens_anew(true));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bytes_cross_through_pages_that_one_has_pinned),
        cmocka_unit_test(pages_that_another_card_has_pinned_are_refused),
        cmocka_unit_test(vram_is_counted_and_refused_for_each_card),
        cmocka_unit_test(a_context_lasts_until_a_close_resets_it),
    };
    return cmocka_run_group_tests(tests, open_cards, close_cards);
}

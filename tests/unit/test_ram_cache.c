/* The RAM cache's pins, its reading ahead, and the reads that a layer waits for. */

#include "base/thread.h"
#include "experts/ram_cache.h"
#include "golden.h"

enum { EVICTED = 10, MOST_EXPERTS = 128 };

static const uint8_t *pin_nothing(void *context, uint8_t *pages, size_t bytes)
{
    (void)context, (void)pages, (void)bytes;
    return NULL;
}

static void a_wanted_read_stops_the_reading_ahead_until_it_is_resumed(void **state)
{
    (void)state;
    static stored_expert table[MOST_EXPERTS];
    arena memory = {0};
    expert_cache cache;
    model *m = model_open(golden_path("qwen35moe-tiny", "model.gguf"), NULL, &err);
    assert_ok(m && expert_cache_start(&cache, m, SIZE_MAX, -1, &memory, &err));
    ram_cache_config config = {.cache = &cache,
                               .ram_bytes =
                                   cache.bytes, /* too few for all, so VRAM's are not copied */
                               .table = table,
                               .timeout = 30,
                               .pin = pin_nothing};
    ram_cache *s = ram_cache_new(&config, &err);
    assert_ok(s && ram_cache_load(s, true, NULL, &err));
    ram_cache_read_ahead(s);
    for (int expert = 0; expert < EVICTED; expert++)
        ram_cache_left_vram(s, expert);

    const fed_expert *ready;
    ram_cache_feed(s, &(int){0}, 1, 0);
    assert_int_equal(ram_cache_next(s, false, &ready), 1);
    assert_int_equal(ram_cache_next(s, false, &ready), 0);
    assert_int_equal(ram_cache_count(s).reads, 1);
    assert_int_equal(ram_cache_count(s).ahead_read, 0);

    ram_cache_read_ahead(s);
    double deadline = clock_seconds() + config.timeout;
    for (int expert = 0; expert < EVICTED; expert++)
        for (; !ram_cache_has(s, expert); thread_sleep(0.001))
            assert_true(clock_seconds() < deadline);
    assert_int_equal(ram_cache_count(s).ahead_read, EVICTED - 1);
    ram_cache_free(s);
    arena_free(&memory);
    model_close(m);
}

static const uint8_t *pin_within(void *room, uint8_t *pages, size_t bytes)
{
    *(int64_t *)room -= (int64_t)bytes;
    return *(int64_t *)room >= 0 ? pages : NULL;
}

static void the_hottest_experts_outside_vram_are_pinned(void **state)
{
    (void)state;
    enum { IN_VRAM = 4 };
    static stored_expert table[MOST_EXPERTS];
    arena memory = {0};
    expert_cache cache;
    model *m = model_open(golden_path("qwen35moe-tiny", "model.gguf"), "none", &err);
    assert_ok(m && expert_cache_start(&cache, m, SIZE_MAX, IN_VRAM, &memory, &err));
    assert_int_equal(cache.n_classes, 1);
    int experts = model_blocks(m) * cache.stride;
    for (int e = 0; e < experts; e++)
        cache.scores[e] = (float)e;
    int64_t room = (int64_t)expert_cache_bytes_for(m, -1);
    ram_cache_config config = {.cache = &cache,
                               .unlent_slots = IN_VRAM,
                               .ram_bytes = SIZE_MAX,
                               .prefers_all = true,
                               .table = table,
                               .timeout = 30,
                               .pin = pin_within,
                               .context = &room};
    ram_cache *s = ram_cache_new(&config, &err);
    assert_ok(s && ram_cache_load(s, true, NULL, &err));

    int pinned = 0;
    for (int e = 0; e < experts; e++) {
        assert_true(ram_cache_has(s, e));
        pinned += (int)table[e].ready;
    }
    assert_in_range(pinned, 1, experts - IN_VRAM - 1);
    for (int e = experts - IN_VRAM - pinned; e < experts - IN_VRAM; e++) {
        matrix down = expert_at(&m->experts[e / cache.stride], e % cache.stride).down;
        assert_true(table[e].ready);
        assert_memory_equal(table[e].parts[DOWN], down.data, matrix_bytes(down));
    }
    ram_cache_free(s);
    arena_free(&memory);
    model_close(m);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_wanted_read_stops_the_reading_ahead_until_it_is_resumed),
        cmocka_unit_test(the_hottest_experts_outside_vram_are_pinned),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

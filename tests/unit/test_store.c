/* The store's reading ahead, and the reads that a layer waits for. */
#include <unistd.h>

#include "base/reader.h"
#include "experts/store.h"
#include "golden.h"

enum { EVICTED = 10, MOST_EXPERTS = 128 };

static host_block take_block(void *memory, size_t bytes, error *fault)
{
    uint8_t *block = ARENA_NEW(memory, uint8_t, bytes + DISK_PAGE, fault);
    return (host_block){block + -(uintptr_t)block % DISK_PAGE, NULL};
}

static disk_counters counted(expert_store *s)
{
    device_counters counters;
    store_count(s, &counters);
    return counters.disk;
}

static void a_wanted_read_stops_the_reading_ahead_until_it_is_resumed(void **state)
{
    (void)state;
    static stored_expert table[MOST_EXPERTS];
    arena memory = {0};
    expert_cache cache;
    model *m = model_open(golden_path("qwen35moe-tiny", "model.gguf"), NULL, &err);
    assert_ok(m && cache_start(&cache, m, SIZE_MAX, -1, &memory, &err));
    store_config config = {.cache = &cache,
                           .ram_bytes = cache.bytes, /* too few for all, so VRAM's are not copied */
                           .table = table,
                           .patience = 30,
                           .take_block = take_block,
                           .context = &memory};
    expert_store *s = store_new(&config, &err);
    assert_ok(s);
    store_read_ahead(s);
    for (int expert = 0; expert < EVICTED; expert++)
        store_left_vram(s, expert);

    const fed_expert *ready;
    store_feed(s, &(int){0}, 1, 0);
    assert_int_equal(store_next(s, false, &ready), 1);
    assert_int_equal(store_next(s, false, &ready), 0);
    assert_int_equal(counted(s).reads, 1);
    assert_int_equal(counted(s).ahead_read, 0);

    store_read_ahead(s);
    double deadline = clock_seconds() + config.patience;
    for (int expert = 0; expert < EVICTED; expert++)
        for (; !store_has(s, expert); usleep(1000))
            assert_true(clock_seconds() < deadline);
    assert_int_equal(counted(s).ahead_read, EVICTED - 1);
    store_free(s);
    arena_free(&memory);
    model_close(m);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_wanted_read_stops_the_reading_ahead_until_it_is_resumed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

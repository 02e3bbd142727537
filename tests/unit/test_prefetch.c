/* When a long prompt's misses are copied, and from what length on. */

#include "experts/guesses.h"
#include "experts/prefetch.h"
#include "golden.h"

/* A card that only notes what its side queue has waited for. */
static struct {
    prefetcher prefetch;
    int layers_issued, layers_awaited, copies;
} seen;

static void note_follow(device *d, device_queue queue)
{
    (void)d;
    if (queue == QUEUE_SIDE)
        seen.layers_awaited = seen.layers_issued;
}

static void check_copy(device *d, void *to, const void *from, size_t bytes)
{
    (void)d, (void)from;
    const prefetcher *p = &seen.prefetch;
    size_t at = (size_t)((uint8_t *)to - p->buffers[p->layer % p->n_buffers]);
    assert_in_range(at, 0, prefetch_buffer_bytes(p->cache->model) - bytes);
    assert_int_equal(seen.layers_awaited, MAX(p->layer + 1 - p->n_buffers, 0));
    seen.copies++;
}

static void a_copy_waits_for_its_buffers_last_reader_and_no_later_one(void **state)
{
    (void)state;
    static const card_ops ops = {.follow = note_follow, .start_copy = check_copy};
    static device card = {.card = &ops};
    static expert_store store;
    arena memory = {0};
    expert_cache cache;
    model *m = model_open(golden_path("qwen35moe-tiny", "model.gguf"), NULL, &err);
    assert_ok(m && expert_cache_start(&cache, m, SIZE_MAX, 0, &memory, &err));
    store.model = m;
    static upload_queue uploads = {.device = &card, .store = &store};
    uint8_t *block = ARENA_NEW(&memory, uint8_t, 3 * prefetch_buffer_bytes(m), &err);
    for (int n_buffers = 1; n_buffers <= MOST_PREFETCH_BUFFERS; n_buffers++) {
        seen.prefetch = (prefetcher){.cache = &cache, .uploads = &uploads};
        seen.layers_issued = seen.layers_awaited = seen.copies = 0;
        prefetch_lay_out(&seen.prefetch, &(bump){.block = block}, n_buffers);
        for (int layer = 0; layer < m->shape.layers; layer++) {
            prefetch_finish(&seen.prefetch, layer);
            seen.layers_issued++;
            if (layer + 1 < m->shape.layers)
                prefetch_start(&seen.prefetch, layer + 1);
        }
        assert_int_equal(seen.copies, m->shape.layers * EXPERT_PARTS);
    }
    seen.prefetch.cache = NULL;
    arena_free(&memory);
    model_close(m);
}

static void unpinned_experts_are_prefetched_sooner_the_slower_the_cpu(void **state)
{
    (void)state;
    model m = {.shape = {.layers = 1, .experts_used = 10}, .experts = &(expert_set){.count = 512}};
    machine_rates wide = {.pcie = 50e9, .cpu_experts = 10e9},
                  narrow = {.pcie = 12e9, .cpu_experts = 10e9};
    assert_int_equal(prefetch_tokens_if_unpinned(&m, 0.4, wide), 256);
    assert_int_equal(prefetch_tokens_if_unpinned(&m, 0.4, narrow), 853);
    assert_int_equal(prefetch_tokens_if_unpinned(&m, 0.1, narrow), PREFETCH_TOKENS);
    assert_int_equal(prefetch_tokens_if_unpinned(&m, 0, wide), PREFETCH_TOKENS);
    assert_int_equal(prefetch_tokens_if_unpinned(&m, 1, (machine_rates){0}), PREFETCH_TOKENS);
}

static void pinned_experts_are_prefetched_later_the_longer_the_link_takes(void **state)
{
    (void)state;
    model *m = model_open(golden_path("qwen35moe-tiny", "model.gguf"), NULL, &err);
    assert_ok(m);
    size_t all = expert_cache_bytes_for(m, -1);
    expert_cache empty = {.model = m}, half_full = {.model = m, .bytes = all / 2};
    machine_rates wide = {.pcie = 48e9, .cpu_experts = 10e9},
                  narrow = {.pcie = 12e9, .cpu_experts = 10e9};
    int tokens = prefetch_tokens_if_pinned(&empty, wide);
    assert_true(tokens > 10);
    assert_int_equal(prefetch_tokens_if_pinned(&empty, narrow) / 4, tokens);
    assert_int_equal(prefetch_tokens_if_pinned(&half_full, wide), tokens / 2);
    assert_int_equal(prefetch_tokens_if_pinned(&empty, (machine_rates){.pcie = 12e9}), 0);
    model_close(m);
}

static void ignore_queue(device *d, device_queue queue)
{
    (void)d, (void)queue;
}

static void ignore_copy(device *d, void *to, const void *from, size_t bytes)
{
    (void)d, (void)to, (void)from, (void)bytes;
}

static bool card_is_idle;

static bool tell_if_idle(device *d, device_queue queue)
{
    (void)d, (void)queue;
    return card_is_idle;
}

static void the_hottest_misses_are_guessed_while_the_card_works(void **state)
{
    (void)state;
    static const card_ops ops = {.follow = ignore_queue,
                                 .wait = ignore_queue,
                                 .idle = tell_if_idle,
                                 .start_copy = ignore_copy};
    static device card = {.card = &ops};
    static expert_store store;
    static upload_queue uploads = {.device = &card, .store = &store};
    static guesser g;
    arena memory = {0};
    expert_cache cache;
    model *m = model_open(golden_path("qwen35moe-tiny", "model.gguf"), NULL, &err);
    assert_ok(m && expert_cache_start(&cache, m, SIZE_MAX, 1, &memory, &err));
    store.model = m;
    g = (guesser){.cache = &cache,
                  .uploads = &uploads,
                  .rooms_of = ARENA_NEW(&memory, uint16_t, model_expert_places(m), &err)};
    uint8_t *block = ARENA_NEW(&memory, uint8_t, 2 * prefetch_buffer_bytes(m), &err);
    memcpy(cache.scores, (float[]){9, 2, 6, 1, 5, 4, 3, 0}, sizeof(float[8]));
    guesses_lay_out(&g, &(bump){.block = block}, PREFETCH_TOKENS, 2);

    card_is_idle = true;
    const uint16_t at_once[8] = {0, 0, 1, 0, 2, 3, 0, 0}, at_most[8] = {0, 5, 1, 0, 2, 3, 4, 0};
    assert_memory_equal(guesses_copy(&g, 0).guesses, at_once, sizeof at_once);
    card_is_idle = false;
    miss_rooms rooms = guesses_copy(&g, 0);
    assert_memory_equal(rooms.guesses, at_most, sizeof at_most);
    assert_int_equal(rooms.count - rooms.guessed, 2);
    g.cache = NULL;
    arena_free(&memory);
    model_close(m);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_copy_waits_for_its_buffers_last_reader_and_no_later_one),
        cmocka_unit_test(unpinned_experts_are_prefetched_sooner_the_slower_the_cpu),
        cmocka_unit_test(pinned_experts_are_prefetched_later_the_longer_the_link_takes),
        cmocka_unit_test(the_hottest_misses_are_guessed_while_the_card_works),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

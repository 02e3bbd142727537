/* The policy that decides which experts sit in VRAM. */
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#include "experts/policy.h"

/* The middle layer's experts are larger than the others'. */
enum {
    LAYERS = 3,
    EXPERTS = 16,
    ALL = LAYERS * EXPERTS,
    SLOTS = 12,
    SMALL = 3 * 256,
    LARGE = 3 * 512
};

static expert_set sets[LAYERS];
static const model tiny = {.shape = {.layers = LAYERS, .experts_used = 1}, .experts = sets};
static expert_cache cache;
static arena memory;
static uint32_t demand[ALL];

static size_t bytes_of(int expert)
{
    return expert / EXPERTS == 1 ? LARGE : SMALL;
}

static void start(size_t bytes, int most_slots)
{
    error err;
    for (int layer = 0; layer < LAYERS; layer++) {
        matrix part = {.rows = 1, .row_bytes = layer == 1 ? 300 : 200};
        sets[layer] = (expert_set){.count = EXPERTS, .first = {part, part, part}};
    }
    memset(demand, 0, sizeof demand);
    assert_true(expert_cache_start(&cache, &tiny, bytes, most_slots, &memory, &err));
}

static bool holds(int layer, int expert)
{
    return cache.slot_of[layer * EXPERTS + expert] != NOWHERE;
}

/* The two tables agree, and each expert fills its slot exactly. */
static void assert_consistent(void)
{
    int occupied = 0;
    for (int i = 0; i < cache.n_slots; i++) {
        const vram_slot *slot = &cache.slots[i];
        size_t end = i + 1 < cache.n_slots ? slot[1].offset : cache.bytes;
        if (slot->expert == NOWHERE)
            continue;
        occupied++;
        assert_int_equal(cache.slot_of[slot->expert], i);
        assert_int_equal(end - slot->offset, bytes_of(slot->expert));
    }
    for (int expert = 0; expert < ALL; expert++)
        occupied -= cache.slot_of[expert] != NOWHERE;
    assert_int_equal(occupied, 0);
}

/* That many tokens use this expert of every layer. */
static void use(int expert, uint32_t tokens)
{
    for (int layer = 0; layer < LAYERS; layer++)
        demand[layer * EXPERTS + expert] += tokens;
}

static int rebalance(int swaps)
{
    expert_move moves[ALL];
    expert_cache_learn(&cache, demand);
    int count = expert_cache_choose(&cache, swaps, moves);
    for (int i = 0; i < count; i++) {
        assert_in_range(moves[i].slot, 0, cache.usable - 1);
        expert_cache_assign(&cache, moves[i]);
    }
    assert_consistent();
    return count;
}

static void slots_keep_within_the_bytes_and_the_count(void **state)
{
    (void)state;
    size_t all = (size_t)EXPERTS * (2 * SMALL + LARGE);
    for (size_t bytes = 0; bytes < all + LARGE; bytes += 500) {
        start(bytes, -1);
        assert_consistent();
        assert_true(cache.bytes <= bytes);
        assert_int_equal(cache.n_slots == ALL, bytes >= all);
        assert_true(bytes >= all || bytes - cache.bytes < LARGE);
    }
    assert_int_equal(expert_cache_bytes_for(&tiny, -1), all);
    for (int slots = 0; slots < ALL + 2; slots++) {
        start(SIZE_MAX, slots);
        assert_int_equal(cache.n_slots, MIN(slots, ALL));
        assert_int_equal(cache.bytes, expert_cache_bytes_for(&tiny, slots));
        use(9, 50);
        rebalance(4);
    }
}

static void hot_experts_replace_the_coldest(void **state)
{
    (void)state;
    start(SIZE_MAX, SLOTS); /* experts 0 to 3 of each layer */
    use(0, 9), use(1, 9), use(3, 9), use(12, 10);
    assert_int_equal(rebalance(SLOTS), LAYERS);
    for (int layer = 0; layer < LAYERS; layer++)
        assert_true(holds(layer, 12) && !holds(layer, 2));
    assert_int_equal(rebalance(SLOTS), 0);
}

static void layers_of_one_size_share_their_slots(void **state)
{
    (void)state;
    start(SIZE_MAX, SLOTS);
    for (int expert = 0; expert < EXPERTS; expert++)
        demand[2 * EXPERTS + expert] = 20 + (uint32_t)expert;
    demand[EXPERTS]++; /* where tokens are counted */
    rebalance(SLOTS);
    for (int expert = 0; expert < EXPERTS; expert++) {
        assert_false(holds(0, expert));
        assert_int_equal(holds(1, expert), expert < 4);
    }
    assert_true(holds(2, EXPERTS - 1));
}

static void even_demand_moves_nothing(void **state)
{
    (void)state;
    start(SIZE_MAX, SLOTS);
    for (int token = 0; token < 2000; token++) {
        use(token * 7 % EXPERTS, 1);
        assert_int_equal(rebalance(SLOTS), 0);
    }
}

static void swaps_are_limited_and_the_hottest_go_first(void **state)
{
    (void)state;
    start(SIZE_MAX, SLOTS);
    use(8, 10), use(9, 40), use(10, 20);
    assert_int_equal(rebalance(0), 0);
    assert_int_equal(rebalance(LAYERS), LAYERS);
    for (int layer = 0; layer < LAYERS; layer++)
        assert_true(holds(layer, 9) && !holds(layer, 10));
}

static void a_new_topic_soon_replaces_old_favourites(void **state)
{
    (void)state;
    start(SIZE_MAX, LAYERS);
    use(0, 100000); /* one long prompt */
    rebalance(LAYERS);
    int tokens = 0;
    for (; !holds(0, 5) && tokens < 2000; tokens++) {
        use(5, 1);
        rebalance(LAYERS);
    }
    assert_in_range(tokens, 3, 20); /* not at the first stray use */
}

static void scores_that_foretell_the_hits_fade_slowly(void **state)
{
    (void)state;
    start(SIZE_MAX, LAYERS);
    use(0, 60000), use(9, 40000);
    rebalance(LAYERS);
    float before = cache.scores[9];
    for (int round = 0; round < 40; round++) {
        use(0, 6), use(5, 4);
        assert_int_equal(rebalance(LAYERS), 0);
    }
    assert_float_equal(cache.scores[9], before / 2, before / 100);
}

static void counters_may_wrap(void **state)
{
    (void)state;
    start(SIZE_MAX, SLOTS);
    use(0, UINT32_MAX - 1);
    expert_cache_learn(&cache, demand);
    use(0, 5);
    assert_true(expert_cache_learn(&cache, demand) == 5);
}

static void lent_slots_stay_empty_and_are_refilled_at_once(void **state)
{
    (void)state;
    start(SIZE_MAX, SLOTS);
    for (int expert = 0; expert < EXPERTS; expert++)
        use(expert, 10);
    while (cache.usable > SLOTS / 2)
        expert_cache_assign(&cache, (expert_move){--cache.usable, NOWHERE});
    assert_int_equal(rebalance(SLOTS), 0);
    cache.usable = SLOTS;
    assert_int_equal(rebalance(0), SLOTS / 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(slots_keep_within_the_bytes_and_the_count),
        cmocka_unit_test(hot_experts_replace_the_coldest),
        cmocka_unit_test(layers_of_one_size_share_their_slots),
        cmocka_unit_test(even_demand_moves_nothing),
        cmocka_unit_test(swaps_are_limited_and_the_hottest_go_first),
        cmocka_unit_test(a_new_topic_soon_replaces_old_favourites),
        cmocka_unit_test(scores_that_foretell_the_hits_fade_slowly),
        cmocka_unit_test(counters_may_wrap),
        cmocka_unit_test(lent_slots_stay_empty_and_are_refilled_at_once),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    arena_free(&memory);
    return failed;
}

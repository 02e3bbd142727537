/* A card answers before its cache of experts is full, with the same bits, and then fills it. */
#include "golden.h"

enum { SLOTS = 20, PROMPT = 2, WINDOWS = 3, MOST_EXPERTS = 128 };

typedef float reply[1 + WINDOWS][GOLDEN_VOCABULARY];

static golden g;

static void load(expert_settings experts)
{
    const char *name = strcmp(device_under_test(), "cpu") ? device_under_test() : "emu";
    experts.slots = SLOTS;
    engine_config config = {.device = name, .workers = 2, .experts = experts, .context = 32};
    engine_free(g.engine);
    assert_ok(g.engine = engine_new(g.model, g.tokenizer, &config, &err));
    assert_ok(engine_load(g.engine, &err));
}

static int in_vram(void)
{
    uint8_t places[MOST_EXPERTS];
    engine_expert_map(g.engine, memset(places, EXPERT_ON_DISK, sizeof places));
    int count = 0;
    for (int i = 0; i < MOST_EXPERTS; i++)
        count += places[i] == EXPERT_IN_VRAM;
    return count;
}

static void keep_logits(void *to, int position, const float *logits)
{
    memcpy((*(reply *)to)[position - (PROMPT - 1)], logits, GOLDEN_VOCABULARY * sizeof *logits);
}

static void answer(reply *to)
{
    sequence *s = sequence_new(g.engine, &err);
    assert_ok(s && sequence_append(s, g.prompt, PROMPT, &err));
    sequence_begin_reply(s, &(reply_settings){.hooks = {go_on, keep_logits, .context = to}});
    assert_ok(sequence_read(s, PROMPT, &err));
    for (int i = 0; i < WINDOWS; i++)
        assert_ok(sequences_step(&s, 1, &err));
    sequence_free(s);
}

static void the_cache_fills_during_replies_and_between_them(void **state)
{
    static reply wanted, early, late;
    golden_open(&g, "qwen35moe-tiny");
    load((expert_settings){.pcie_frac = 0.5f});
    assert_int_equal(in_vram(), SLOTS);
    answer(&wanted);

    load((expert_settings){.pcie_frac = 0.5f, .stored = *state, .fills_later = true});
    assert_int_equal(in_vram(), 0);
    answer(&early);
    assert_memory_equal(early, wanted, sizeof wanted);
    assert_in_range(in_vram(), 1, SLOTS - 1);

    while (engine_fill_experts(g.engine))
        assert_ok(engine_check(g.engine, &err));
    assert_int_equal(in_vram(), SLOTS);
    uint64_t hits = engine_count(g.engine).experts_hit;
    answer(&late);
    assert_memory_equal(late, wanted, sizeof wanted);
    assert_true(engine_count(g.engine).experts_hit > 2 * hits);
    golden_close(&g);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(the_cache_fills_during_replies_and_between_them, NULL),
        cmocka_unit_test_prestate(the_cache_fills_during_replies_and_between_them, "from the disk"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Pages of KV come, go and move, and sequences start and cease to stream, without changing a bit.
 *
 * With this context a page holds 32 positions, and on a GPU a longer sequence streams. */
#include "device/kv_lines.h"
#include "engine/sequence_state.h"
#include "golden.h"

enum { PAGE = 32, SHORT = PAGE - 3, LONG = PAGE + 9, ALL = LONG + 4 };

typedef float logits[GOLDEN_VOCABULARY];

static golden g;
static arena memory;
static logits plain[ALL];

/* What the plain engine had at `SHORT` and `LONG`, the second's cells from the first's on. */
static struct {
    void *cells, *recurrent;
} saved[2];

static void load(int slots, int resident)
{
    engine_config config = {.device = device_under_test(),
                            .workers = 2,
                            .experts = {.slots = -1},
                            .context = 2 * PAGE,
                            .kv = KV_INT8,
                            .kv_resident = resident,
                            .n_seqs = slots};
    engine_free(g.engine);
    assert_ok(g.engine = engine_new(g.model, g.tokenizer, &config, &err));
    assert_ok(engine_load(g.engine, &err));
    assert_int_equal(engine_plan(g.engine)->kv_page, PAGE);
}

static bool follow_prompt(void *s, int32_t *token)
{
    *token = g.prompt[sequence_length(s)];
    return true;
}

static void keep_logits(void *s, int position, const float *row)
{
    (void)s;
    memcpy(plain[position], row, sizeof *plain);
}

static void check_logits(void *s, int position, const float *row)
{
    (void)s;
    assert_memory_equal(plain[position], row, sizeof *plain);
}

static sequence *start(logits_sink *sink)
{
    sequence *s = sequence_new(g.engine, &err);
    assert_ok(s);
    sequence_begin_reply(s, &(reply_settings){.hooks = {follow_prompt, sink, .context = s}});
    return s;
}

static void read_to(sequence *s, int end)
{
    int length = sequence_length(s);
    assert_ok(sequence_append(s, g.prompt + length, (size_t)(end - length), &err));
    assert_ok(sequence_read(s, end, &err));
}

static void step_to(sequence *s, int end)
{
    while (sequence_position(s) < end)
        assert_ok(sequences_step(&s, 1, &err));
}

static void *cells_of(const sequence *s, int from, int to)
{
    void *cells = arena_alloc(&memory, sequence_cell_bytes(g.engine, from, to), 1, &err);
    assert_ok(cells);
    sequence_save_cells(s, from, to, cells);
    return cells;
}

static void save(const sequence *s, int which)
{
    saved[which].cells = cells_of(s, which ? SHORT : 0, sequence_position(s));
    assert_ok(saved[which].recurrent =
                  arena_alloc(&memory, sequence_recurrent_bytes(g.engine), 1, &err));
    sequence_save_recurrent(s, saved[which].recurrent);
}

/* Puts the sequence at a checkpoint, with the next token pending. */
static void restore(sequence *s, int which, bool loads)
{
    int position = which ? LONG : SHORT;
    sequence_rewind(s);
    assert_ok(!loads || sequence_make_room(s, position, &err));
    for (int i = 0; loads && i <= which; i++)
        sequence_load_cells(s, i ? SHORT : 0, i ? LONG : SHORT, saved[i].cells);
    sequence_restore(s, (engine_prompt){.tokens = g.prompt, .length = position}, position,
                     saved[which].recurrent);
    assert_ok(sequence_append(s, g.prompt + position, 1, &err));
    s->replying = which;
}

/* A prompt to SHORT, one more token as a prompt, and windows from there. */
static int run_plainly(void **state)
{
    (void)state;
    golden_open(&g, "qwen4exp-tiny");
    load(1, 0);
    sequence *s = start(keep_logits);
    read_to(s, SHORT);
    save(s, 0);
    read_to(s, SHORT + 1);
    step_to(s, LONG);
    save(s, 1);
    step_to(s, ALL);
    sequence_free(s);
    return 0;
}

static uint64_t lines_fetched(void)
{
    return engine_count(g.engine).kv_pages_fetched;
}

static void a_sequence_starts_and_ceases_to_stream(void **state)
{
    (void)state;
    load(1, 1);
    bool on_a_card = g.engine->about.has_vram;
    sequence *s = start(check_logits);
    restore(s, 0, true);
    read_to(s, SHORT + 1);
    step_to(s, PAGE);
    assert_false(kv_is_offloaded(&g.engine->shards->kv, s->seq_id));
    assert_int_equal(lines_fetched(), 0);

    step_to(s, LONG);
    assert_int_equal(kv_is_offloaded(&g.engine->shards->kv, s->seq_id), on_a_card);
    assert_int_equal(lines_fetched() > 0, on_a_card);
    assert_memory_equal(cells_of(s, SHORT, LONG), saved[1].cells,
                        sequence_cell_bytes(g.engine, SHORT, LONG));

    restore(s, 0, false);
    read_to(s, SHORT + 1);
    assert_false(kv_is_offloaded(&g.engine->shards->kv, s->seq_id));
    assert_memory_equal(cells_of(s, 0, SHORT), saved[0].cells,
                        sequence_cell_bytes(g.engine, 0, SHORT));
    sequence_free(s);
}

static void pages_move_when_others_go(void **state)
{
    (void)state;
    load(3, 1);
    sequence *first = start(check_logits), *both[] = {start(check_logits), start(check_logits)};
    read_to(first, SHORT);
    restore(both[0], 1, true);
    restore(both[1], 0, true);
    read_to(both[1], SHORT + 1);
    assert_ok(sequences_step(both, 2, &err));

    paged keys = kv_cache_on_host(&g.engine->shards->kv, PAGES_KEYS, 0);
    const uint8_t *before = item_of(&keys, both[1]->seq_id, 0);
    sequence_free(first);
    assert_true(item_of(&keys, both[1]->seq_id, 0) > before);
    while (sequence_position(both[0]) < ALL)
        assert_ok(sequences_step(both, 2, &err));
    sequence_free(both[0]);
    sequence_free(both[1]);
    assert_int_equal(g.engine->shards->kv.count, 0);
}

static void ram_is_held_only_while_it_is_used(void **state)
{
    (void)state;
    load(1, 1);
    if (!strncmp(g.engine->about.architecture, "xe", 2))
        skip(); /* an Arc cannot pin our pages, and its own are the driver's business */
    sequence *s = start(check_logits);
    restore(s, 1, true);
    paged cells = kv_cache_on_host(&g.engine->shards->kv,
                                   g.engine->about.has_vram ? PAGES_HOST : PAGES_VRAM, 0);
    const uint8_t *cell = item_of(&cells, s->seq_id, LONG - 1);
    assert_true(mapping_is_in_ram(cell));
    sequence_clear(s);
    assert_false(mapping_is_in_ram(cell));
    sequence_free(s);
}

static int unload(void **state)
{
    (void)state;
    golden_close(&g);
    arena_free(&memory);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sequence_starts_and_ceases_to_stream),
        cmocka_unit_test(pages_move_when_others_go),
        cmocka_unit_test(ram_is_held_only_while_it_is_used),
    };
    return cmocka_run_group_tests(tests, run_plainly, unload);
}

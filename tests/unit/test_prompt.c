/* Prompts with the same tokens share state only as far as their media spans agree. */
#include <math.h>

#include "golden.h"

#include "scheduler/checkpoint_files.h"
#include "scheduler/scheduler.h"

enum { LENGTH = 40, BEFORE = 8, START = 10, INSIDE = 11, AFTER = 30, SPAN = 12, LONG = 1000 };

/* Only their hashes and sizes tell them apart: main gives all the same file. */
static media_span cat = {.start = START, .length = SPAN, .hash = 1, .columns = 4},
                  dog = {.start = START, .length = SPAN, .hash = 2, .columns = 4},
                  wider_cat = {.start = START, .length = SPAN + 3, .hash = 1, .columns = 5};

static golden g;
static scheduler *running;

static engine_prompt showing(const media_span *span)
{
    return (engine_prompt){
        .tokens = g.prompt, .length = LENGTH, .spans = span, .n_spans = span != NULL};
}

static void keys_part_at_the_start_of_a_span(void **state)
{
    (void)state;
    static int32_t tokens[LONG], keys[LONG];
    media_span first[] = {cat, {.start = 500, .length = 300, .hash = 3}};
    media_span second[] = {cat, {.start = 500, .length = 300, .hash = 4}};
    engine_prompt a = {.tokens = tokens, .length = LONG, .spans = first, .n_spans = 2}, b = a;
    b.spans = second;
    prompt_write_keys(a, 0, LONG, keys);
    assert_int_equal(prompt_match(a, 0, LONG, keys), LONG);
    assert_int_equal(prompt_match(a, 600, LONG, keys + 600), LONG);
    assert_int_equal(prompt_match(b, 0, LONG, keys), 500);
    assert_int_equal(prompt_match(a, 0, LONG, tokens), START);
    assert_true(prompts_start_alike(a, b, 500));
    assert_false(prompts_start_alike(a, b, 501));
}

static void a_sequence_keeps_only_what_leads_to_the_prompt(void **state)
{
    (void)state;
    const media_span *next[] = {&cat, &dog, &wider_cat, NULL};
    sequence *s = sequence_new(g.engine, &err);
    for (size_t i = 0; i < COUNT_OF(next); i++) {
        assert_ok(s && sequence_set_prompt(s, showing(&cat), &err));
        assert_ok(sequence_read(s, AFTER - sequence_position(s), &err));
        assert_ok(sequence_set_prompt(s, showing(next[i]), &err));
        assert_int_equal(sequence_position(s), next[i] == &cat ? AFTER : 0);
    }
    sequence_free(s);
}

static bool end_reply(void *context, int32_t *token)
{
    (void)context, (void)token;
    return false;
}

static void stop_scheduler(void *context)
{
    (void)context;
    scheduler_stop(running);
}

static void print_line(const char *line)
{
    puts(line);
}

static const prefix_cache_config on_disk = {.checkpoints = 8,
                                            .ram_limit = 64 * MIB,
                                            .disk_limit = 64 * MIB,
                                            .folder = "prompts",
                                            .log = print_line};

/* Answers with a new scheduler, which leaves a checkpoint at `stop`. Returns the tokens that the
 * folder saved it from reading. */
static int cached_on_disk(const media_span *span, int stop)
{
    engine_request request = {.prompt = showing(span),
                              .turn_start = stop,
                              .settings.hooks.on_token = end_reply,
                              .on_end = stop_scheduler};
    assert_ok(running = scheduler_new(g.engine, 1, INFINITY, &on_disk,
                                      &(sleep_config){.idle_seconds = INFINITY}, &err));
    scheduler_submit(running, &request);
    assert_ok(scheduler_run(running, &err));
    scheduler_free(running);
    assert_int_equal(request.outcome, REQUEST_DONE);
    return request.cached;
}

static void checkpoints_on_disk_tell_spans_apart(void **state)
{
    (void)state;
    assert_int_equal(cached_on_disk(&cat, BEFORE), 0);
    assert_int_equal(cached_on_disk(&cat, INSIDE), BEFORE);
    assert_int_equal(cached_on_disk(&cat, AFTER), INSIDE);
    assert_int_equal(cached_on_disk(&dog, AFTER), BEFORE);
    assert_int_equal(cached_on_disk(&wider_cat, AFTER), BEFORE);
    assert_int_equal(cached_on_disk(NULL, AFTER), BEFORE);
    assert_int_equal(cached_on_disk(&cat, AFTER), AFTER);
    assert_int_equal(cached_on_disk(&dog, AFTER), AFTER);
}

static void checkpoints_in_ram_tell_spans_apart(void **state)
{
    (void)state;
    prefix_cache_config in_ram = on_disk;
    in_ram.disk_limit = 0;
    sequence *s = sequence_new(g.engine, &err);
    prefix_cache *c = s ? prefix_cache_new(g.engine, &s, &in_ram, &err) : NULL;
    assert_ok(c && sequence_set_prompt(s, showing(&cat), &err));
    const int stops[] = {BEFORE, INSIDE, AFTER};
    for (size_t i = 0; i < COUNT_OF(stops); i++) {
        assert_ok(sequence_read(s, stops[i] - sequence_position(s), &err));
        prefix_cache_save(c, 0, CHECKPOINT_PROMPT);
    }
    resumption other = prefix_cache_resume(c, 1, showing(&dog));
    assert_int_equal(other.position, BEFORE);
    assert_int_equal(other.known, START);
    assert_int_equal(prefix_cache_resume(c, 1, showing(&cat)).position, AFTER);
    assert_int_equal(prefix_cache_resume(c, 1, showing(NULL)).position, BEFORE);
    prefix_cache_free(c);
    sequence_free(s);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(keys_part_at_the_start_of_a_span),
        cmocka_unit_test(a_sequence_keeps_only_what_leads_to_the_prompt),
        cmocka_unit_test(checkpoints_on_disk_tell_spans_apart),
        cmocka_unit_test(checkpoints_in_ram_tell_spans_apart),
    };
    mapping file;
    golden_open(&g, "qwen4exp-tiny");
    assert_ok(model_open_tower(g.model, golden_path("qwen4exp-vision", "mmproj.gguf"), &err));
    assert_ok(file_map(&file, golden_path("qwen4exp-vision", "a.png"), &err));
    cat.file = dog.file = wider_cat.file = (slice){(const char *)file.data, file.bytes};
    golden_load(&g, device_under_test(), 1);
    assert_ok(cache_folder_clear(on_disk.folder, &(size_t){0}, &err));
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    file_unmap(&file);
    golden_close(&g);
    return failed;
}

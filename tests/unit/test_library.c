/* libhearth through include/hearth.h alone. */
#include <hearth.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

#define MODEL GOLDEN "/qwen4exp-tiny"
#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define ON_CPU "--device", "cpu", "--pool-workers", "1"
#define EIGHT WORDS("-n", "8", "--temp", "0")

typedef struct {
    char text[1024];
    int pieces, most_pieces;
} collected;

static bool collect(void *context, hearth_kind kind, const char *text, size_t length)
{
    collected *c = context;
    size_t used = strlen(c->text);
    (void)kind;
    assert_int_equal(strlen(text), length);
    assert_in_range(length, 1, sizeof c->text - used - 1);
    memcpy(c->text + used, text, length + 1);
    return ++c->pieces != c->most_pieces;
}

static int open_model(void **state)
{
    *state =
        hearth_model_open(MODEL, WORDS(ON_CPU, "--parallel", "2", "--max-context", "64"), NULL);
    return !*state;
}

static int close_model(void **state)
{
    hearth_model_close(*state);
    return 0;
}

static void assert_says(const hearth_error *err, const char *cause)
{
    if (!strstr(err->text, cause))
        fail_msg("\"%s\" lacks \"%s\"", err->text, cause);
}

static void a_model_that_cannot_open_says_why(void **state)
{
    (void)state;
    hearth_error err;
    assert_null(hearth_model_open("absent.gguf", NULL, &err));
    assert_says(&err, "absent.gguf: no such file");
    assert_null(hearth_model_open(MODEL, WORDS("--max-contxt", "9"), &err));
    assert_says(&err, "did you mean --max-context?");
    assert_null(hearth_model_open(MODEL, WORDS("--config", "c.json"), &err));
    assert_says(&err, "unknown option --config");
    assert_null(hearth_model_open(MODEL, WORDS("cpu"), NULL));
}

static void sequences_do_not_disturb_each_other(void **state)
{
    hearth_error err;
    hearth_sequence *a = hearth_sequence_new(*state, NULL), *b = hearth_sequence_new(*state, NULL);
    assert_null(hearth_sequence_new(*state, &err));
    assert_says(&err, "all 2 sequences");
    collected first = {0}, other = {0}, second = {0};
    assert_true(hearth_sequence_add(a, "user", "Hello", NULL));
    assert_true(hearth_sequence_add(b, "user", "Hello", NULL));
    assert_int_equal(hearth_generate(a, EIGHT, collect, &first, NULL), HEARTH_LIMIT);
    assert_int_equal(hearth_complete(b, "the user", EIGHT, collect, &other, NULL), HEARTH_LIMIT);
    assert_int_equal(hearth_generate(b, EIGHT, collect, &second, NULL), HEARTH_LIMIT);
    assert_string_equal(first.text, second.text);
    assert_string_not_equal(first.text, other.text);
    hearth_sequence_free(a);
    hearth_sequence_free(b);
}

static void a_reply_ends_by_the_sink_or_a_limit(void **state)
{
    hearth_sequence *s = hearth_sequence_new(*state, NULL);
    collected two = {.most_pieces = 2}, none = {0}, all = {0};
    assert_int_equal(hearth_complete(s, "a", EIGHT, collect, &two, NULL), HEARTH_CANCELLED);
    assert_int_equal(two.pieces, 2);
    assert_int_equal(hearth_complete(s, "a", WORDS("-n", "0"), collect, &none, NULL), HEARTH_LIMIT);
    assert_int_equal(none.pieces, 0);
    assert_int_equal(hearth_complete(s, "a", WORDS("--temp", "0"), collect, &all, NULL),
                     HEARTH_LIMIT);
    assert_int_equal(hearth_sequence_length(s), hearth_model_context(*state));
    assert_memory_equal(two.text, all.text, strlen(two.text));
    hearth_sequence_free(s);
}

/* At this temperature, a stop token is as likely as any other. */
static void the_model_may_end_its_reply(void **state)
{
    hearth_sequence *s = hearth_sequence_new(*state, NULL);
    hearth_outcome outcome = HEARTH_LIMIT;
    for (char seed[] = "10"; outcome == HEARTH_LIMIT && seed[0] <= '9'; seed[0]++) {
        collected c = {0};
        outcome = hearth_complete(s, "a", WORDS("--temp", "100", "--top-k", "0", "--seed", seed),
                                  collect, &c, NULL);
        assert_null(strstr(c.text, "<|"));
    }
    assert_int_equal(outcome, HEARTH_FINISHED);
    hearth_sequence_free(s);
}

static void a_refusal_leaves_the_sequence_usable(void **state)
{
    hearth_error err;
    hearth_sequence *s = hearth_sequence_new(*state, NULL);
    collected c = {0};
    assert_int_equal(hearth_generate(s, NULL, collect, &c, &err), HEARTH_FAILED);
    assert_says(&err, "has no message");
    assert_false(hearth_sequence_add(s, "robot", "Hello", &err));
    assert_says(&err, "not \"robot\"");
    for (int i = 0; i < 20; i++)
        assert_true(hearth_sequence_add(s, "user", "Hello", NULL));
    assert_int_equal(hearth_generate(s, WORDS("--kv", "int8"), collect, &c, &err), HEARTH_FAILED);
    assert_says(&err, "unknown option --kv");
    assert_int_equal(hearth_generate(s, NULL, collect, &c, &err), HEARTH_FAILED);
    assert_says(&err, "the context holds 64");
    assert_int_equal(c.pieces, 0);
    hearth_sequence_clear(s);
    assert_true(hearth_sequence_add(s, "user", "Hello", NULL));
    assert_int_equal(hearth_generate(s, EIGHT, collect, &c, NULL), HEARTH_LIMIT);
    hearth_sequence_free(s);
}

/* The golden model's template shows no pictures, so test_library.py has one that is answered. */
static void a_picture_needs_a_tower_and_a_sound_file(void **state)
{
    static char file[1 << 14];
    hearth_error err;
    FILE *in = fopen(GOLDEN "/qwen4exp-vision/a.png", "rb");
    assert_non_null(in);
    size_t bytes = fread(file, 1, sizeof file, in);
    fclose(in);
    hearth_sequence *s = hearth_sequence_new(*state, NULL);
    assert_false(hearth_sequence_add_image(s, file, bytes, &err));
    assert_says(&err, "no vision tower");
    hearth_sequence_free(s);

    const char *tower = GOLDEN "/qwen4exp-vision/mmproj.gguf";
    hearth_model *m = hearth_model_open(MODEL, WORDS(ON_CPU, "--mmproj", tower), NULL);
    s = hearth_sequence_new(m, NULL);
    assert_false(hearth_sequence_add_image(s, file, bytes / 2, &err));
    assert_says(&err, "a damaged PNG");
    assert_true(hearth_sequence_add_image(s, file, bytes, NULL));
    hearth_sequence_clear(s);
    assert_true(hearth_sequence_add(s, "user", "Hello", NULL));
    assert_int_equal(hearth_generate(s, EIGHT, collect, &(collected){0}, NULL), HEARTH_LIMIT);
    hearth_sequence_free(s);
    hearth_model_close(m);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_model_that_cannot_open_says_why),
        cmocka_unit_test(sequences_do_not_disturb_each_other),
        cmocka_unit_test(a_reply_ends_by_the_sink_or_a_limit),
        cmocka_unit_test(the_model_may_end_its_reply),
        cmocka_unit_test(a_refusal_leaves_the_sequence_usable),
        cmocka_unit_test(a_picture_needs_a_tower_and_a_sound_file),
    };
    return cmocka_run_group_tests(tests, open_model, close_model);
}

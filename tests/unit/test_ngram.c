/* N-grams of tokens: the rows of the embedding table that they name, and drafts by lookup. */
#include <sys/mman.h>
#include <unistd.h>

#include "golden.h"

#include "engine/draft/lookup.h"
#include "engine/pass.h"

enum { END_OF_TEXT = 248044, END_OF_TURN = 248046, HEADS = 16 };

/* The published model's constants. */
static ngram_shape real_shape(void)
{
    static const uint64_t above[HEADS] = {3,  23, 33,  47,  59,  63,  69,  77,
                                          81, 93, 107, 147, 153, 159, 161, 171};
    ngram_shape shape = {.longest = 3,
                         .heads_per_length = HEADS / 2,
                         .boundary = END_OF_TEXT,
                         .multipliers = {23703573157769, 20109073645365, 8052911324071}};
    for (int h = 0; h < HEADS; h++) {
        shape.sizes[h] = 20000000 + above[h];
        shape.offsets[h] = h ? shape.offsets[h - 1] + shape.sizes[h - 1] : 0;
    }
    return shape;
}

static void rows_of_the_real_table(void **state)
{
    (void)state;
    static const int32_t tokens[] = {9707, 11, END_OF_TEXT, END_OF_TURN, 1879};
    static const int heads[] = {0, 7, 8, 15};
    static const uint64_t wanted[][COUNT_OF(heads)] = {
        {16410909, 152932897, 169641436, 300984276}, {18158303, 159566246, 175132467, 307699687},
        {4679147, 141408284, 179487506, 304757900},  {12940444, 149494265, 175476191, 314326307},
        {13036317, 158529372, 166191008, 313089895},
    };
    ngram_shape shape = real_shape();
    for (int t = 0; t < (int)COUNT_OF(tokens); t++) {
        uint64_t rows[MAX_NGRAM_HEADS];
        assert_int_equal(ngram_rows(&shape, tokens, t, rows), HEADS);
        for (size_t i = 0; i < COUNT_OF(heads); i++)
            assert_int_equal(rows[heads[i]], wanted[t][i]);
    }
}

static void rows_of_the_golden_prompt(void **state)
{
    (void)state;
    golden g;
    golden_open(&g, "qwen4exp-tiny");
    safetensors *trace = safetensors_open(golden_path("qwen4exp-tiny", "trace.safetensors"), &err);
    assert_ok(trace);
    for (int t = 0; t < g.prompt_length; t++) {
        uint64_t rows[MAX_NGRAM_HEADS];
        int32_t wanted[4];
        memcpy(wanted, safetensors_find(trace, "ple_rows")->data + (size_t)t * sizeof wanted,
               sizeof wanted);
        assert_int_equal(ngram_rows(&g.model->shape.ngram, g.prompt, t, rows), COUNT_OF(wanted));
        for (size_t h = 0; h < COUNT_OF(wanted); h++)
            assert_int_equal(rows[h], wanted[h]);
    }
    safetensors_close(trace);
    golden_close(&g);
}

/* A row is a page of untouched memory here, so the pages that come to be mapped are the hinted. */
static void hints_name_the_rows_that_a_pass_will_read(void **state)
{
    (void)state;
    enum { TOKENS = 128, HEAD_ROWS = 1009, ROWS = HEADS * HEAD_ROWS };
    static const int ranges[][2] = {{1, 33}, {64, 128}};
    int page = getpagesize();
    size_t bytes = (size_t)ROWS * (size_t)page;
    uint8_t *table = mmap(NULL, bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(table, bytes, MADV_NOHUGEPAGE);
    model m = {.shape.ngram = real_shape(), .ngram_table = {table, .row_bytes = page}};
    for (int h = 0; h < HEADS; h++) {
        m.shape.ngram.sizes[h] = HEAD_ROWS;
        m.shape.ngram.offsets[h] = (uint64_t)h * HEAD_ROWS;
    }
    int32_t tokens[TOKENS];
    for (int t = 0; t < TOKENS; t++)
        tokens[t] = t == 63 ? END_OF_TEXT : t * 1931;

    bool wanted[ROWS] = {0};
    ngram_hints *hints = ngram_hints_new(&m, TOKENS, &err);
    assert_ok(hints);
    for (size_t i = 0; i < COUNT_OF(ranges); i++) {
        ngram_hints_for_prefill(hints, tokens, ranges[i][0], ranges[i][1]);
        for (int t = ranges[i][0]; t < ranges[i][1]; t++) {
            uint64_t rows[MAX_NGRAM_HEADS];
            for (int h = ngram_rows(&m.shape.ngram, tokens, t, rows); h--;)
                wanted[rows[h]] = true;
        }
    }
    ngram_hints_free(hints);
    for (size_t row = 0; row < ROWS; row++)
        assert_int_equal(mapping_is_in_ram(table + row * (size_t)page), wanted[row]);
    munmap(table, bytes);
}

/* ---- Lookup. Here a letter is a token. */

static void assert_match(lookup *l, const char *text, int next, int length)
{
    int32_t tokens[64];
    int count = (int)strlen(text);
    for (int i = 0; i < count; i++)
        tokens[i] = (unsigned char)text[i];
    lookup_match match = lookup_find(l, tokens, count);
    assert_int_equal(match.length, length);
    assert_true(!length || match.next == next);
}

static void lookup_finds_the_longest_and_then_the_latest(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        int next, length;
    } cases[] = {
        {"", 0, 0},        {"aaa", 0, 0},         {"abXab", 0, 0},
        {"abcXabc", 3, 3}, {"abcXabcYabc", 7, 3}, {"zabcXabcYzabc", 4, 4},
        {"aaaaaa", 5, 5},  {"abcXabcY", 0, 0},
    };
    arena memory = {0};
    lookup l;
    assert_ok(lookup_start(&l, 64, &memory, &err));
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        lookup_forget(&l);
        assert_match(&l, cases[i].text, cases[i].next, cases[i].length);
    }
    assert_match(&l, "abcXabcYbcX", 4, 3); /* the last text goes on */
    assert_match(&l, "abcXabcYbcXa", 5, 4);
    arena_free(&memory);
}

/* ---- A reply that quotes its prompt, with no draft layer */

enum { QUOTED = 40 };

typedef struct {
    const int32_t *text;
    int written;
} quotation;

static bool quote(void *context, int32_t *token)
{
    quotation *q = context;
    *token = q->text[q->written++];
    return q->written < QUOTED;
}

static void a_quotation_is_drafted_from_the_prompt(void **state)
{
    (void)state;
    golden g;
    golden_open(&g, "qwen35moe-tiny");
    g.model->has_draft = false;
    golden_load(&g, "cpu", 1);
    sequence *s = sequence_new(g.engine, &err);
    assert_ok(s && sequence_append(s, g.prompt, (size_t)g.prompt_length, &err));
    quotation q = {g.prompt + 30, 0};
    sequence_begin_reply(
        s, &(reply_settings){.drafts = MAX_DRAFTS, .hooks = {.on_token = quote, .context = &q}});
    assert_ok(sequence_read(s, g.prompt_length, &err));
    while (sequence_wants_step(s))
        assert_ok(sequences_step(&s, 1, &err));
    assert_int_equal(sequence_stats(s)->generated, QUOTED);
    assert_int_equal(sequence_stats(s)->windows,
                     LOOKUP_LEAST - 1 + DIV_UP(QUOTED - LOOKUP_LEAST, MAX_WINDOW));
    sequence_free(s);
    golden_close(&g);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rows_of_the_real_table),
        cmocka_unit_test(rows_of_the_golden_prompt),
        cmocka_unit_test(hints_name_the_rows_that_a_pass_will_read),
        cmocka_unit_test(lookup_finds_the_longest_and_then_the_latest),
        cmocka_unit_test(a_quotation_is_drafted_from_the_prompt),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

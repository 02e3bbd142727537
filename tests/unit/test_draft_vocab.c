/* A short draft head: which tokens it keeps, and what it guesses. */
#include "engine/draft/shortlist.h"
#include "golden.h"

enum { ASCII_TOKENS = 128 + 40 + 8 }; /* bytes, merges and markers */

static golden g;

static bool is_ascii(int32_t token)
{
    slice piece = tokenizer_piece(g.tokenizer, token);
    for (size_t i = 0; i < piece.length; i++)
        if (piece.data[i] & 0x80)
            return false;
    return piece.length;
}

static void scripts_keep_ascii_and_markers(void **state)
{
    (void)state;
    int32_t ids[GOLDEN_VOCABULARY];
    assert_int_equal(script_tokens(g.tokenizer, "en", GOLDEN_VOCABULARY, ids, &err), ASCII_TOKENS);
    for (int i = 0; i < ASCII_TOKENS; i++)
        assert_true(is_ascii(ids[i]) && (!i || ids[i] > ids[i - 1]));
    assert_int_equal(script_tokens(g.tokenizer, "klingon", GOLDEN_VOCABULARY, ids, &err), -1);
    assert_non_null(strstr(err.text, "klingon"));
}

static int note_draft(void *draft, int position, int32_t *drafts, int count)
{
    (void)position;
    assert_int_equal(count, 1);
    *(int32_t *)draft = drafts[0];
    return 0;
}

static int32_t first_draft(const char *device_name, const char *script, int32_t prompt)
{
    engine_config config = {.device = device_name,
                            .workers = 1,
                            .experts = {.slots = 20},
                            .context = GOLDEN_LONGEST,
                            .draft_vocab = script};
    engine *e = engine_new(g.model, g.tokenizer, &config, &err);
    assert_ok(e && engine_load(e, &err));
    int32_t draft = -1;
    reply_settings settings = {
        .drafts = 1, .hooks = {.on_token = go_on, .edit_drafts = note_draft, .context = &draft}};
    sequence *s = sequence_new(e, &err);
    assert_ok(s && sequence_append(s, &prompt, 1, &err));
    sequence_begin_reply(s, &settings);
    assert_ok(sequence_read(s, 1, &err) && sequences_step(&s, 1, &err));
    sequence_free(s);
    engine_free(e);
    return draft;
}

static void a_narrow_head_guesses_as_the_whole_one_does(void **state)
{
    (void)state;
    const int32_t prompt = 54; /* its draft lies behind tokens that are left out */
    int32_t whole = first_draft("cpu", NULL, prompt);
    assert_true(is_ascii(whole) && whole >= ASCII_TOKENS);
    assert_int_equal(first_draft(device_under_test(), "en", prompt), whole);
    assert_int_equal(first_draft(device_under_test(), "auto", prompt), whole);
}

static int times_listed(const shortlist *l, int32_t token)
{
    int count = 0;
    for (int row = 0; row < l->rows; row++)
        count += l->tokens[row] == token;
    return count;
}

static void the_list_gains_new_tokens_and_tells_which_rows_changed(void **state)
{
    (void)state;
    int32_t tokens[GOLDEN_VOCABULARY], copy[GOLDEN_VOCABULARY], text[GOLDEN_VOCABULARY];
    arena memory = {0};
    shortlist l;
    assert_ok(shortlist_start(&l, g.tokenizer, GOLDEN_VOCABULARY, tokens, &memory, &err));
    shortlist_choose(&l, &(token_text){text, 0}, 1);
    int choices = 0;
    for (int32_t token = 0; token < GOLDEN_VOCABULARY; token++) {
        text[token] = token;
        if (!shortlist_add(&l, token)) {
            shortlist_choose(&l, &(token_text){text, token + 1}, 1);
            choices++;
        }
        assert_int_equal(times_listed(&l, token), 1);
        if (token % 3)
            continue;
        for (int row = l.stale_first; row < l.stale_end; row++)
            copy[row] = tokens[row];
        l.stale_first = l.stale_end = 0;
        assert_memory_equal(copy, tokens, (size_t)l.rows * sizeof *tokens);
        for (int32_t other = 0; other < GOLDEN_VOCABULARY; other++)
            assert_int_equal(times_listed(&l, other), l.listed[other]);
    }
    assert_in_range(choices, 1, 10);
    arena_free(&memory);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(scripts_keep_ascii_and_markers),
        cmocka_unit_test(a_narrow_head_guesses_as_the_whole_one_does),
        cmocka_unit_test(the_list_gains_new_tokens_and_tells_which_rows_changed),
    };
    golden_open(&g, "qwen4exp-tiny");
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    golden_close(&g);
    return failed;
}

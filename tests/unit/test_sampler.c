/* The sampler: what each setting does to the distribution, and that the top-k list changes nothing.
 */
#include "golden.h"

#include "device/op_math.h"

enum { V = GOLDEN_VOCABULARY, DRAWS = 8000, FAVOURITES = 5 };

static golden g;
static uint32_t counts[V];
static candidate scratch[V];
static float logits[V];
static uint64_t random_state = 1;

/* Out of order, so that no step can rely on the ids. */
static const int32_t favourites[FAVOURITES] = {40, 7, 200, 90, 8};
static const double shares[FAVOURITES] = {0.4, 0.3, 0.15, 0.1, 0.05};

static int random_below(int limit)
{
    random_state = random_state * 6364136223846793005 + 1442695040888963407;
    return (int)((random_state >> 33) % (uint64_t)limit);
}

static sampler sampler_with(sampling how)
{
    return (sampler){how, g.tokenizer, V, counts, scratch};
}

static int32_t sample(sampling how, int position)
{
    sampler s = sampler_with(how);
    return sample_logits(&s, logits, position, &err);
}

/* In the order of the ids, as a device may give it. */
static const candidate *top_k(void)
{
    static candidate list[TOP_K];
    for (int token = 0, listed = 0; token < V; token++) {
        int above = 0;
        for (int other = 0; other < V; other++)
            above += rank_key(logits[other], other) > rank_key(logits[token], token);
        if (above < TOP_K)
            list[listed++] = (candidate){token, logits[token]};
    }
    return list;
}

static int favour_five(void **state)
{
    (void)state;
    memset(counts, 0, sizeof counts);
    for (int token = 0; token < V; token++)
        logits[token] = -60;
    for (int i = 0; i < FAVOURITES; i++)
        logits[favourites[i]] = 5 + (float)log(shares[i]);
    return 0;
}

/* Each count lies within 4.5 standard deviations. Half the draws vary the seed, half the position.
 */
static void assert_distribution(sampling how, int survivors)
{
    int drawn[V] = {0}, total = 0;
    double mass = 0;
    for (int i = 0; i < DRAWS; i++) {
        how.seed = i % 2 ? (uint64_t)i : 0;
        drawn[sample(how, i % 2 ? 3 : i)]++;
    }
    for (int i = 0; i < survivors; i++)
        mass += pow(shares[i], 1 / how.temperature);
    for (int i = 0; i < survivors; i++) {
        double p = pow(shares[i], 1 / how.temperature) / mass,
               margin = 4.5 * sqrt(DRAWS * p * (1 - p));
        if (fabs(drawn[favourites[i]] - DRAWS * p) > margin)
            fail_msg("favourite %d came %d times, not about %.0f", i, drawn[favourites[i]],
                     DRAWS * p);
        total += drawn[favourites[i]];
    }
    assert_int_equal(total, DRAWS);
}

static void draws_follow_the_tempered_softmax(void **state)
{
    (void)state;
    assert_distribution((sampling){.temperature = 1}, FAVOURITES);
    assert_distribution((sampling){.temperature = 0.5f}, FAVOURITES);
    assert_distribution((sampling){.temperature = 2, .top_p = 1}, FAVOURITES);
}

static void cuts_keep_the_best_and_their_proportions(void **state)
{
    (void)state;
    assert_distribution((sampling){.temperature = 1, .top_k = 1}, 1);
    assert_distribution((sampling){.temperature = 1, .top_k = 3}, 3);
    assert_distribution((sampling){.temperature = 1, .top_k = 2 * V}, FAVOURITES);
    assert_distribution((sampling){.temperature = 1, .top_p = 0.01f}, 1);
    assert_distribution((sampling){.temperature = 1, .top_p = 0.72f}, 3);
    assert_distribution((sampling){.temperature = 1, .min_p = 0.2f}, 4);
    assert_distribution((sampling){.temperature = 1, .min_p = 1}, 1);
}

static void cuts_come_in_the_stated_order(void **state)
{
    (void)state;
    assert_distribution((sampling){.temperature = 1, .top_k = 3, .top_p = 0.8f}, 2);
    assert_distribution((sampling){.temperature = 0.5f, .top_p = 0.8f}, 2);
    assert_distribution((sampling){.temperature = 0.5f, .min_p = 0.2f}, 2);
}

static void greedy_takes_the_lower_of_equals_and_no_unused_token(void **state)
{
    (void)state;
    assert_int_equal(sample((sampling){0}, 0), 40);
    assert_true(tokenizer_is_unused(g.tokenizer, V - 1));
    logits[V - 1] = 99;
    logits[12] = logits[100] = logits[40];
    assert_int_equal(sample((sampling){0}, 0), 12);
}

/* The best two logits are 4.08 and 3.80. */
static void penalties_and_biases_move_logits_by_their_amounts(void **state)
{
    (void)state;
    counts[40] = 3;
    assert_int_equal(sample((sampling){.presence_penalty = 0.28f}, 0), 40);
    assert_int_equal(sample((sampling){.presence_penalty = 0.3f}, 0), 7);
    assert_int_equal(sample((sampling){.frequency_penalty = 0.09f}, 0), 40);
    assert_int_equal(sample((sampling){.frequency_penalty = 0.1f}, 0), 7);
    assert_int_equal(sample((sampling){.repeat_penalty = 1.07f}, 0), 40);
    assert_int_equal(sample((sampling){.repeat_penalty = 1.08f}, 0), 7);
    const logit_bias biases[] = {{V + 5, 100}, {-1, 100}, {7, 0.28f}, {3, 65}};
    assert_int_equal(sample((sampling){.biases = biases, .n_biases = 3}, 0), 40);
    assert_int_equal(sample((sampling){.biases = biases, .n_biases = 4}, 0), 3);

    for (int token = 0; token < V; token++)
        logits[token] -= 10; /* a negative logit is multiplied */
    assert_int_equal(sample((sampling){.repeat_penalty = 1.04f}, 0), 40);
    assert_int_equal(sample((sampling){.repeat_penalty = 1.06f}, 0), 7);
}

static void a_seed_and_a_position_fix_the_draw(void **state)
{
    (void)state;
    sampling one = {.temperature = 1, .seed = 1}, two = {.temperature = 1, .seed = 2};
    sampler drafter = sampler_with(one);
    int differences = 0;
    for (int position = 0; position < 100; position++) {
        float confidence;
        int32_t token = sample(one, position);
        differences += sample(two, position) != token;
        assert_int_equal(sample(one, position), token);
        assert_int_equal(sample_draft(&drafter, top_k(), position, &confidence), token);
        assert_true(fabsf(confidence - expf(logits[token] - 5)) < 1e-5f);
    }
    assert_in_range(differences, 50, 90); /* independent draws differ 71 times in 100 */
}

/* A filter's context is its mask. */
static bool in_mask(void *mask, int32_t token)
{
    return ((const uint64_t *)mask)[token / 64] >> token % 64 & 1;
}

static const uint64_t *whole_mask(void *mask, error *unused)
{
    (void)unused;
    return mask;
}

#define ONE_OF(type, ...) \
    ((const type[]){__VA_ARGS__}[random_below(COUNT_OF(((type[]){__VA_ARGS__})))])

static sampling random_settings(void)
{
    static uint64_t mask[V / 64];
    static logit_bias bias;
    sampling how = {.biases = &bias};
    how.temperature = ONE_OF(float, 0, 0.7f, 3);
    how.top_k = ONE_OF(int, 0, 1, 5, 20, 20, TOP_K - 1, TOP_K);
    how.top_p = ONE_OF(float, 0, 0.5f, 0.95f);
    how.min_p = ONE_OF(float, 0, 0.1f);
    how.presence_penalty = ONE_OF(float, 0, 0, 1.5f, 9, -9);
    how.frequency_penalty = ONE_OF(float, 0, 0, 0, 0.5f, -3);
    how.repeat_penalty = ONE_OF(float, 0, 1, 1.3f, 3, 0.2f);
    how.seed = (uint64_t)random_below(1000);
    how.n_biases = random_below(2);
    bias.token = random_below(V);
    bias.bias = ONE_OF(float, -5, 20);
    int sparseness = ONE_OF(int, 0, 0, 2, 20);
    memset(mask, 0, sizeof mask);
    for (int token = 0; sparseness && token < V; token++)
        mask[token / 64] |= (uint64_t)!random_below(sparseness) << token % 64;
    if (sparseness)
        how.filter = (token_filter){in_mask, whole_mask, mask};
    return how;
}

static void the_shortlist_decides_as_the_whole_row_does(void **state)
{
    enum { TRIALS = 3000 };
    (void)state;
    int decided = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        int levels = ONE_OF(int, 6, 40, 100000); /* few levels make ties */
        float shift = ONE_OF(float, 0, -4, -9);
        for (int token = 0; token < V; token++) {
            logits[token] = shift + 8 * (float)random_below(levels) / (float)levels;
            counts[token] = (uint32_t)ONE_OF(int, 0, 0, 1, 4);
        }
        sampler s = sampler_with(random_settings());
        int32_t token = sample_top_k(&s, top_k(), trial, &err);
        if (token == SAMPLE_UNDECIDED)
            continue;
        decided++;
        assert_int_equal(token, sample(s.settings, trial));
        assert_true(!s.settings.filter.allows || in_mask(s.settings.filter.context, token));
    }
    assert_in_range(decided, TRIALS / 10, TRIALS - TRIALS / 10);
}

static void nothing_to_sample_is_an_error(void **state)
{
    (void)state;
    uint64_t nothing[V / 64] = {0};
    assert_int_equal(sample((sampling){.filter = {in_mask, whole_mask, nothing}}, 9),
                     SAMPLE_FAILED);
    assert_string_equal(err.text, "no token is allowed at position 9");

    sampler s = sampler_with((sampling){0});
    for (int i = 0; i < 2; i++) {
        float confidence;
        logits[123] = i ? NAN : INFINITY;
        assert_int_equal(sample_logits(&s, logits, 9, &err), SAMPLE_FAILED);
        assert_int_equal(sample_top_k(&s, top_k(), 9, &err), SAMPLE_FAILED);
        assert_non_null(strstr(err.text, "position 9 are not finite"));
        assert_true(sample_draft(&s, top_k(), 9, &confidence) < 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(draws_follow_the_tempered_softmax, favour_five),
        cmocka_unit_test_setup(cuts_keep_the_best_and_their_proportions, favour_five),
        cmocka_unit_test_setup(cuts_come_in_the_stated_order, favour_five),
        cmocka_unit_test_setup(greedy_takes_the_lower_of_equals_and_no_unused_token, favour_five),
        cmocka_unit_test_setup(penalties_and_biases_move_logits_by_their_amounts, favour_five),
        cmocka_unit_test_setup(a_seed_and_a_position_fix_the_draw, favour_five),
        cmocka_unit_test(the_shortlist_decides_as_the_whole_row_does),
        cmocka_unit_test_setup(nothing_to_sample_is_an_error, favour_five),
    };
    golden_open(&g, "qwen35moe-tiny");
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    golden_close(&g);
    return failed;
}

#include "engine/sampler.h"

#include <math.h>

/* The noise lies between -3 and 18, so a token this far below the best cannot win. */
static const float HOPELESS = 21;

static float gumbel_noise(uint64_t seed, int position, int32_t token)
{
    uint64_t z = seed * 0x9e3779b97f4a7c15 + ((uint64_t)position << 32 | (uint32_t)token);
    for (int round = 0; round < 2; round++) { /* SplitMix64's finaliser, by Sebastiano Vigna */
        z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
        z = (z ^ z >> 27) * 0x94d049bb133111eb;
        z ^= z >> 31;
    }
    return -logf(-logf(((float)(z >> 41) + 0.5f) * 0x1p-23f));
}

static float penalised(const sampler *s, candidate c)
{
    const sampling *how = &s->settings;
    uint32_t count = s->counts[c.token];
    if (!count)
        return c.logit;
    if (how->repeat_penalty != 0)
        c.logit = c.logit > 0 ? c.logit / how->repeat_penalty : c.logit * how->repeat_penalty;
    return c.logit - how->presence_penalty - how->frequency_penalty * (float)count;
}

static bool may_raise_logits(const sampling *how)
{
    bool raises = how->presence_penalty < 0 || how->frequency_penalty < 0 ||
                  (how->repeat_penalty != 0 && how->repeat_penalty < 1);
    for (int i = 0; i < how->n_biases; i++)
        raises = raises || how->biases[i].bias > 0;
    return raises;
}

static bool beats(candidate a, candidate b)
{
    return a.logit > b.logit || (a.logit == b.logit && a.token < b.token);
}

/* Restores a heap whose top is its best. */
static void sift_down(candidate *heap, int count, int at)
{
    candidate moving = heap[at];
    for (int child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && beats(heap[child + 1], heap[child]);
        if (!beats(heap[child], moving))
            break;
        heap[at] = heap[child];
    }
    heap[at] = moving;
}

static void make_heap(candidate *list, int count)
{
    for (int i = count / 2; i--;)
        sift_down(list, count, i);
}

/* Moves the best of a heap to just behind it. */
static candidate take_best(candidate *heap, int *count)
{
    candidate best = heap[0];
    heap[0] = heap[--*count];
    sift_down(heap, *count, 0);
    return heap[*count] = best;
}

static int wanted(const sampling *how, int count)
{
    return how->temperature <= 0 ? 1 : how->top_k > 0 ? MIN(how->top_k, count) : count;
}

/* Keeps the k best, in an order that does not depend on what else was in the list. */
static candidate *keep_top_k(candidate *list, int count, int k)
{
    make_heap(list, count);
    for (int i = 0; i < k; i++)
        take_best(list, &count);
    return list + count;
}

static int32_t draw(const sampling *how, candidate *list, int count, int position)
{
    if (how->temperature <= 0 || how->top_k > 0) {
        int k = wanted(how, count);
        list = keep_top_k(list, count, k);
        count = k;
    }
    make_heap(list, count);
    if (count == 1)
        return list->token;

    float top = list->logit, best = -INFINITY;
    double mass = 0, passed = 0;
    for (int i = 0; i < count; i++)
        mass += expf((list[i].logit - top) / how->temperature);
    int32_t winner = list->token;
    while (count && (how->top_p <= 0 || how->top_p >= 1 || passed < how->top_p * mass)) {
        candidate c = take_best(list, &count);
        float below = (c.logit - top) / how->temperature, weight = expf(below);
        if (weight < how->min_p || below < best - HOPELESS)
            break;
        float noisy = below + gumbel_noise(how->seed, position, c.token);
        if (noisy > best) {
            best = noisy;
            winner = c.token;
        }
        passed += weight;
    }
    return winner;
}

static int32_t not_a_number(int position, error *err)
{
    error_write(err, "the model's logits for position %d are not finite; are its weights corrupt?",
                position);
    return SAMPLE_FAILED;
}

/* Puts the top-k list's eligible tokens in the scratch with their adjusted logits, and returns
 * their count; -1 if a logit is not finite. *floor is the least logit before any adjustment. */
static int adjust_top_k(const sampler *s, const candidate *top_k, bool filtered, float *floor)
{
    const sampling *how = &s->settings;
    int count = 0;
    *floor = INFINITY;
    for (int i = 0; i < MIN(TOP_K, s->vocabulary); i++) {
        candidate c = top_k[i];
        if (!isfinite(c.logit))
            return -1;
        *floor = fminf(*floor, c.logit);
        if (tokenizer_is_unused(s->tokenizer, c.token) ||
            (filtered && !how->filter.allows(how->filter.context, c.token)))
            continue;
        c.logit = penalised(s, c);
        for (int b = 0; b < how->n_biases; b++)
            c.logit += how->biases[b].token == c.token ? how->biases[b].bias : 0;
        s->scratch[count++] = c;
    }
    return count;
}

int32_t sample_top_k(const sampler *s, const candidate *top_k, int position, error *err)
{
    const sampling *how = &s->settings;
    float floor;
    int count = adjust_top_k(s, top_k, how->filter.allows, &floor), certain = 0;
    if (count < 0)
        return not_a_number(position, err);
    for (int i = 0; i < count; i++)
        certain += s->scratch[i].logit > floor;
    if (certain < wanted(how, s->vocabulary) || may_raise_logits(how))
        return SAMPLE_UNDECIDED;
    return draw(how, s->scratch, count, position);
}

int32_t sample_logits(const sampler *s, const float *logits, int position, error *err)
{
    const sampling *how = &s->settings;
    const uint64_t *mask = NULL;
    if (how->filter.mask && !(mask = how->filter.mask(how->filter.context, err)))
        return SAMPLE_FAILED;
    for (int32_t token = 0; token < s->vocabulary; token++) {
        if (!(logits[token] < INFINITY))
            return not_a_number(position, err);
        s->scratch[token] = (candidate){token, penalised(s, (candidate){token, logits[token]})};
    }
    for (int b = 0; b < how->n_biases; b++)
        if (how->biases[b].token >= 0 && how->biases[b].token < s->vocabulary)
            s->scratch[how->biases[b].token].logit += how->biases[b].bias;

    int count = 0;
    for (int32_t token = 0; token < s->vocabulary; token++)
        if (!tokenizer_is_unused(s->tokenizer, token) &&
            (!mask || mask[token / 64] >> token % 64 & 1))
            s->scratch[count++] = s->scratch[token];
    if (!count) {
        error_write(err, "no token is allowed at position %d", position);
        return SAMPLE_FAILED;
    }
    return draw(how, s->scratch, count, position);
}

int32_t sample_draft(const sampler *s, const candidate *top_k, int position, float *confidence)
{
    float floor, top = -INFINITY, mass = 0, own = 0;
    int count = adjust_top_k(s, top_k, false, &floor);
    if (count <= 0)
        return SAMPLE_UNDECIDED;
    int32_t token = draw(&s->settings, s->scratch, count, position);
    for (int i = 0; i < count; i++)
        top = fmaxf(top, s->scratch[i].logit);
    for (int i = 0; i < count; i++) {
        float weight = expf(s->scratch[i].logit - top);
        mass += weight;
        own += s->scratch[i].token == token ? weight : 0;
    }
    *confidence = own / mass;
    return token;
}

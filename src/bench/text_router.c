#include "bench/text_router.h"

#include <math.h>
#include <string.h>

/* In so many tokens, each drifting term falls to 1 / e of itself. */
static const float DRIFT_TOKENS[DRIFTS] = {1, 6, 40};

typedef struct text_kind {
    const char *name;
    int topic_tokens;
    float topic_variance, drift_variances[DRIFTS];
} text_kind;

static const text_kind KINDS[] = {
    {"replies", 1000, 0.45f, {0.34f, 0.17f, 0.03f}},
    {"code", 6144, 0.33f, {0.44f, 0.04f, 0.19f}},
};

typedef struct expert_terms {
    float topic, drifts[DRIFTS];
} expert_terms;

/* SplitMix64. */
static uint64_t draw(text_router *r)
{
    uint64_t z = r->random += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
}

/* One draw has the bits for five. */
static float take_normal(const text_router *r, uint64_t *bits)
{
    float normal = r->normals[*bits % NORMALS];
    *bits /= NORMALS;
    return normal;
}

/* Evenly spaced quantiles, by bisection. */
static void tabulate_normals(float *normals)
{
    for (int i = 0; i < NORMALS; i++) {
        double x = 0;
        for (int bit = 2; bit > -20; bit--)
            x += ldexp(erfc(-x / sqrt(2)) * NORMALS < 2 * i + 1 ? 1 : -1, bit);
        normals[i] = (float)x;
    }
}

bool text_router_start(text_router *r, const model *m, const char *kind, arena *memory, error *err)
{
    *r = (text_router){.model = m};
    for (size_t i = 0; i < COUNT_OF(KINDS); i++)
        if (!strcmp(KINDS[i].name, kind))
            r->kind = &KINDS[i];
    if (!r->kind)
        return error_set(err, "no kind of text is named %s", kind);
    tabulate_normals(r->normals);
    r->terms = ARENA_NEW(memory, expert_terms, (size_t)m->shape.layers * MAX_EXPERTS, err);
    return r->terms;
}

void text_router_begin_text(text_router *r, uint64_t seed)
{
    r->random = seed;
    r->position = 0;
}

static void pick_highest(const float *logits, int count, int used, uint16_t *picks)
{
    for (int e = 0; e < count; e++) {
        int at = MIN(e, used);
        for (; at && logits[picks[at - 1]] < logits[e]; at--)
            if (at < used)
                picks[at] = picks[at - 1];
        if (at < used)
            picks[at] = (uint16_t)e;
    }
}

/* The other token differs in what is new in the quickest term. */
static void advance_layer(text_router *r, int layer, float *logits, float *other_logits)
{
    float kept[DRIFTS], added[DRIFTS], topic = sqrtf(r->kind->topic_variance);
    for (int i = 0; i < DRIFTS; i++) {
        kept[i] = r->position ? expf(-1 / DRIFT_TOKENS[i]) : 0;
        added[i] = sqrtf(r->kind->drift_variances[i] * (1 - kept[i] * kept[i]));
    }
    bool new_topic = r->position % r->kind->topic_tokens == 0;
    for (int e = 0; e < r->model->experts[layer].count; e++) {
        expert_terms *t = &r->terms[layer * MAX_EXPERTS + e];
        uint64_t bits = draw(r);
        if (new_topic)
            t->topic = topic * take_normal(r, &bits);
        float other = kept[0] * t->drifts[0] + added[0] * take_normal(r, &bits), sum = t->topic;
        for (int i = 0; i < DRIFTS; i++) {
            t->drifts[i] = kept[i] * t->drifts[i] + added[i] * take_normal(r, &bits);
            sum += t->drifts[i];
        }
        logits[e] = sum;
        other_logits[e] = sum - t->drifts[0] + other;
    }
}

void text_router_next(text_router *r, uint16_t *picks, uint16_t *other_picks)
{
    int used = r->model->shape.experts_used;
    for (int layer = 0; layer < r->model->shape.layers; layer++) {
        float logits[MAX_EXPERTS] = {0}, other_logits[MAX_EXPERTS] = {0};
        int count = r->model->experts[layer].count;
        advance_layer(r, layer, logits, other_logits);
        pick_highest(logits, count, used, picks + layer * used);
        pick_highest(other_logits, count, used, other_picks + layer * used);
    }
    r->position++;
}

#include "engine/draft/cost_model.h"

#include "base/common.h"

enum { PROBE_EVERY = 32 };

static const double DECAY = 0.98; /* of an observation's weight, at each later one */
static const double OUTLIER = 3;  /* a slower pass was disturbed, or was being recorded */

/* What one more token adds to a pass, until passes of different sizes have been timed. */
static const double EXTRA_TOKEN_SHARE = 0.2;

static void observe(average *a, double sum, double weight)
{
    *a = (average){.sum = a->sum * DECAY + sum, .weight = a->weight * DECAY + weight};
}

static double mean(average a)
{
    return a.weight > 0 ? a.sum / a.weight : 0;
}

static double without_outlier(average a, double seconds)
{
    return a.weight > 0 ? MIN(seconds, OUTLIER * mean(a)) : seconds;
}

draft_class class_of_confidence(float confidence)
{
    return MIN((int)(confidence * CONFIDENCE_CLASSES), CONFIDENCE_CLASSES - 1);
}

draft_class class_of_match(int length)
{
    static const int below[LOOKUP_CLASSES - 1] = {4, 6, 9, 14, 24};
    int index = 0;
    while (index < LOOKUP_CLASSES - 1 && length >= below[index])
        index++;
    return CONFIDENCE_CLASSES + index;
}

void cost_model_start(cost_model *costs)
{
    static const double lookup[LOOKUP_CLASSES] = {0.3, 0.5, 0.65, 0.8, 0.9, 0.95};
    *costs = (cost_model){0};
    for (int i = 0; i < CONFIDENCE_CLASSES; i++)
        observe(&costs->accepted[i], 3 * (i + 0.5) / CONFIDENCE_CLASSES, 3);
    for (int i = 0; i < LOOKUP_CLASSES; i++)
        observe(&costs->accepted[CONFIDENCE_CLASSES + i], 3 * lookup[i], 3);
    observe(&costs->layer_accepted, 3 * 0.7, 3);
}

void cost_model_saw_verify(cost_model *costs, int tokens, double seconds)
{
    seconds = tokens * without_outlier(costs->seconds, seconds / tokens);
    observe(&costs->tokens, tokens, 1);
    observe(&costs->seconds, seconds, 1);
    observe(&costs->tokens_squared, tokens * tokens, 1);
    observe(&costs->tokens_seconds, tokens * seconds, 1);
}

void cost_model_saw_layer(cost_model *costs, double seconds)
{
    observe(&costs->layer_seconds, without_outlier(costs->layer_seconds, seconds), 1);
}

void cost_model_saw_step(cost_model *costs, int tokens, double seconds)
{
    observe(&costs->tokens_per_second, tokens, seconds);
}

void cost_model_saw_draft(cost_model *costs, draft_class kind, bool accepted)
{
    observe(&costs->accepted[kind], accepted, 1);
    if (kind < CONFIDENCE_CLASSES)
        observe(&costs->layer_accepted, accepted, 1);
}

double cost_model_chance(const cost_model *costs, draft_class kind)
{
    return mean(costs->accepted[kind]);
}

double cost_model_layer_chance(const cost_model *costs)
{
    return mean(costs->layer_accepted);
}

/* The slope of seconds over tokens, drawn towards the first guess while their count has hardly
 * varied. */
static double seconds_per_token(const cost_model *costs)
{
    const double doubt = 0.1;
    double tokens = mean(costs->tokens), seconds = mean(costs->seconds);
    double guess = EXTRA_TOKEN_SHARE * seconds / (1 + EXTRA_TOKEN_SHARE * (tokens - 1));
    double slope = (mean(costs->tokens_seconds) - tokens * seconds + doubt * guess) /
                   (mean(costs->tokens_squared) - tokens * tokens + doubt);
    return MAX(slope, guess / 8);
}

bool cost_model_token_pays(const cost_model *costs, double chance)
{
    if (costs->tokens.weight == 0)
        return chance > 2 * EXTRA_TOKEN_SHARE;
    return chance > mean(costs->tokens_per_second) * seconds_per_token(costs);
}

bool cost_model_layer_pays(cost_model *costs, double reach, int sharers)
{
    double run = mean(costs->tokens_per_second) * mean(costs->layer_seconds) / sharers;
    if (cost_model_token_pays(costs, reach * cost_model_layer_chance(costs) - run))
        return true;
    return reach == 1 && ++costs->steps_unprobed % PROBE_EVERY == 0;
}

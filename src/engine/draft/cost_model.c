#include "engine/draft/cost_model.h"

#include "base/common.h"

enum { PROBE_EVERY = 32 };

static const double MEMORY = 0.98;         /* what an observation keeps of its weight at the next */
static const double FIRST_ROW_SHARE = 0.2; /* a further row's cost, until windows have differed */
static const double OUTLIER = 3;           /* a slower pass was disturbed, or was being recorded */

static void observe(average *a, double sum, double weight)
{
    *a = (average){a->sum * MEMORY + sum, a->weight * MEMORY + weight};
}

static double mean(average a)
{
    return a.weight > 0 ? a.sum / a.weight : 0;
}

static double calmed(average a, double seconds)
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

void cost_model_start(cost_model *e)
{
    static const double lookup[LOOKUP_CLASSES] = {0.3, 0.5, 0.65, 0.8, 0.9, 0.95};
    *e = (cost_model){0};
    for (int i = 0; i < CONFIDENCE_CLASSES; i++)
        observe(&e->accepted[i], 3 * (i + 0.5) / CONFIDENCE_CLASSES, 3);
    for (int i = 0; i < LOOKUP_CLASSES; i++)
        observe(&e->accepted[CONFIDENCE_CLASSES + i], 3 * lookup[i], 3);
    observe(&e->layer_accepted, 3 * 0.7, 3);
}

void cost_model_saw_window(cost_model *e, int rows, double seconds)
{
    seconds = rows * calmed(e->seconds, seconds / rows);
    observe(&e->rows, rows, 1);
    observe(&e->seconds, seconds, 1);
    observe(&e->rows_squared, rows * rows, 1);
    observe(&e->rows_seconds, rows * seconds, 1);
}

void cost_model_saw_layer(cost_model *e, double seconds)
{
    observe(&e->layer_seconds, calmed(e->layer_seconds, seconds), 1);
}

void cost_model_saw_step(cost_model *e, int tokens, double seconds)
{
    observe(&e->tokens_per_second, tokens, seconds);
}

void cost_model_saw_draft(cost_model *e, draft_class kind, bool accepted)
{
    observe(&e->accepted[kind], accepted, 1);
    if (kind < CONFIDENCE_CLASSES)
        observe(&e->layer_accepted, accepted, 1);
}

double cost_model_chance(const cost_model *e, draft_class kind)
{
    return mean(e->accepted[kind]);
}

double cost_model_layer_chance(const cost_model *e)
{
    return mean(e->layer_accepted);
}

/* The slope of seconds over rows, drawn towards the first guess while rows have hardly varied. */
static double row_seconds(const cost_model *e)
{
    const double doubt = 0.1;
    double rows = mean(e->rows), seconds = mean(e->seconds);
    double guess = FIRST_ROW_SHARE * seconds / (1 + FIRST_ROW_SHARE * (rows - 1));
    double slope = (mean(e->rows_seconds) - rows * seconds + doubt * guess) /
                   (mean(e->rows_squared) - rows * rows + doubt);
    return MAX(slope, guess / 8);
}

bool cost_model_token_pays(const cost_model *e, double chance)
{
    if (e->rows.weight == 0)
        return chance > 2 * FIRST_ROW_SHARE;
    return chance > mean(e->tokens_per_second) * row_seconds(e);
}

bool cost_model_layer_pays(cost_model *e, double reach, int sharers)
{
    double run = mean(e->tokens_per_second) * mean(e->layer_seconds) / sharers;
    if (cost_model_token_pays(e, reach * cost_model_layer_chance(e) - run))
        return true;
    return reach == 1 && ++e->steps_unprobed % PROBE_EVERY == 0;
}

/* cost_model.h - whether one more draft pays, from what this machine and this text have shown.
 *
 * A draft is worth verifying if the chance that it and all before it are accepted exceeds the
 * tokens that the same time would make anyway. Costs and chances are running averages, so drafting
 * backs off by itself where it cannot pay. None of this can change the output. */
#pragma once
#include <stdbool.h>

/* A class of drafts that are accepted about equally often. */
typedef int draft_class;
enum { CONFIDENCE_CLASSES = 8, LOOKUP_CLASSES = 6 };

draft_class class_of_confidence(float confidence); /* from the draft layer */
draft_class class_of_match(int length);            /* from a match this long in the context */

typedef struct {
    double sum, weight;
} average;

typedef struct {
    average accepted[CONFIDENCE_CLASSES + LOOKUP_CLASSES];
    average layer_accepted; /* over all of the draft layer's classes */
    average layer_seconds;
    average tokens_per_second;
    /* Of verify passes, for a line through their seconds over their tokens. */
    average tokens, seconds, tokens_squared, tokens_seconds;
    int steps_unprobed;
} cost_model;

void cost_model_start(cost_model *costs);

void cost_model_saw_verify(cost_model *costs, int tokens, double seconds);
void cost_model_saw_layer(cost_model *costs, double seconds);
void cost_model_saw_step(cost_model *costs, int tokens, double seconds); /* with drafting */
void cost_model_saw_draft(cost_model *costs, draft_class kind, bool accepted);

double cost_model_chance(const cost_model *costs, draft_class kind);
double cost_model_layer_chance(const cost_model *costs);

/* `chance` is that of reaching and accepting the draft. */
bool cost_model_token_pays(const cost_model *costs, double chance);

/* Whether to run the draft layer for one more draft, given the chance of reaching it and the number
 * of sequences that share the run. Now and then a first draft is made regardless, to keep learning.
 */
bool cost_model_layer_pays(cost_model *costs, double reach, int sharers);

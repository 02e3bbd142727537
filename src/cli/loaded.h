/* loaded.h - a model brought up as the options say, for the commands that run one. */
#pragma once
#include "cli/tuning.h"
#include "engine/sequence.h"

typedef struct {
    model *model;
    tokenizer *tokenizer;
    engine *engine;
    tuning tuned; /* the saved settings that are in force */
    char usual_profile[PATH_BYTES];
    const char *profile_to; /* or NULL */
    FILE *log;              /* or NULL */
} loaded;

/* Opens the model that the first operand names, and plans for `slots` sequences. `l` starts zeroed
 * and needs loaded_close either way. */
bool loaded_open(loaded *l, const options *o, int slots, error *err);

/* Prints the plan, and carries it out. */
bool loaded_start(const loaded *l, const options *o, error *err);
void loaded_print_notices(const loaded *l); /* those that are new */
void loaded_close(loaded *l);               /* which saves the experts' profile */

/* plan_text.c */
void loaded_describe_plan(const loaded *l, const options *o, FILE *out);

/* expert_options.c */
expert_policy expert_policy_of(loaded *l, const options *o);
void expert_profile_save(const loaded *l); /* a failure is logged */

/* Sampling and drafting by the options, or else by the model's own defaults. No hooks. */
reply_settings loaded_reply_settings(const loaded *l, const options *o);

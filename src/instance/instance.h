/* instance.h - a model brought up as the options say, for any front end.
 *
 *   open -> start -> sleep -> wake -> sleep ... -> close
 *
 * The model, the tokenizer and the context stay the same from open to close, so any thread may
 * read them. The engine, with all that it holds of the card and of pinned RAM, lasts only until the
 * next sleep, and belongs to one thread. Instances share nothing. */
#pragma once
#include "instance/reply.h"
#include "instance/tuning.h"
#include "scheduler/scheduler.h"

typedef struct {
    options options; /* with the tuned settings; it borrows from those that were given */
    tuning tuned;    /* the saved settings that are in force */
    model *model;
    tokenizer *tokenizer;
    reply_style style;
    int n_seqs, context;
    size_t cache_ram;    /* for the prompt cache, as of the first plan */
    device_facts device; /* as of the first plan, like the cards: all devices together */
    device_facts cards[MAX_ENGINE_CARDS];
    int n_cards;
    split_way way;
    char devices[MAX_ENGINE_CARDS * sizeof(device_facts){0}.id]; /* as --device would name them */

    engine *engine;          /* NULL while asleep */
    scheduler *scheduler;    /* from instance_schedule */
    _Atomic double progress; /* of the stage of loading that is under way, from 0 to 1 */

    /* The experts' profile. Either path may be NULL. */
    const char *profile_from, *profile_to;
    char usual_profile[PATH_BYTES];
} instance;

/* A path that exists, or else the name of a model that `hearth pull` has fetched. Otherwise `err`
 * says how to get it. */
bool model_locate(const char *name_or_path, char path[PATH_BYTES], error *err);

const char *draft_asked_for(const options *o); /* as model_open takes it */

/* Opens the model and plans for `n_seqs` sequences, taking no memory yet. `inst` starts zeroed,
 * must not move, and needs instance_close either way. `o` must outlive it, and it the sequences
 * that are made of its engine. */
bool instance_open(instance *inst, const char *name_or_path, const options *o, int n_seqs,
                   error *err);
bool instance_adopt(instance *inst, model *m, const options *o, int n_seqs,
                    error *err);     /* the same for an open model, which it takes over */
void instance_close(instance *inst); /* saves the prompt cache and the experts' profile */

/* Both carry out the plan. The second also logs it, and what loading has found. */
bool instance_load(instance *inst, error *err);
bool instance_start(instance *inst, error *err);

/* Gives the loaded engine to a scheduler, which serves many requests with it, and puts the instance
 * to sleep and wakes it. */
bool instance_schedule(instance *inst, const prefix_cache_config *cache, error *err);
double instance_idle_seconds(const instance *inst); /* before it sleeps; may be INFINITY */

/* These need the engine. */
void instance_log_plan(const instance *inst);
void instance_log_notices(const instance *inst); /* those that are new */
void instance_save_profile(instance *inst);      /* a failure is logged */

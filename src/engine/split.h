/* split.h - the plans of all an engine's devices, and each one's share of the model. Like a single
 * plan, it needs no device. */
#pragma once
#include "engine/cards.h"
#include "engine/plan.h"

typedef struct {
    model model;             /* its slice. An expert card's has no layers */
    device_facts about;      /* with the settings that the plan has */
    expert_settings experts; /* its share of what was asked */
    memory_plan memory;
} device_plan;

typedef struct {
    device_plan
        devices[MAX_ENGINE_CARDS]; /* the shards, in the order of their layers, come first */
    int n_devices, n_shards;
} split_plan;

/* The caller has set n_devices, and each one's `about`. `facts` gives all but the device. With no
 * cards, the one device is the CPU. */
bool split_make(split_plan *split, plan_facts facts, const card_set *cards,
                const engine_config *config, error *err);
memory_plan split_sum(const split_plan *split); /* they have one context and one chunk */

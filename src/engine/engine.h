/* engine.h - a model loaded on the CPU or on cards, with room for a number of sequences
 * (sequence.h).
 *
 * One thread at a time may use an engine and its sequences. */
#pragma once
#include "engine/split.h"
#include "text/tokenizer.h"

typedef struct engine engine;

/* Opens the devices and plans the memory, taking none yet. Borrows the model and the tokenizer. */
engine *engine_new(const model *m, const tokenizer *t, const engine_config *config, error *err);
bool engine_load(engine *e, error *err);
void engine_free(engine *e); /* accepts NULL; free its sequences first */

/* Plans anew before loading, on the devices that are open. */
bool engine_replan(engine *e, const engine_config *config, error *err);

/* ---- What it is */

const memory_plan *engine_plan(const engine *e); /* these two are of all devices together */
const device_facts *engine_device_facts(const engine *e);
const split_plan *engine_split(const engine *e);
const card_set *engine_cards(const engine *e);
const engine_config *engine_settings(const engine *e);
const model *engine_model(const engine *e);
int engine_workers(const engine *e);

/* A line for each reason why it runs slower than it could. The caller may empty it. */
char *engine_notices(engine *e);

/* A thread or a read has not come back, so neither the engine nor its model can be freed. */
bool engine_is_stuck(const engine *e);

/* ---- Once it is loaded */

typedef struct {
    uint64_t kernel_launches, experts_hit;
    size_t vram_in_use;
} card_counters;

typedef struct {
    card_counters cards[MAX_ENGINE_CARDS]; /* in the order of the split */
    uint64_t kernel_launches, overdue_runs;
    uint64_t experts_hit, experts_cpu, experts_copied; /* each counts once a layer and pass */
    uint64_t experts_swapped, experts_landed, experts_skipped;
    uint64_t bytes_hit, bytes_missed;
    uint64_t bytes_ahead;      /* of those missed, that were in VRAM when their layer asked */
    uint64_t kv_pages_fetched; /* see device_counters */
    double miss_seconds;       /* from plan to join, in the layers that had a miss */
    disk_counters disk;
    size_t vram_in_use; /* by all programs, as the driver counts it */
} engine_counters;

bool engine_check(engine *e, error *err); /* false if a device is lost */
engine_counters engine_count(engine *e);
machine_rates engine_measure(engine *e);          /* with the first card */
scope_time *engine_profile(engine *e, int index); /* a shard's MAX_SCOPES; they may be zeroed */
bool engine_test_handshake(engine *e, error *err);

/* A cache of experts that loading has left empty fills as steps run, or a little with each of these
 * calls: false once it is full. */
bool engine_fill_experts(engine *e);
bool engine_caches_experts(const engine *e);
bool engine_save_profile(engine *e, const char *path, error *err); /* if it does */

/* An expert_place for each routed expert, layer after layer. */
void engine_expert_map(engine *e, uint8_t *places);
void engine_expert_uses(engine *e, uint32_t *uses); /* since loading, in the same order */

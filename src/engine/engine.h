/* engine.h - a model loaded on a device, with room for a number of sequences (sequence.h).
 *
 * One thread at a time may use an engine and its sequences. */
#pragma once
#include "base/pool.h"
#include "device/device.h"
#include "text/tokenizer.h"

enum { KV_RESIDENT_AUTO = -1 };

typedef enum { SWITCH_AUTO, SWITCH_ON, SWITCH_OFF } engine_switch;

/* Zero or NULL asks for the default, except in `experts`. */
typedef struct {
    const char *device;      /* auto, cpu, or a GPU module: cuda, emu... */
    const char *cpu_kernels; /* auto, or a name in cpu/variants.h */
    int workers;
    pool_affinity affinity;
    size_t vram_budget, vram_reserve;
    size_t ram;      /* that is free, in place of what this machine has */
    bool only_plans; /* so `auto` may suppose a card, if none here has the budget */
    expert_policy experts;
    engine_switch graphs, host_experts, checked_handshake; /* see device/card_defaults.h */

    int context; /* tokens in each sequence */
    int n_seqs;  /* sequences at once; at most MAX_STEP_TOKENS */
    int chunk;   /* the most prompt tokens in a batch */
    kv_type kv;
    int kv_resident; /* a longer sequence has its KV in RAM, and this many cells in VRAM; 0 is never
                      */

    const char *draft_script; /* the draft layer guesses only its tokens; see text/scripts.h */
    bool hc_q8;               /* float hyper-connection matrices become Q8_0 */

    bool profile;
    const char *routing_log;   /* the path of a file for routing_log.c */
    progress_report *progress; /* may be NULL */
} engine_config;

/* Where the memory goes, in bytes. On the CPU all of it is RAM. */
typedef struct {
    int context, chunk;
    int kv_page, kv_resident;       /* positions; the second is a multiple of the first */
    size_t weights, state, buffers; /* on the device for good */
    size_t kv;                      /* at most: taken page by page, from the experts */
    size_t prefill_scratch;         /* borrowed from the experts while a prompt is read */
    size_t experts, least_experts;  /* their room with no KV, and with all of it */
    size_t experts_in_ram, experts_on_disk;
    bool stored;            /* RAM holds some experts, rather than the whole file */
    size_t host_kv, inputs; /* in RAM; the first at most */
    size_t hc_saved;        /* what hc_q8 takes off the weights that a token reads */
    int draft_tokens;       /* the rows of a narrowed draft head; else 0 */
} memory_plan;

typedef struct engine engine;

/* Opens the device and plans the memory, taking none yet. Borrows the model and the tokenizer. */
engine *engine_new(const model *m, const tokenizer *t, const engine_config *config, error *err);
bool engine_load(engine *e, error *err);
void engine_free(engine *e); /* accepts NULL; free its sequences first */

/* The same, and it ends the driver's context, which holds VRAM too. No other part of the process
 * may be using the card. */
void engine_free_card(engine *e);

/* Plans anew before loading, on the device that is open. `config` must name that device. */
bool engine_replan(engine *e, const engine_config *config, error *err);

/* ---- What it is */

const memory_plan *engine_plan(const engine *e);
const device_facts *engine_device_facts(const engine *e);
const engine_config *engine_settings(const engine *e);
const model *engine_model(const engine *e);
int engine_workers(const engine *e);

/* A line for each reason why it runs slower than it could. The caller may empty it. */
char *engine_notices(engine *e);

/* A thread or a read has not come back, so neither the engine nor its model can be freed. */
bool engine_is_stuck(const engine *e);

/* ---- Once it is loaded */

typedef device_counters engine_counters;
typedef device_rates machine_rates;

bool engine_check(const engine *e, error *err); /* false if the device is lost */
engine_counters engine_count(engine *e);
machine_rates engine_measure(engine *e);
scope_time *engine_profile(engine *e); /* MAX_SCOPES of them; the caller may zero them */
bool engine_test_handshake(engine *e, error *err);

/* A cache of experts that loading has left empty fills as steps run, or a little with each of these
 * calls: false once it is full. */
bool engine_fill_experts(engine *e);
bool engine_caches_experts(const engine *e);
bool engine_save_profile(engine *e, const char *path, error *err); /* if it does */

/* An expert_place for each routed expert, layer after layer. */
void engine_expert_map(engine *e, uint8_t *places);

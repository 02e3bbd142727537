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
    int slots;   /* sequences at once; at most MAX_STEP_ROWS */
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
    size_t prompt_buffers;          /* borrowed from the experts while a prompt is read */
    size_t experts, least_experts;  /* their room with no KV, and with all of it */
    size_t experts_in_ram, experts_on_disk;
    bool stored;           /* RAM holds some experts, rather than the whole file */
    size_t far_kv, inputs; /* in RAM; the first at most */
    size_t hc_saved;       /* what hc_q8 takes off the weights that a token reads */
    int draft_tokens;      /* the rows of a narrowed draft head; else 0 */
} memory_plan;

typedef struct engine engine;

/* Opens the device and plans the memory, taking none yet. Borrows the model and the tokenizer. */
engine *engine_new(const model *m, const tokenizer *t, const engine_config *config, error *err);
bool engine_load(engine *e, error *err);
void engine_free(engine *e); /* accepts NULL; free its sequences first */

const memory_plan *engine_plan(const engine *e);
device *engine_device(const engine *e);
int engine_workers(const engine *e);

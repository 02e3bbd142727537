/* config.h - what is asked of an engine. */
#pragma once
#include "base/pool.h"
#include "device/kv_types.h"
#include "experts/settings.h"

enum { KV_RESIDENT_AUTO = -1 };

typedef enum { SWITCH_AUTO, SWITCH_ON, SWITCH_OFF } engine_switch;

/* What further cards get: layers of their own, or only experts. */
typedef enum { SPLIT_AUTO, SPLIT_LAYERS, SPLIT_EXPERTS } split_way;

/* Zero or NULL asks for the default, except in `experts`. */
typedef struct {
    const char *device;      /* cpu; or cards as in gpu/find.h, separated by commas */
    const char *cpu_kernels; /* auto, or a name in cpu/variants.h */
    int workers;
    pool_affinity affinity;
    size_t vram_budgets[MAX_ENGINE_CARDS]; /* one for each card, or one for all */
    size_t vram_reserve;
    split_way split;
    int layer_split[MAX_ENGINE_CARDS - 1]; /* the first layer of each card but the first */
    size_t ram;                            /* that is free, in place of what this machine has */
    bool only_plans; /* so `auto` may suppose a card, if none here has the budget */
    bool owns_card;  /* nothing else in the process uses it, so freeing ends the driver's context */
    expert_settings experts;
    engine_switch graphs, lookahead, host_experts,
        checked_handshake; /* see device/card_defaults.h */

    int context; /* tokens in each sequence */
    int n_seqs;  /* sequences at once; at most MAX_STEP_TOKENS */
    int chunk;   /* the most prompt tokens in a batch */
    kv_type kv;
    int kv_resident; /* a longer sequence has its KV in RAM, and this much in VRAM; 0: never */

    /* Without this, the draft layer is as its file has it. With it, the layer is smaller and has a
     * short head: "auto" for a list that follows the text, or a script of text/scripts.h. */
    const char *draft_vocab;
    bool hc_q8; /* float hyper-connection matrices become Q8_0 */

    bool profile;
    const char *routing_log;   /* the path of a file for routing_log.c */
    progress_report *progress; /* may be NULL */
} engine_config;

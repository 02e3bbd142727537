/* dispatch.h - runs one device's layers of experts, wherever their weights are.
 *
 * On a card, an expert in the VRAM cache is a hit, of which the host hears nothing. A miss is
 * read from pinned RAM in place, by kernels that read each weight once; or fetched whole, for a
 * GEMM; or computed by the store's CPU worker meanwhile; or, in a long prompt, it has been
 * prefetched with the rest of its layer. The likely misses of a short prompt, and with lookahead
 * those of a decode step, start to cross early. In a graph the card waits for the CPU, briefly.
 * Outside one the host does, so that a card whose driver cannot be trusted with a waiting kernel
 * needs none. */
#pragma once
#include "experts/guesses.h"
#include "experts/prefetch.h"
#include "experts/vram_cache.h"

typedef struct {
    device *device;
    expert_store *store;
    arena memory;
    routing_state *state; /* this and the next are on the device */
    uint32_t *demand;

    bool has_cache, can_miss;
    vram_cache cache;
    upload_queue uploads[MAX_ENGINE_CARDS]; /* see vram_cache */
    bool prefetches;
    int prefetch_tokens; /* the shortest batch that is */
    prefetcher prefetch;
    guesser guesses;
    staging ahead; /* with a prediction for each layer */

    mailbox mail;
    int most_asked; /* tokens */
    float pcie_share;
    bool share_is_measured, in_graph;
    double step_seconds; /* of the last, while experts trade their pins */
    uint64_t overdue_runs;
} expert_dispatch;

/* ---- Loading: start; the caller's other allocations; take; and load. The struct must not move. */

size_t dispatch_bytes(const device_facts *d,
                      const model *m); /* that the start takes on the device */
bool dispatch_start(expert_dispatch *x, device *d, expert_store *store, error *err);
bool dispatch_start_cards(expert_dispatch *x, int max_tokens, error *err); /* the store's, if any */

typedef struct {
    uint8_t *block; /* for the slots, on a card */
    size_t bytes;
    bool can_miss;  /* some expert has no slot, at least during a prompt */
    int max_tokens; /* of a batch */
} expert_room;

bool dispatch_take(expert_dispatch *x, expert_room room, error *err);

/* Loads the store too, which takes all the pinned RAM that is left. */
bool dispatch_load(expert_dispatch *x, error *err);
void dispatch_free(expert_dispatch *x); /* after closing the store, and before freeing the device */

/* ---- Running */

/* The first chooses how a batch's misses will cross. The second cuts the buffers for that, if
 * experts can miss: see prefetch.h and guesses.h. */
void dispatch_expect_prefill(expert_dispatch *x);
void dispatch_lay_out_prefill(expert_dispatch *x, bump *c, int tokens, int n_buffers);

typedef enum {
    RUN_FAILED,
    RUN_DONE,
    /* A graph gave up on a miss that has since come. All operations have run, on wrong values from
     * that layer on, and may be issued again with key 0. */
    RUN_OVERDUE,
} run_outcome;

/* The device's `run` and `finish`, with the cache kept up meanwhile. A key marks a decode step,
 * which is `brief` if it runs only the draft layer. */
run_outcome dispatch_run(expert_dispatch *x, uint32_t key, bool brief, device_work *work,
                         void *context, error *err);
bool dispatch_check(expert_dispatch *x, error *err); /* between runs: false if anything is lost */

/* For `work`. If a layer's misses are predicted, the layer before must have `next_logits`. */
bool dispatch_predicts(const expert_dispatch *x, int layer);

/* Issues a layer. The caller fills in `op` as far as its `out`. */
void dispatch_experts(expert_dispatch *x, experts_op op);

/* ---- Reports */

routing_state dispatch_count(const expert_dispatch *x);
const uint32_t *dispatch_demand(expert_dispatch *x); /* as in policy.h; good until the next run */

/* Each writes an item for every expert, layer after layer, and returns the end. */
uint32_t *dispatch_uses(expert_dispatch *x, uint32_t *uses);
uint8_t *dispatch_map(const expert_dispatch *x, uint8_t *places); /* an expert_place */

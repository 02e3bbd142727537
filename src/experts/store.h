/* store.h - experts in slots of hearth's own RAM, when the file's pages cannot serve: all of them,
 * or the hottest of those that VRAM lacks, with the rest read from the disk when they are wanted.
 *
 * A read takes a free slot, or that of a colder expert, or else passes through one of a few transit
 * slots. Slots that come free are filled in the background. A GPU reads the pinned slots in place,
 * by a table, so an expert leaves only when the GPU is known not to be using it. Experts are named
 * as in cache.h. A fault is kept, and store_check tells. */
#pragma once
#include "device/device.h"
#include "device/routing.h"
#include "experts/pack.h"
#include "experts/policy.h"

typedef struct expert_store expert_store;

/* All of it is borrowed. */
typedef struct {
    const expert_cache *cache;
    int unlent_slots; /* of the cache: those that neither prompts nor KV borrow */
    size_t ram_bytes; /* the most for slots */
    bool prefers_all; /* if there is room, even what VRAM holds has a slot */
    const expert_pack *pack;
    stored_expert *table;
    double timeout; /* seconds to wait for a read */

    /* Gets each block of slots, the most useful first. Returns its address for a GPU, or NULL. */
    const uint8_t *(*pin)(void *context, uint8_t *pages, size_t bytes);
    void *context;
} store_config;

expert_store *store_new(const store_config *config, error *err);

/* Comes next: pins the blocks, and with `fills` first reads the hottest experts into them. */
bool store_load(expert_store *s, bool fills, progress_report *progress, error *err);

void store_unpin(expert_store *s, const uint8_t *pages); /* forgets a pin, while the GPU is idle */
void store_free(expert_store *s);                        /* accepts NULL; unpin the blocks first */
void store_read_ahead(expert_store *s);                  /* until a feed has to read */

/* What goes wrong with a pack costs only speed, and goes into the device's notices. */
bool store_check(expert_store *s, device *d, error *err);
void store_count(expert_store *s, device_counters *counters);
bool store_has(expert_store *s, int expert);

/* For timing the CPU: a slot that suits the layer, as weights, which are zeros if it is empty. */
expert_weights store_sample(const expert_store *s, int layer, int index);

/* The disk's rate for several large reads at once, in bytes a second. Waits for the read-ahead. */
double store_measure(expert_store *s);

/* ---- Keeping up with the cache */

void store_learn(expert_store *s); /* its scores */
void store_left_vram(expert_store *s, int expert);
void store_entered_vram(expert_store *s, expert_move move); /* only while the GPU is idle */

/* Keeps an expert where it is until it has entered VRAM, or is false if it is not in RAM. */
bool store_reserve(expert_store *s, int expert, expert_weights *weights);

/* ---- A feed hands out experts as they become ready, those in RAM first. There is one at a time.
 */

enum { EVICT_NONE = -1 };

typedef struct {
    int index; /* in the list */
    expert_weights weights;
} fed_expert;

/* Starts the reads. They may evict the experts of any layer but `spared_layer`, which is the only
 * one that the GPU can be reading. */
void store_feed(expert_store *s, const int *experts, int count, int spared_layer);

/* Returns how many are in `*ready`, which is good until the next call; 0 ends the feed. With
 * `large`, it waits for more than the first to arrive. */
int store_next(expert_store *s, bool large, const fed_expert **ready);

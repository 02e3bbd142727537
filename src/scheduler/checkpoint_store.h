/* checkpoint_store.h - the prefix cache's checkpoints, and where their bytes lie: in RAM, on disk
 * or both.
 *
 * Checkpoints form a tree. Each holds the keys and cells since its parent, and may hold the
 * carried state at its end. One without that state stays only while a descendant needs its cells.
 * A thread of the store's own writes the files; all calls come from the engine's thread. */
#pragma once
#include <stdatomic.h>

#include "base/thread.h"
#include "scheduler/checkpoint_files.h"
#include "scheduler/prefix_cache.h"

enum { MAX_CHECKPOINTS = 8192 };

typedef struct {
    void *ram;
    bool on_disk;
} stored_part;

struct checkpoint {
    checkpoint *parent;
    int from, to, children;
    checkpoint_kind kind;
    uint64_t id;
    uint64_t used;   /* the number of the request that last went through here */
    double touched;  /* when a request was last at work here */
    time_t last_use; /* to within an hour; the date of its files */
    stored_part parts[PARTS];
    int holds; /* replies that will go on from here */
    bool pinned, writing;
    bool marked; /* scratch for a walk over the tree */
    int32_t keys[];
};

typedef struct {
    file_label label;
    checkpoint *source;
} file_order;

typedef struct {
    engine *engine; /* NULL while the model sleeps */
    checkpoint_form form;
    prefix_cache_config config;
    checkpoint *all[MAX_CHECKPOINTS]; /* parents before their children */
    int count;
    uint64_t requests;
    prefix_cache_stats usage;
    size_t bytes; /* of every part, as a file */

    /* For each sequence, the last checkpoint whose cells it has in place. */
    checkpoint *bases[MAX_STEP_TOKENS];

    checkpoint_files *files; /* NULL without a disk */
    bool can_write;          /* false from a write that failed until one succeeds */
    double next_try, next_expiry;
    work_queue *writer;
    queued_task queued_task;
    file_order orders[MAX_CHECKPOINTS * PARTS];
    int n_orders, n_written;
    atomic_bool written;
    error write_fault;
} checkpoint_store;

static inline bool can_resume(const checkpoint *c)
{
    return c->parts[PART_RECURRENT].ram || c->parts[PART_RECURRENT].on_disk;
}

static inline bool must_stay(const checkpoint *c)
{
    return c->holds || c->pinned || c->writing;
}

static inline int end_of(const checkpoint *c)
{
    return c ? c->to : 0;
}

/* `s` starts zeroed. Trouble with the disk is logged, and the store goes on without it. */
void checkpoint_store_open(checkpoint_store *s, engine *e, const prefix_cache_config *config);
void checkpoint_store_close(checkpoint_store *s); /* after writing all that is not yet on disk */

/* Saves the sequence, whose cells up to `parent` are that checkpoint's. NULL if there is no room,
 * short of dropping checkpoints that are worth more. */
checkpoint *checkpoint_store_add(checkpoint_store *s, checkpoint *parent, const sequence *from,
                                 checkpoint_kind kind);

/* Notes that a request has come through `last`, which may be NULL, and its ancestors. */
void checkpoint_store_use(checkpoint_store *s, checkpoint *last);

/* Brings the sequence to `last`, which matches the start of `prompt`. It has the cells up to the
 * ancestor `*base`, which follows what is loaded. If a file is damaged, all that depends on it is
 * dropped. */
load_result checkpoint_store_load(checkpoint_store *s, checkpoint *last, checkpoint **base,
                                  sequence *into, engine_prompt prompt);

/* Drops the carried state, and then whatever no one needs: perhaps `c` and its ancestors. */
void checkpoint_store_drop(checkpoint_store *s, checkpoint *c);
void checkpoint_store_drop_marked(checkpoint_store *s); /* the same for all that are marked */

double checkpoint_store_tend(checkpoint_store *s); /* see prefix_cache_tend */

/* prefix_cache.h - lets a prompt start where an earlier one with the same start left off.
 *
 * Recurrent state cannot be wound back, so a prompt can resume only at a checkpoint. The cache
 * finds checkpoints by the keys of their positions (see prompt.h). It keeps them in RAM and on
 * disk, and knows which of their cells each sequence still has on the device. Call it from the
 * engine's thread only. */
#pragma once
#include "engine/sequence.h"

typedef struct {
    int checkpoints; /* kept for each conversation; 0 turns reuse off */
    size_t ram_limit;
    size_t disk_limit;  /* 0 for no disk */
    const char *folder; /* created if need be, and made private */
    void (*log)(const char *line);
} prefix_cache_config;

/* These numbers are stored. */
typedef enum {
    CHECKPOINT_SHARED, /* where conversations part, as after a system turn */
    CHECKPOINT_PROMPT,
    CHECKPOINT_REPLY,
} checkpoint_kind;

typedef struct {
    size_t ram, disk;
    int checkpoints;
} prefix_cache_stats;

typedef struct {
    int seq_id;
    int position; /* the sequence has read this much of the prompt, and has nothing pending */
    int known;    /* the cache has seen this much of it, with or without a checkpoint there */
    int known_as_prompt; /* the same, leaving out a last reply */
} resumption;

typedef struct prefix_cache prefix_cache;
typedef struct checkpoint checkpoint;

/* Borrows the sequences, indexed by seq_id, and takes in what the folder holds. */
prefix_cache *prefix_cache_new(engine *e, sequence *const *sequences,
                               const prefix_cache_config *config, error *err);
void prefix_cache_free(prefix_cache *c); /* first writes what is not yet on disk; accepts NULL */

/* Says that the sequences are now new ones, of this engine, which differs from the first only in
 * its memory plan. With NULL they are gone, and the cache can only be tended, asked or freed. */
void prefix_cache_change_engine(prefix_cache *c, engine *e);

/* Picks one of the sequences whose bit is set, and takes it as far into the prompt as it can,
 * short of the last token. */
resumption prefix_cache_resume(prefix_cache *c, uint32_t free_sequences, engine_prompt prompt);

/* Makes a checkpoint where the sequence stands, if there is room. */
void prefix_cache_save(prefix_cache *c, int seq_id, checkpoint_kind kind);

/* For a reply that gives up its sequence for a while. The first makes a checkpoint that stays until
 * one of the others is called, and is NULL if there is no room. The last puts it in one of the free
 * sequences and says which, or -1 if it has been lost. `text` is the prompt and the reply so far.
 */
checkpoint *prefix_cache_hold(prefix_cache *c, int seq_id);
void prefix_cache_release(checkpoint *held);
int prefix_cache_return(prefix_cache *c, uint32_t free_sequences, checkpoint *held,
                        engine_prompt text);

/* After a fault: clears the sequence, and drops its checkpoints beyond the position `sound`. */
void prefix_cache_discard(prefix_cache *c, int seq_id, int sound);

/* Starts and finishes writes to the disk without waiting for them, and drops what has expired.
 * Returns the time at which it next has something to do. */
double prefix_cache_tend(prefix_cache *c, uint32_t free_sequences);

prefix_cache_stats prefix_cache_usage(const prefix_cache *c);

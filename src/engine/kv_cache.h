/* kv_cache.h - the pages of the KV cache, which a sequence takes as it grows.
 *
 * A page holds a run of cells, or of block keys, of every attention layer. Those on the device lie
 * side by side at the end of its pool, and experts have what they leave. Operations find them by a
 * table, so a recorded window stays valid when pages come, go or move.
 *
 * A sequence that outgrows --kv-resident streams: it has a far page, in RAM, for each run of cells,
 * and its near pages are a cache of those (device/kv_lines.h). */
#pragma once
#include "base/bump.h"
#include "engine/engine.h"

typedef enum { PAGES_VRAM, PAGES_KEYS, PAGES_HOST, PAGE_KINDS } page_kind;

typedef struct {
    int layers;
    size_t layer_bytes, page_bytes;
    paged arrays[PAGE_KINDS];                     /* the first layer's, less their tables */
    int first[PAGE_KINDS], most[PAGE_KINDS], row; /* entries in a slot's row of the table */

    uint8_t **table, **device_table;
    int held[MAX_STEP_TOKENS]; /* each slot's runs of cells */
    int *entries, count;       /* of the device's pages, from the pool's end down */
    per_sequence sets, wanted; /* see kv_store; the first has every layer's */
    const void *fresh_sets;
} kv_cache;

/* ---- In the order of their use */

/* Fills in the plan's figures for KV. VRAM holds `resident` cells of a sequence, or all if it is 0.
 */
void kv_cache_plan(engine *e, int resident);
bool kv_cache_start(engine *e, error *err); /* once the plan stands */
void kv_cache_lay_out(engine *e, bump *c);  /* the tables on the device */

/* Gives a slot the pages for at least so many positions. This and the next end a loan, unless they
 * change nothing. */
bool kv_cache_grow(engine *e, int seq_id, int positions, error *err);
void kv_cache_trim(engine *e, int seq_id, int positions);
bool kv_is_offloaded(const engine *e, int seq_id);

/* ---- One layer, counted among those that attend */

kv_store kv_cache_store(const engine *e, int layer, bool streams); /* for operations */
paged kv_cache_keys(const engine *e, int layer);

/* For the host, to copy from and to. Once far pages have changed, call kv_cache_reload. */
paged kv_cache_on_host(const engine *e, page_kind kind, int layer);
void kv_cache_reload(engine *e, int seq_id);

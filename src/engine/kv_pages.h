/* kv_pages.h - the pages of the KV cache, which a sequence takes as it grows.
 *
 * A page holds a run of cells, or of block keys, of every attention layer. Those on the device lie
 * side by side at the end of its pool, and experts have what they leave. Operations find them by a
 * table, so a recorded window stays valid when pages come, go or move.
 *
 * A sequence that outgrows --kv-resident streams: it has a far page, in RAM, for each run of cells,
 * and its near pages are a cache of those (device/kv_lines.h). */
#pragma once
#include "base/carver.h"
#include "engine/engine.h"

typedef enum { PAGES_NEAR, PAGES_KEYS, PAGES_FAR, PAGE_KINDS } page_kind;

typedef struct {
    int layers;
    size_t layer_bytes, page_bytes;
    paged arrays[PAGE_KINDS];                     /* the first layer's, less their tables */
    int first[PAGE_KINDS], most[PAGE_KINDS], row; /* entries in a slot's row of the table */

    uint8_t **table, **device_table;
    int held[MAX_STEP_ROWS]; /* each slot's runs of cells */
    int *entries, count;     /* of the device's pages, from the pool's end down */
    per_slot sets, wanted;   /* see kv_store; the first has every layer's */
    const void *fresh_sets;
} kv_pages;

/* ---- In the order of their use */

/* Fills in the plan's figures for KV. VRAM holds `resident` cells of a sequence, or all if it is 0.
 */
void kv_pages_plan(engine *e, int resident);
bool kv_pages_start(engine *e, error *err); /* once the plan stands */
void kv_pages_cut(engine *e, carver *c);    /* the tables on the device */

/* Gives a slot the pages for at least so many positions. This and the next end a loan, unless they
 * change nothing. */
bool kv_pages_grow(engine *e, int slot, int positions, error *err);
void kv_pages_trim(engine *e, int slot, int positions);
bool kv_pages_stream(const engine *e, int slot);

/* ---- One layer, counted among those that attend */

kv_store kv_pages_store(const engine *e, int layer, bool streams); /* for operations */
paged kv_pages_keys(const engine *e, int layer);

/* For the host, to copy from and to. Once far pages have changed, call kv_pages_reload. */
paged kv_pages_on_host(const engine *e, page_kind kind, int layer);
void kv_pages_reload(engine *e, int slot);

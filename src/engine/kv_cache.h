/* kv_cache.h - the pages of the KV cache, which a sequence takes as it grows.
 *
 * A page holds a run of cells, or of block keys, of every attention layer. Those on the device lie
 * side by side at the end of its pool, and experts have what they leave. Operations find them by a
 * table, so a graph stays valid when pages come, go or move.
 *
 * A sequence that outgrows --kv-resident is offloaded: it has a page in RAM for each run of cells,
 * pinned only while it is held, and its pages in VRAM are a cache of those (device/kv_lines.h). */
#pragma once
#include "engine/vram_pool.h"

typedef enum { PAGES_VRAM, PAGES_KEYS, PAGES_HOST, PAGE_KINDS } page_kind;

/* ---- The sizes, which need no device */

typedef struct {
    kv_type type;
    int n_seqs, context;
    int page, resident; /* in positions; the second is a multiple of the first */
    int layers;         /* that attend */
    int index_block;    /* the positions of a block key; 0 without an indexer */
    size_t layer_bytes, page_bytes;
    paged arrays[PAGE_KINDS];                     /* the first layer's, less their tables */
    int first[PAGE_KINDS], most[PAGE_KINDS], row; /* entries in a sequence's row of the table */
} kv_shape;

/* VRAM holds `resident` cells of a sequence, or all if that is 0. */
kv_shape kv_shape_for(const model *m, kv_type type, int n_seqs, int context, int resident);
size_t kv_most_device_bytes(const kv_shape *s);
size_t kv_most_host_bytes(const kv_shape *s);
size_t kv_table_bytes(const kv_shape *s); /* on the device, for good */

/* ---- The cache */

typedef struct {
    kv_shape shape;
    device *device;
    vram_pool *pool;

    uint8_t **table;                /* as copies address the pages */
    uint8_t **sent, **device_table; /* as kernels do */
    int held[MAX_STEP_TOKENS];      /* each sequence's runs of cells */
    int *entries, count;            /* of the device's pages, from the pool's end down */

    uint8_t *host_range;       /* has the addresses of all pages in RAM from the start */
    pinned_pages *pinned;      /* for each entry that is a page in RAM */
    per_sequence sets, wanted; /* see kv_store; the first has every layer's */
    const void *fresh_sets;
} kv_cache;

/* The pool is borrowed, and may be opened later. */
bool kv_cache_start(kv_cache *k, kv_shape shape, device *d, vram_pool *lender, arena *memory,
                    error *err);
void kv_cache_free(kv_cache *k); /* before the device; accepts a zeroed one */

/* Gives a sequence the pages for at least so many positions. This and the next end a loan, unless
 * they change nothing. */
bool kv_cache_grow(kv_cache *k, int seq_id, int positions, error *err);
void kv_cache_trim(kv_cache *k, int seq_id, int positions);
bool kv_is_offloaded(const kv_cache *k, int seq_id);

/* ---- One layer, counted among those that attend */

kv_store kv_cache_store(const kv_cache *k, int layer, bool offloaded); /* for operations */
paged kv_cache_keys(const kv_cache *k, int layer);

/* For the host, to copy from and to. Once pages in RAM have changed, call kv_cache_reload. */
paged kv_cache_on_host(const kv_cache *k, page_kind kind, int layer);
void kv_cache_reload(kv_cache *k, int seq_id);

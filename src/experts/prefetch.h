/* prefetch.h - a long prompt's misses, copied to VRAM a layer ahead.
 *
 * They keep the file's spacing there, so that a run of missing experts is one copy for each part.
 */
#pragma once
#include "experts/uploads.h"

enum { PREFETCH_TOKENS = 2048 }; /* from here on, a prompt uses nearly every expert */

typedef struct {
    const expert_cache *cache; /* says what is missing */
    upload_queue *uploads;

    uint8_t *buffer;        /* for one layer, or NULL */
    int layer;              /* that is in it or on its way; or NOWHERE */
    int asked[MAX_EXPERTS]; /* of the RAM cache */
} prefetcher;

size_t prefetch_buffer_bytes(const model *m);
uint8_t *prefetch_address(const prefetcher *p, int layer, int part); /* of the first expert */

/* The copies wait for the kernels issued so far, which may still read the layer before. */
void prefetch_start(prefetcher *p, int layer);

/* Later kernels find the layer there. Issue the layer's other kernels first, so that they run while
 * the host waits for the disk. */
void prefetch_finish(prefetcher *p, int layer);

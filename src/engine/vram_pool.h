/* vram_pool.h - a device's last and largest block of memory, and all the lending within it.
 *
 *   | expert slots ...                    | prefill scratch | KV pages |
 *
 * The KV cache grows down from the end, and a prefill borrows what lies before it. Experts have the
 * rest, and get back at the next decode step what a prefill took. Without VRAM there are no slots,
 * and only the parts in use take RAM. */
#pragma once
#include "experts/dispatch.h"

typedef struct {
    expert_dispatch *experts; /* names the device */
    uint8_t *block;
    size_t bytes, kv_bytes;
    size_t kept_scratch; /* what stays free of experts between prompts */
    size_t kept_slots;   /* what is never lent: all experts, if the card has no way to miss one */
    int prefetch_buffers;
} vram_pool;

/* The most that the pool's other users will ask for. */
typedef struct {
    size_t kv_bytes;
    batch_size batch;
    size_t batch_bytes;   /* the caller's own part of that batch's scratch */
    int prefetch_buffers; /* see prefetch.h; a batch that is prefetched needs at least one */
} pool_claims;

/* Takes whatever VRAM is left, or as much as can be used, and gives the experts their room in it.
 * The block is freed with the device. */
bool vram_pool_open(vram_pool *p, expert_dispatch *experts, pool_claims claims, error *err);

static inline uint8_t *vram_pool_end(const vram_pool *p)
{
    return p->block + p->bytes;
}

/* The KV cache has the last `bytes`. What it gains holds zeros, since the draft layer reads even
 * the cells that a reply without drafts has left unwritten. */
void vram_pool_size_kv(vram_pool *p, size_t bytes);

/* Readies the device and the experts for a prefill batch, and returns `bytes` of scratch for the
 * caller. That holds anything, and is good until the next loan, resize or decode step. */
void *vram_pool_lend(vram_pool *p, batch_size size, size_t bytes);

/* The same for work that needs no experts. NULL if the pool is too small, or is no card's. */
void *vram_pool_lend_alone(vram_pool *p, size_t bytes);

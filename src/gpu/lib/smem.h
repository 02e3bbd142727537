/* smem.h - a work-group copies runs of bytes to shared memory, from SMEM_START on.
 *
 * The calls are smem_load_open, any number of smem_load and smem_load_weights, smem_load_close,
 * and then smem_load_await as often as is handy. */
#pragma once
#include "gpu/lib/portable.h"

#if COMPILES(FEATURE_ASYNC_COPY)
FN void copy_by_threads(int to, const void *from, int bytes, bool once)
{
    for (int at = thread_id() * 16; at < bytes; at += thread_count() * 16)
        copy_start16_hinted(smem() + to + at, (const uint8_t *)from + at, once);
}
#else
/* A store waits for its load, so several loads go first. */
FN void copy_by_threads(int to, const void *from, int bytes, bool once)
{
    enum { AT_ONCE = 8 };
    int step = thread_count() * 16;
    ROLLED
    for (int first = thread_id() * 16; first < bytes; first += AT_ONCE * step) {
        word_quad quads[AT_ONCE];
        UNROLL
        for (int i = 0; i < AT_ONCE; i++)
            quads[i] = quad_to_registers((const uint8_t *)from + MIN(first + i * step, bytes - 16));
        UNROLL
        for (int i = 0; i < AT_ONCE; i++)
            if (first + i * step < bytes)
                *(word_quad *)(smem() + to + first + i * step) = quads[i];
    }
}
#endif

#if BULK_COPIES
#define BY_ONE_THREAD(call) (thread_id() ? (void)0 : (call))
#define smem_load_open() BY_ONE_THREAD(bulk_open())
#define smem_load(to, from, bytes, once) BY_ONE_THREAD(bulk_copy(smem() + (to), from, bytes, once))
#define smem_load_close() BY_ONE_THREAD(bulk_close())
#define smem_load_await() (BY_ONE_THREAD(bulk_await()), barrier())
#else
#define smem_load_open() ((void)0)
#define smem_load copy_by_threads
#define smem_load_close() copies_commit()
#define smem_load_await() \
    do {                  \
        copies_await(0);  \
        barrier();        \
    } while (0)
#endif

FN int smem_at(int to, const void *from)
{
    return to + (int)((uintptr_t)from % LINE);
}

/* Copies weights to offset `to`, which has SMEM_COPY_BYTES. The first lands at smem_at. */
FN void smem_load_weights(int to, const void *from, int bytes)
{
    unsigned lead = (uintptr_t)from % LINE;
    smem_load(to, (const uint8_t *)from - lead, (int)ROUND_UP(lead + (unsigned)bytes, LINE), true);
}

/* Asks the cache for weights that will be read in place. */
FN void prefetch_all(const uint8_t *from, int bytes)
{
#if BULK_COPIES
    unsigned lead = (uintptr_t)from % 16;
    BY_ONE_THREAD(bulk_prefetch(from - lead, (int)ROUND_UP(lead + (unsigned)bytes, 16)));
#else
    for (int at = thread_id() * LINE; at < bytes; at += thread_count() * LINE)
        prefetch(from + at);
#endif
}

/* smem.h - a work-group copies runs of bytes to shared memory, from SMEM_START on.
 *
 * The calls are smem_load_open, any number of smem_load and smem_load_weights,
 * smem_load_close, and then smem_load_await as often as is handy. */
#pragma once
#include "gpu/lib/portable.h"

/* A thread's own quads: one to each `to_step` of `to_bytes`, and as many from each `from_step`. */
FN void copy_quads(uint8_t *to, int to_step, int to_bytes, const uint8_t *from, int from_step,
                   bool once)
{
#if COPIES_ARE_ASYNC
    for (int at = 0; at < to_bytes; at += to_step, from += from_step)
        copy_start16_hinted(to + at, from, once);
#else
    enum { AT_ONCE = 10 }; /* a store waits for its load, so several loads go first */
    ROLLED
    for (int at = 0; at < to_bytes; at += AT_ONCE * to_step, from += AT_ONCE * from_step) {
        word_quad quads[AT_ONCE] = {{{0}}};
        UNROLL
        for (int i = 0; i < AT_ONCE; i++)
            if (at + i * to_step < to_bytes)
                quads[i] = once ? stream_to_registers(from + i * from_step)
                                : quad_to_registers(from + i * from_step);
        UNROLL
        for (int i = 0; i < AT_ONCE; i++)
            if (at + i * to_step < to_bytes)
                *(word_quad *)(to + at + i * to_step) = quads[i];
    }
#endif
}

FN void copy_by_threads(int to, const void *from, int bytes, bool once)
{
    int mine = thread_id() * 16, step = thread_count() * 16;
    copy_quads(smem() + to + mine, step, bytes - mine, (const uint8_t *)from + mine, step, once);
}

#if BULK_COPIES
#define BY_ONE_THREAD(call) (thread_id() ? (void)0 : (call))
#define smem_load_open() BY_ONE_THREAD(bulk_open())
#define smem_load(to, from, bytes, once) BY_ONE_THREAD(bulk_copy(smem() + (to), from, bytes, once))
#define smem_load_close() BY_ONE_THREAD(bulk_close())
#define smem_load_await_own() BY_ONE_THREAD(bulk_await())
#else
#define smem_load_open() ((void)0)
#define smem_load copy_by_threads
#define smem_load_close() copies_commit()
#define smem_load_await_own() copies_await(0)
#endif

FN void smem_load_await(void)
{
    smem_load_await_own();
    barrier();
}

FN int smem_at(int to, const void *from)
{
    return to + (int)((uintptr_t)from % LINE);
}

/* Whole lines, for offset `to`, which has SMEM_COPY_BYTES. The first byte lands at smem_at. */
typedef struct {
    const uint8_t *from;
    int to, bytes;
} weight_run;

FN weight_run run_of(int to, const void *from, int bytes)
{
    unsigned lead = (uintptr_t)from % LINE;
    weight_run run = {.from = (const uint8_t *)from - lead,
                      .to = to,
                      .bytes = (int)ROUND_UP(lead + (unsigned)bytes, LINE)};
    return run;
}

FN void smem_load_weights(weight_run run)
{
    smem_load(run.to, run.from, run.bytes, true);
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

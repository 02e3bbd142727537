/* parts.h - a large card cut into parts of a gaming card's size, and a crowd on the rest that reads
 * VRAM. It leaves a part about 800 GB/s of an H200's. It also adds latency and empties the second
 * cache, so it is for decoding and not for prompts. No setting of the card changes. */
#pragma once
#include <cuda.h>
#include <cuda_runtime.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>

enum { MULTIPROCESSORS = 48, MOST_PARTS = 2, THE_REST = -1 };

static const size_t CROWD_BYTES = 1 << 28; /* a power of two, well past the second cache */

#define MUST(call)                                            \
    do {                                                      \
        if (int status = (call)) {                            \
            fprintf(stderr, "%s: error %d\n", #call, status); \
            abort();                                          \
        }                                                     \
    } while (0)

static inline double setting(const char *name, double otherwise)
{
    return getenv(name) ? atof(getenv(name)) : otherwise;
}

static inline __device__ uint64_t now_ns()
{
    uint64_t now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

int parts_count();                               /* STAND_IN_CARDS, or 1 */
CUstream parts_stream(int part, unsigned flags); /* the first call cuts the card */
void parts_end();                                /* and with them, the card's context */

/* The crowd starts at rest. With two parts there is none. */
void crowd_start();
void crowd_stop();
void crowd_call(); /* returns once it is at work */
void crowd_rest();

/* random.h - the same random numbers on every system: the generator that POSIX sets for drand48. */
#pragma once
#include <stdint.h>

/* From 0 up to 1. */
static inline double random_fraction(uint64_t *state)
{
    *state = (*state * 0x5deece66d + 11) & 0xffffffffffff;
    return (double)*state * 0x1p-48;
}

/* topology.h - which processors this process may use, and the order in which to fill them. */
#pragma once
#include "base/pool.h"
#include "base/thread.h"

typedef struct {
    int offered; /* workers that the affinity suggests, within the process's quota; at least 1 */
    int helpful; /* the cores, less half of the efficiency cores */
    int count;   /* entries in `cpus`; 0 if the machine does not say */
    int cpus[POOL_MAX_WORKERS]; /* a thread of each core, fast cores first, then their siblings */
} cpu_places;

cpu_places topology_places(pool_affinity affinity);

/* How many should compute a card's misses. A layer waits for the slowest of them, so by default
 * half of the efficiency cores stay out: Strata's users gained up to 55% so. A hardware thread is
 * left for the thread that spins until the card is done; a worker that shared one with it would
 * hold up the others for whole time slices. */
int topology_workers_for_card(pool_affinity affinity);

/* Keeps each thread on its entry of `cpus`. A refusal only costs speed, so it is not reported. */
void topology_pin(const thread_handle *threads, const int *cpus, int count);

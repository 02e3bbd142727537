/* topology.h - which processors this process may use, and the order in which to fill them. */
#pragma once
#include "base/pool.h"

typedef struct {
    int offered; /* workers that the affinity suggests, within the cgroup's quota; at least 1 */
    int count;   /* entries in `cpus`; 0 if the machine does not say */
    int cpus[POOL_MAX_WORKERS]; /* a thread of each core, fast cores first, then their siblings */
} cpu_places;

cpu_places topology_places(pool_affinity affinity);

/* What the affinity offers, if a hardware thread is to be left for another thread that spins. A
 * worker that shared one with it would hold up the others for whole time slices. */
int topology_offered_with_spare(pool_affinity affinity);

/* Keeps the calling thread on one of `cpus`. A refusal only costs speed, so it is not reported. */
void topology_pin(int cpu);

/* Moves the calling thread there, if it may run there, and leaves it as free as it was. */
void topology_visit(int cpu);

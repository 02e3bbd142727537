#include "base/topology.h"

#include <hwloc.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "base/cgroup.h"
#include "base/common.h"

static bool is_efficiency_kind(hwloc_topology_t machine, int kind)
{
    unsigned count = 0;
    struct hwloc_info_s *facts = NULL;
    if (kind >= 0)
        hwloc_cpukinds_get_info(machine, (unsigned)kind, NULL, NULL, &count, &facts, 0);
    for (unsigned i = 0; i < count; i++)
        if (!strcmp(facts[i].name, "CoreType"))
            return !strcmp(facts[i].value, "IntelAtom");
    return false;
}

/* Adds hardware thread `sibling` of each `step`-th core of a kind, from core `first` on. The kind
 * -1 stands for cores of no known kind. */
static void add_threads(cpu_places *places, hwloc_topology_t machine, int kind, unsigned sibling,
                        int first, int step)
{
    hwloc_obj_t thread = NULL;
    for (int core = 0; (thread = hwloc_get_next_obj_by_type(machine, HWLOC_OBJ_PU, thread));) {
        unsigned rank = thread->parent->type == HWLOC_OBJ_CORE ? thread->sibling_rank : 0;
        if (rank == sibling && hwloc_cpukinds_get_by_cpuset(machine, thread->cpuset, 0) == kind &&
            core++ % step == first && places->count < POOL_MAX_WORKERS)
            places->cpus[places->count++] = (int)thread->os_index;
    }
}

/* hwloc numbers the kinds of cores from the slowest up. Four efficiency cores share one cache and
 * one way to RAM, so every other one comes first. */
static void list_places(cpu_places *places, hwloc_topology_t machine, pool_affinity affinity)
{
    enum { MOST_SIBLINGS = 8 };
    for (unsigned sibling = 0; sibling < MOST_SIBLINGS; sibling++) {
        int crowded = 0;
        for (int kind = hwloc_cpukinds_get_nr(machine, 0) - 1; kind >= -1; kind--) {
            if (!is_efficiency_kind(machine, kind)) {
                add_threads(places, machine, kind, sibling, 0, 1);
            } else if (affinity != AFFINITY_P_CORES) {
                add_threads(places, machine, kind, sibling, 0, 2);
                int before = places->count;
                add_threads(places, machine, kind, sibling, 1, 2);
                crowded += places->count - before;
            }
        }
        if (sibling == 0)
            places->helpful = places->count - crowded;
        if (sibling == 0 || affinity == AFFINITY_ALL)
            places->offered = places->count;
    }
}

cpu_places topology_places(pool_affinity affinity)
{
    cpu_places places = {0};
    hwloc_topology_t machine;
    hwloc_bitmap_t allowed = hwloc_bitmap_alloc();
    if (allowed && hwloc_topology_init(&machine) == 0) {
        if (hwloc_topology_load(machine) == 0 &&
            hwloc_get_cpubind(machine, allowed, HWLOC_CPUBIND_THREAD) == 0 &&
            hwloc_topology_restrict(machine, allowed, 0) == 0)
            list_places(&places, machine, affinity);
        hwloc_topology_destroy(machine);
    }
    hwloc_bitmap_free(allowed);
    size_t granted = cgroup_processors();
    places.offered = (int)MAX(MIN((size_t)places.offered, granted), 1);
    return places;
}

int topology_workers_for_card(pool_affinity affinity)
{
    cpu_places places = topology_places(affinity);
    int workers =
        affinity == AFFINITY_AUTO ? MIN(places.offered, MAX(places.helpful, 1)) : places.offered;
    return workers - (workers > 1 && workers == topology_places(AFFINITY_ALL).offered);
}

void topology_pin(int cpu)
{
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    sched_setaffinity(0, sizeof set, &set);
}

void topology_visit(int cpu)
{
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) || !CPU_ISSET(cpu, &allowed))
        return;
    topology_pin(cpu);
    sched_setaffinity(0, sizeof allowed, &allowed);
}

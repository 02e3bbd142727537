/* topology.c - all that hwloc knows or does for us: the processors, pinning, and machine_describe.
 */
#include "base/topology.h"

#include <hwloc.h>
#include <stdio.h>
#include <string.h>

#include "base/machine.h"
#include "base/system.h"

/* NULL if hwloc cannot tell what the machine has. */
static hwloc_topology_t load_machine(void)
{
    hwloc_topology_t machine;
    if (hwloc_topology_init(&machine))
        return NULL;
    if (!hwloc_topology_load(machine))
        return machine;
    hwloc_topology_destroy(machine);
    return NULL;
}

static void free_machine(hwloc_topology_t machine)
{
    if (machine)
        hwloc_topology_destroy(machine);
}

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
    hwloc_topology_t machine = load_machine();
    hwloc_bitmap_t allowed = hwloc_bitmap_alloc();
    if (machine && allowed && !hwloc_get_cpubind(machine, allowed, HWLOC_CPUBIND_THREAD) &&
        !hwloc_topology_restrict(machine, allowed, 0))
        list_places(&places, machine, affinity);
    hwloc_bitmap_free(allowed);
    free_machine(machine);
    size_t granted = processors_granted();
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

void topology_pin(const thread_handle *threads, const int *cpus, int count)
{
    hwloc_topology_t machine = load_machine();
    for (int i = 0; machine && i < count; i++) {
        hwloc_obj_t cpu = hwloc_get_pu_obj_by_os_index(machine, (unsigned)cpus[i]);
        if (cpu)
            hwloc_set_thread_cpubind(machine, (hwloc_thread_t)threads[i].id, cpu->cpuset, 0);
    }
    free_machine(machine);
}

static void describe_hardware(machine_facts *facts, hwloc_topology_t machine)
{
    hwloc_obj_t package = hwloc_get_obj_by_type(machine, HWLOC_OBJ_PACKAGE, 0);
    const char *name = package ? hwloc_obj_get_info_by_name(package, "CPUModel") : NULL;
    if (name)
        snprintf(facts->processor, sizeof facts->processor, "%s", name);
    facts->cores = hwloc_get_nbobjs_by_type(machine, HWLOC_OBJ_CORE);
    facts->threads = hwloc_get_nbobjs_by_type(machine, HWLOC_OBJ_PU);
}

machine_facts machine_describe(void)
{
    machine_facts facts = {.processor = "unknown", .ram_bytes = ram_installed()};
    kernel_describe(facts.kernel, sizeof facts.kernel);
    hwloc_topology_t machine = load_machine();
    if (machine)
        describe_hardware(&facts, machine);
    free_machine(machine);
    return facts;
}

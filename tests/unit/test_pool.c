/* The worker pool: every item once, in order of starting, and no work while idle. */
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/pool.h"
#include "base/topology.h"

#include <cmocka.h>

enum { ITEMS = 40 };

typedef struct {
    int visits[ITEMS], worker[ITEMS];
    atomic_int done;
} tally;

static void visit(void *context, int item, int worker)
{
    tally *t = context;
    t->visits[item]++;
    t->worker[item] = worker;
}

static void visit_in_turn(void *context, int item, int worker)
{
    tally *t = context;
    pool_await(&t->done, item);
    t->visits[item] = item ? t->visits[item - 1] + 1 : 1;
    t->worker[item] = worker;
    atomic_fetch_add(&t->done, 1);
}

/* Ends only if three workers are in it at once. */
static void meet(void *context, int item, int worker)
{
    tally *t = context;
    t->worker[item] = worker;
    atomic_fetch_add(&t->done, 1);
    pool_await(&t->done, 3);
}

static pool *new_pool(int workers)
{
    error err;
    pool *p = pool_new(workers, AFFINITY_AUTO, &err);
    assert_non_null(p);
    return p;
}

static void each_item_runs_once(void **state)
{
    (void)state;
    for (int workers = 1; workers <= 7; workers += 2) {
        pool *p = new_pool(workers);
        assert_int_equal(pool_workers(p), workers);
        for (int run = 0; run < 20000; run++) {
            tally t = {0};
            int items = run % ITEMS;
            pool_run(p, items, visit, &t);
            for (int i = 0; i < ITEMS; i++)
                assert_true(t.visits[i] == (i < items) && t.worker[i] < workers);
        }
        pool_free(p);
    }
}

static void an_item_may_wait_for_earlier_ones(void **state)
{
    (void)state;
    pool *p = new_pool(4);
    for (int run = 0; run < 20; run++) {
        tally t = {0};
        pool_run(p, ITEMS, visit_in_turn, &t);
        assert_int_equal(t.visits[ITEMS - 1], ITEMS);
    }
    pool_free(p);
}

static void idle_workers_sleep_and_wake(void **state)
{
    (void)state;
    const struct timespec pause = {.tv_nsec = 200000000};
    pool *p = new_pool(3);
    nanosleep(&pause, NULL);
    clock_t before = clock();
    nanosleep(&pause, NULL);
    assert_true(clock() - before < CLOCKS_PER_SEC / 50);

    tally t = {0};
    pool_run(p, 3, meet, &t);
    assert_int_equal(1 << t.worker[0] | 1 << t.worker[1] | 1 << t.worker[2], 7);
    pool_free(p);
}

static void placement_keeps_to_the_allowed_processors(void **state)
{
    (void)state;
    cpu_set_t allowed, after;
    sched_getaffinity(0, sizeof allowed, &allowed);
    pool *p = new_pool(0);
    assert_in_range(pool_workers(p), 1, CPU_COUNT(&allowed));
    sched_getaffinity(0, sizeof after, &after);
    assert_true(CPU_EQUAL(&allowed, &after));
    pool_free(p);

    cpu_places all = topology_places(AFFINITY_ALL);
    assert_int_equal(all.count, MIN(CPU_COUNT(&allowed), POOL_MAX_WORKERS));
    topology_pin(&(thread_handle){.id = pthread_self()}, &all.cpus[all.count - 1], 1);
    cpu_places one = topology_places(AFFINITY_P_CORES);
    sched_setaffinity(0, sizeof allowed, &allowed);
    assert_true(one.offered == 1 && one.count == 1 && one.cpus[0] == all.cpus[all.count - 1]);
}

#define THREAD(number, mask) "<object type=\"PU\" os_index=\"" number "\" " SETS(mask) "/>"
#define CORE(mask, threads) "<object type=\"Core\" " SETS(mask) ">" threads "</object>"
#define SETS(mask) \
    "cpuset=\"" mask "\" complete_cpuset=\"" mask "\" nodeset=\"0x1\" complete_nodeset=\"0x1\""
#define KIND(mask, speed, type)                               \
    "<cpukind cpuset=\"" mask "\" forced_efficiency=\"" speed \
    "\"><info name=\"CoreType\" value=\"" type "\"/></cpukind>"

static FILE *describe_machine(const char *const *lines)
{
    FILE *file = tmpfile();
    while (*lines)
        fputs(*lines++, file);
    fflush(file);
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fileno(file));
    setenv("HWLOC_XMLFILE", path, 1);
    return file;
}

static void forget_machine(FILE *file)
{
    unsetenv("HWLOC_XMLFILE");
    fclose(file);
}

/* A described machine: an efficiency core, then two performance cores of two threads each. */
static void performance_cores_fill_first(void **state)
{
    (void)state;
    static const char *const machine[] = {
        "<topology version=\"2.0\"><object type=\"Machine\" " SETS("0x1f") ">",
        "<object type=\"NUMANode\" os_index=\"0\" " SETS("0x1f") "/>",
        CORE("0x01", THREAD("0", "0x01")),
        CORE("0x06", THREAD("1", "0x02") THREAD("2", "0x04")),
        CORE("0x18", THREAD("3", "0x08") THREAD("4", "0x10")),
        "</object>" KIND("0x01", "0", "IntelAtom") KIND("0x1e", "1", "IntelCore") "</topology>",
        NULL,
    };
    FILE *file = describe_machine(machine);
    cpu_places cores = topology_places(AFFINITY_AUTO), fast = topology_places(AFFINITY_P_CORES);
    cpu_places threads = topology_places(AFFINITY_ALL);
    int cores_with_spare = topology_workers_for_card(AFFINITY_AUTO);
    int threads_with_spare = topology_workers_for_card(AFFINITY_ALL);
    forget_machine(file);

    assert_true(cores.count == 5 && fast.count == 4);
    assert_memory_equal(cores.cpus, ((int[]){1, 3, 0, 2, 4}), sizeof(int[5]));
    assert_memory_equal(fast.cpus, ((int[]){1, 3, 2, 4}), sizeof(int[4]));
    /* A cgroup's quota may lower all three. */
    assert_int_equal(cores.offered, MIN(3, threads.offered));
    assert_int_equal(fast.offered, MIN(2, threads.offered));
    assert_int_equal(threads_with_spare, MAX(threads.offered - 1, 1));
    assert_int_equal(cores_with_spare, MIN(3, threads_with_spare));
}

/* Two performance cores and four efficiency cores. */
static void a_card_gets_every_other_efficiency_core(void **state)
{
    (void)state;
    static const char *const machine[] = {
        "<topology version=\"2.0\"><object type=\"Machine\" " SETS("0x3f") ">",
        "<object type=\"NUMANode\" os_index=\"0\" " SETS("0x3f") "/>",
        CORE("0x01", THREAD("0", "0x01")) CORE("0x02", THREAD("1", "0x02")),
        CORE("0x04", THREAD("2", "0x04")) CORE("0x08", THREAD("3", "0x08")),
        CORE("0x10", THREAD("4", "0x10")) CORE("0x20", THREAD("5", "0x20")),
        "</object>" KIND("0x3c", "0", "IntelAtom") KIND("0x03", "1", "IntelCore") "</topology>",
        NULL,
    };
    FILE *file = describe_machine(machine);
    cpu_places cores = topology_places(AFFINITY_AUTO);
    int workers = topology_workers_for_card(AFFINITY_AUTO);
    forget_machine(file);

    assert_memory_equal(cores.cpus, ((int[]){0, 1, 2, 4, 3, 5}), sizeof(int[6]));
    assert_int_equal(cores.helpful, 4);
    assert_int_equal(workers,
                     cores.offered > 4 ? 4 : MAX(cores.offered - 1, 1)); /* under a quota */
}

static void too_many_workers_are_refused(void **state)
{
    (void)state;
    error err;
    assert_null(pool_new(POOL_MAX_WORKERS + 1, AFFINITY_ALL, &err));
    assert_non_null(strstr(err.text, "257 workers"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_item_runs_once),
        cmocka_unit_test(an_item_may_wait_for_earlier_ones),
        cmocka_unit_test(idle_workers_sleep_and_wake),
        cmocka_unit_test(placement_keeps_to_the_allowed_processors),
        cmocka_unit_test(performance_cores_fill_first),
        cmocka_unit_test(a_card_gets_every_other_efficiency_core),
        cmocka_unit_test(too_many_workers_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

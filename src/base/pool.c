/* pool.c - two counters are the whole protocol.
 *
 * A run publishes its task by setting `unclaimed`. Whoever lowers that from a positive value owns
 * an item, and the task cannot change until the item is counted in `finished`. So a run never
 * waits for a worker that is asleep or has lost its processor, unless that worker holds an item. */
#include "base/pool.h"

#include "base/system.h"
#include "base/topology.h"

/* Long enough to bridge the gap between two decode steps. */
static const double SECONDS_BEFORE_SLEEP = 0.003;

enum {
    SPINS_BEFORE_YIELD = 1024, /* some tens of microseconds */
    APART = 128,               /* processors fetch cache lines in pairs */
};

typedef struct {
    pool *pool;
    int index, cpu; /* cpu is -1 for a worker that is not pinned */
} worker;

struct pool {
    _Alignas(APART) atomic_int unclaimed;
    int items;
    pool_task *task;
    void *context;

    _Alignas(APART) atomic_int finished;

    _Alignas(APART) atomic_int sleepers;
    atomic_bool closing;
    semaphore alarm;
    mutex callers;
    int n_workers;
    worker workers[POOL_MAX_WORKERS];
    thread_handle threads[POOL_MAX_WORKERS]; /* the first is unused: worker 0 is the caller */
};

/* One turn of a waiting loop. Now and then it offers the processor to others, and returns true. */
static bool spin(unsigned *turns)
{
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
    if (++*turns % SPINS_BEFORE_YIELD)
        return false;
    thread_yield();
    return true;
}

void pool_await(const atomic_int *count, int target)
{
    for (unsigned turns = 0; atomic_load(count) < target;)
        spin(&turns);
}

static void take_items(pool *p, int index)
{
    int taken = 0;
    for (; atomic_load(&p->unclaimed) > 0; taken++) { /* looking is cheaper than claiming */
        int left = atomic_fetch_sub(&p->unclaimed, 1);
        if (left <= 0)
            break;
        p->task(p->context, p->items - left, index);
    }
    if (taken)
        atomic_fetch_add(&p->finished, taken);
}

static bool is_called(pool *p)
{
    return atomic_load(&p->unclaimed) > 0 || atomic_load(&p->closing);
}

static void wait_for_call(pool *p)
{
    double idle_since = 0;
    for (unsigned turns = 0; !is_called(p);) {
        if (!spin(&turns))
            continue;
        if (idle_since == 0) {
            idle_since = clock_seconds();
        } else if (clock_seconds() - idle_since > SECONDS_BEFORE_SLEEP) {
            /* If a call slips in between, its alarm only cuts a later sleep short. */
            atomic_fetch_add(&p->sleepers, 1);
            if (!is_called(p))
                semaphore_wait(&p->alarm);
            idle_since = 0;
        }
    }
}

/* The caller is not pinned, and may have come to rest on the processor of a worker that slept. */
static void step_aside(const pool *p)
{
    int here = thread_processor();
    for (int i = 1; here >= 0 && i < p->n_workers; i++)
        if (p->workers[i].cpu == here)
            thread_visit(p->workers[0].cpu);
}

static void wake_sleepers(pool *p)
{
    if (!atomic_load(&p->sleepers))
        return;
    step_aside(p);
    for (int n = atomic_exchange(&p->sleepers, 0); n > 0; n--)
        semaphore_post(&p->alarm);
}

static void work(void *argument)
{
    const worker *self = argument;
    while (!atomic_load(&self->pool->closing)) {
        take_items(self->pool, self->index);
        wait_for_call(self->pool);
    }
}

void pool_run(pool *p, int items, pool_task *task, void *context)
{
    if (items <= 1 || p->n_workers == 1) {
        for (int item = 0; item < items; item++)
            task(context, item, 0);
        return;
    }
    mutex_lock(&p->callers);
    p->items = items;
    p->task = task;
    p->context = context;
    atomic_store_explicit(&p->finished, 0, memory_order_relaxed);
    atomic_store(&p->unclaimed, items);
    wake_sleepers(p);
    take_items(p, 0);
    pool_await(&p->finished, items);
    mutex_unlock(&p->callers);
}

pool *pool_new(int workers, pool_affinity affinity, error *err)
{
    if (workers < 0 || workers > POOL_MAX_WORKERS) {
        error_write(err, "cannot have %d workers: the most is %d", workers, POOL_MAX_WORKERS);
        return NULL;
    }
    pool *p = pages_alloc(sizeof *p, "the worker pool", err);
    if (!p)
        return NULL;
    semaphore_start(&p->alarm);
    mutex_start(&p->callers);

    cpu_places places = topology_places(affinity);
    workers = workers ? workers : places.offered;
    bool pins = workers <= places.count;
    p->workers[0].cpu = places.cpus[0]; /* kept free for the caller */
    for (p->n_workers = 1; p->n_workers < workers; p->n_workers++) {
        worker *w = &p->workers[p->n_workers];
        *w = (worker){.pool = p, .index = p->n_workers};
        w->cpu = pins ? places.cpus[w->index] : -1;
        if (!thread_start(&p->threads[w->index], work, w, err)) {
            error_prepend(err, "worker %d of %d", w->index + 1, workers);
            pool_free(p);
            return NULL;
        }
    }
    if (pins && workers > 1)
        topology_pin(p->threads + 1, places.cpus + 1, workers - 1);
    step_aside(p);
    return p;
}

void pool_free(pool *p)
{
    if (!p)
        return;
    atomic_store(&p->closing, true);
    wake_sleepers(p);
    for (int i = 1; i < p->n_workers; i++)
        thread_join(&p->threads[i]);
    semaphore_end(&p->alarm);
    mutex_end(&p->callers);
    pages_free(p, sizeof *p);
}

int pool_workers(const pool *p)
{
    return p->n_workers;
}

/* pool.h - worker threads, pinned to cores, that spin while work keeps coming and sleep otherwise.
 *
 * The thread that calls pool_run is worker 0. Threads that call it at once take turns. */
#pragma once
#include <stdatomic.h>

#include "base/error.h"

typedef struct pool pool;

typedef enum {
    AFFINITY_AUTO,    /* a worker per physical core, performance cores first */
    AFFINITY_ALL,     /* a worker per hardware thread */
    AFFINITY_P_CORES, /* performance cores only */
} pool_affinity;

enum { POOL_MAX_WORKERS = 256 };

/* `workers` counts the caller; 0 means as many as `affinity` offers. */
pool *pool_new(int workers, pool_affinity affinity, error *err);
void pool_free(pool *p); /* accepts NULL */
int pool_workers(const pool *p);

/* Calls task(context, item, worker) once for each item below `items`, on whichever worker is free,
 * and returns when all are done. Items start in ascending order. It allocates nothing. */
typedef void pool_task(void *context, int item, int worker);
void pool_run(pool *p, int items, pool_task *task, void *context);

/* Within a task: waits until earlier items of the same run have raised `count` to `target`. This
 * is cheaper than a second run, and only those wait who must. */
void pool_await(const atomic_int *count, int target);

/* Where part `index` starts when `total` is cut into `parts` that are nearly equal multiples of
 * `step`. Part `parts` starts at `total`. */
static inline int pool_cut(int total, int step, int parts, int index)
{
    return MIN((int)((int64_t)DIV_UP(total, step) * index / parts) * step, total);
}

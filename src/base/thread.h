/* thread.h - threads that sleep until there is something to do, and a lock to wait on. */
#pragma once
#include <pthread.h>

#include "base/error.h"

typedef struct {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
} monitor;

void monitor_start(monitor *m);
void monitor_end(monitor *m);
void monitor_enter(monitor *m);
void monitor_leave(monitor *m);
void monitor_notify(monitor *m); /* wakes all who wait */

/* From inside: sleeps until notified, or until clock_seconds reaches `deadline`, which may be
 * INFINITY. It may also return for no reason. */
void monitor_wait(monitor *m, double deadline);

/* Whoever adds a task keeps it alive until `run` is called. */
typedef struct queued_task {
    void (*run)(void *context);
    void *context;
    struct queued_task *next;
} queued_task;

/* Threads that start tasks in the order in which they were added. */
typedef struct work_queue work_queue;

enum { WORK_QUEUE_MAX_THREADS = 16 };

work_queue *work_queue_new(int threads, error *err);
void work_queue_add(work_queue *c, queued_task *work);
void work_queue_wait(work_queue *c); /* until all tasks are done */
void work_queue_free(work_queue *c); /* waits likewise; accepts NULL */

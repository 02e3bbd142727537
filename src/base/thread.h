/* thread.h - threads, the locks that they wait on, and a queue of tasks for them. */
#pragma once
#include "base/error.h"

/* It must not move between thread_start and thread_join. */
typedef struct {
    uintptr_t id; /* the system's own */
    void (*run)(void *context);
    void *context;
} thread_handle;

bool thread_start(thread_handle *t, void (*run)(void *context), void *context, error *err);
void thread_join(thread_handle *t);

/* These five act on the calling thread. None allocates. */
void thread_yield(void);
void thread_sleep(double seconds);
double thread_seconds(void); /* of processor time so far */
int thread_processor(void);  /* where it runs now, or -1 */
void thread_visit(int cpu);  /* moves it there, if it may run there, without binding it */

typedef struct {
    uint64_t opaque[4];
} semaphore;

void semaphore_start(semaphore *s); /* at 0 */
void semaphore_end(semaphore *s);
void semaphore_post(semaphore *s);
void semaphore_wait(semaphore *s);

/* A mutex with a condition variable. */
typedef struct {
    uint64_t opaque[12];
} mutex;

void mutex_start(mutex *m);
void mutex_end(mutex *m);
void mutex_lock(mutex *m);
void mutex_unlock(mutex *m);
void mutex_notify(mutex *m); /* wakes all who wait */

/* Unlocks and sleeps until notified, or until clock_seconds reaches `deadline`, which may be
 * INFINITY. It may also return for no reason. */
void mutex_wait(mutex *m, double deadline);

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
void work_queue_add(work_queue *q, queued_task *task);
void work_queue_wait(work_queue *q); /* until all tasks are done */
void work_queue_free(work_queue *q); /* waits likewise; accepts NULL */

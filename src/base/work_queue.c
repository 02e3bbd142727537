/* work_queue.c - the queue of thread.h. Each task, and each thread's end, is one count of a
 * semaphore, so a task wakes only one thread. */
#include <math.h>
#include <stdlib.h>

#include "base/thread.h"

struct work_queue {
    semaphore calls;
    int n_threads;
    thread_handle threads[WORK_QUEUE_MAX_THREADS];

    mutex lock; /* guards the rest; notified when all tasks are done */
    queued_task *first, *last;
    int unfinished;
};

/* Waits for a task and copies it, since its owner may reuse it once it runs. False at the end. */
static bool take_task(work_queue *q, queued_task *task)
{
    semaphore_wait(&q->calls);
    mutex_lock(&q->lock);
    bool found = q->first;
    if (found) {
        *task = *q->first;
        q->first = task->next;
    }
    mutex_unlock(&q->lock);
    return found;
}

static void run_tasks(void *context)
{
    work_queue *q = context;
    for (queued_task task; take_task(q, &task);) {
        task.run(task.context);
        mutex_lock(&q->lock);
        if (!--q->unfinished)
            mutex_notify(&q->lock);
        mutex_unlock(&q->lock);
    }
}

work_queue *work_queue_new(int threads, error *err)
{
    work_queue *q = calloc(1, sizeof *q);
    if (!q) {
        error_write(err, "out of memory");
        return NULL;
    }
    mutex_start(&q->lock);
    semaphore_start(&q->calls);
    for (; q->n_threads < MIN(threads, WORK_QUEUE_MAX_THREADS); q->n_threads++)
        if (!thread_start(&q->threads[q->n_threads], run_tasks, q, err)) {
            work_queue_free(q);
            return NULL;
        }
    return q;
}

void work_queue_add(work_queue *q, queued_task *task)
{
    mutex_lock(&q->lock);
    task->next = NULL;
    *(q->first ? &q->last->next : &q->first) = task;
    q->last = task;
    q->unfinished++;
    semaphore_post(&q->calls);
    mutex_unlock(&q->lock);
}

void work_queue_wait(work_queue *q)
{
    mutex_lock(&q->lock);
    while (q->unfinished)
        mutex_wait(&q->lock, INFINITY);
    mutex_unlock(&q->lock);
}

void work_queue_free(work_queue *q)
{
    if (!q)
        return;
    for (int i = 0; i < q->n_threads; i++)
        semaphore_post(&q->calls);
    for (int i = 0; i < q->n_threads; i++)
        thread_join(&q->threads[i]);
    semaphore_end(&q->calls);
    mutex_end(&q->lock);
    free(q);
}

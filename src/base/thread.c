#include "base/thread.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

void monitor_start(monitor *m)
{
    pthread_mutex_init(&m->mutex, NULL);
    pthread_cond_init(&m->changed, NULL);
}

void monitor_end(monitor *m)
{
    pthread_cond_destroy(&m->changed);
    pthread_mutex_destroy(&m->mutex);
}

void monitor_enter(monitor *m)
{
    pthread_mutex_lock(&m->mutex);
}

void monitor_leave(monitor *m)
{
    pthread_mutex_unlock(&m->mutex);
}

void monitor_notify(monitor *m)
{
    pthread_cond_broadcast(&m->changed);
}

void monitor_wait(monitor *m, double deadline)
{
    if (isinf(deadline)) {
        pthread_cond_wait(&m->changed, &m->mutex);
        return;
    }
    struct timespec until = {(time_t)deadline, (long)(fmod(deadline, 1) * 1e9)};
    pthread_cond_clockwait(&m->changed, &m->mutex, CLOCK_MONOTONIC, &until);
}

struct work_queue {
    monitor lock;         /* notified when all is done */
    pthread_cond_t added; /* a task wakes only one thread */
    queued_task *first, *last;
    int unfinished, n_threads;
    bool closing;
    pthread_t threads[WORK_QUEUE_MAX_THREADS];
};

static void *run_tasks(void *argument)
{
    work_queue *c = argument;
    monitor_enter(&c->lock);
    while (c->first || !c->closing) {
        if (!c->first) {
            pthread_cond_wait(&c->added, &c->lock.mutex);
            continue;
        }
        queued_task work = *c->first;
        c->first = work.next;
        monitor_leave(&c->lock);
        work.run(work.context);
        monitor_enter(&c->lock);
        if (!--c->unfinished)
            monitor_notify(&c->lock);
    }
    monitor_leave(&c->lock);
    return NULL;
}

work_queue *work_queue_new(int threads, error *err)
{
    work_queue *c = calloc(1, sizeof *c);
    if (!c) {
        error_write(err, "out of memory");
        return NULL;
    }
    monitor_start(&c->lock);
    pthread_cond_init(&c->added, NULL);
    for (; c->n_threads < MIN(threads, WORK_QUEUE_MAX_THREADS); c->n_threads++) {
        int failure = pthread_create(&c->threads[c->n_threads], NULL, run_tasks, c);
        if (failure) {
            error_write(err, "cannot start a thread: %s", strerror(failure));
            work_queue_free(c);
            return NULL;
        }
    }
    return c;
}

void work_queue_add(work_queue *c, queued_task *work)
{
    monitor_enter(&c->lock);
    work->next = NULL;
    *(c->first ? &c->last->next : &c->first) = work;
    c->last = work;
    c->unfinished++;
    pthread_cond_signal(&c->added);
    monitor_leave(&c->lock);
}

void work_queue_wait(work_queue *c)
{
    monitor_enter(&c->lock);
    while (c->unfinished)
        monitor_wait(&c->lock, INFINITY);
    monitor_leave(&c->lock);
}

void work_queue_free(work_queue *c)
{
    if (!c)
        return;
    monitor_enter(&c->lock);
    c->closing = true;
    pthread_cond_broadcast(&c->added);
    monitor_leave(&c->lock);
    for (int i = 0; i < c->n_threads; i++)
        pthread_join(c->threads[i], NULL);
    pthread_cond_destroy(&c->added);
    monitor_end(&c->lock);
    free(c);
}

#include "base/thread.h"

#include <errno.h>
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <string.h>
#include <time.h>

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
} posix_mutex;

_Static_assert(sizeof(posix_mutex) <= sizeof(mutex), "a mutex holds the system's");
_Static_assert(sizeof(sem_t) <= sizeof(semaphore), "a semaphore holds the system's");

static struct timespec timespec_of(double seconds)
{
    return (struct timespec){.tv_sec = (time_t)seconds, .tv_nsec = (long)(fmod(seconds, 1) * 1e9)};
}

static void *run_thread(void *handle)
{
    const thread_handle *t = handle;
    t->run(t->context);
    return NULL;
}

bool thread_start(thread_handle *t, void (*run)(void *context), void *context, error *err)
{
    pthread_t id;
    *t = (thread_handle){.run = run, .context = context};
    int failure = pthread_create(&id, NULL, run_thread, t);
    if (failure)
        return error_set(err, "cannot start a thread: %s", strerror(failure));
    t->id = id;
    return true;
}

void thread_join(thread_handle *t)
{
    pthread_join(t->id, NULL);
}

void thread_yield(void)
{
    sched_yield();
}

void thread_sleep(double seconds)
{
    struct timespec left = timespec_of(seconds);
    while (nanosleep(&left, &left) && errno == EINTR)
        continue;
}

double thread_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

int thread_processor(void)
{
    return sched_getcpu();
}

void thread_visit(int cpu)
{
    cpu_set_t allowed, only;
    if (sched_getaffinity(0, sizeof allowed, &allowed) || !CPU_ISSET(cpu, &allowed))
        return;
    CPU_ZERO(&only);
    CPU_SET(cpu, &only);
    sched_setaffinity(0, sizeof only, &only);
    sched_setaffinity(0, sizeof allowed, &allowed);
}

/* ---- Semaphores */

void semaphore_start(semaphore *s)
{
    sem_init((sem_t *)s, 0, 0);
}

void semaphore_end(semaphore *s)
{
    sem_destroy((sem_t *)s);
}

void semaphore_post(semaphore *s)
{
    sem_post((sem_t *)s);
}

void semaphore_wait(semaphore *s)
{
    while (sem_wait((sem_t *)s) && errno == EINTR)
        continue;
}

/* ---- Monitors */

static posix_mutex *posix(mutex *m)
{
    return (posix_mutex *)m;
}

void mutex_start(mutex *m)
{
    pthread_mutex_init(&posix(m)->lock, NULL);
    pthread_cond_init(&posix(m)->changed, NULL);
}

void mutex_end(mutex *m)
{
    pthread_cond_destroy(&posix(m)->changed);
    pthread_mutex_destroy(&posix(m)->lock);
}

void mutex_lock(mutex *m)
{
    pthread_mutex_lock(&posix(m)->lock);
}

void mutex_unlock(mutex *m)
{
    pthread_mutex_unlock(&posix(m)->lock);
}

void mutex_notify(mutex *m)
{
    pthread_cond_broadcast(&posix(m)->changed);
}

void mutex_wait(mutex *m, double deadline)
{
    if (isinf(deadline)) {
        pthread_cond_wait(&posix(m)->changed, &posix(m)->lock);
        return;
    }
    struct timespec until = timespec_of(deadline);
    pthread_cond_clockwait(&posix(m)->changed, &posix(m)->lock, CLOCK_MONOTONIC, &until);
}

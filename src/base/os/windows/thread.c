#include "base/thread.h"

#include <errno.h>
#include <math.h>
#include <process.h>
#include <string.h>

#include "base/os/windows/win32.h"
#include "base/system.h"

enum { GROUP_SIZE = 64 }; /* processors are numbered within groups */

static unsigned WINAPI run_thread(void *handle)
{
    const thread_handle *t = handle;
    t->run(t->context);
    return 0;
}

bool thread_start(thread_handle *t, void (*run)(void *context), void *context, error *err)
{
    *t = (thread_handle){.run = run, .context = context};
    t->id = _beginthreadex(NULL, 0, run_thread, t, 0, NULL);
    return t->id || error_set(err, "cannot start a thread: %s", strerror(errno));
}

void thread_join(thread_handle *t)
{
    WaitForSingleObject(handle_of((int)t->id), INFINITE);
    CloseHandle(handle_of((int)t->id));
}

void thread_yield(void)
{
    SwitchToThread();
}

/* Sleep alone would round up to the system's tick of 15.6 ms. */
void thread_sleep(double seconds)
{
    HANDLE timer =
        CreateWaitableTimerExW(NULL, NULL, CREATE_WAITABLE_TIMER_HIGH_RESOLUTION, TIMER_ALL_ACCESS);
    if (!timer) {
        Sleep((DWORD)ceil(seconds * 1e3));
        return;
    }
    LARGE_INTEGER from_now = {.QuadPart = -(int64_t)(seconds * 1e7)};
    if (SetWaitableTimer(timer, &from_now, 0, NULL, NULL, false))
        WaitForSingleObject(timer, INFINITE);
    CloseHandle(timer);
}

/* Windows counts a thread's time only in those ticks, so the clock has to do. */
double thread_seconds(void)
{
    return clock_seconds();
}

int thread_processor(void)
{
    PROCESSOR_NUMBER here;
    GetCurrentProcessorNumberEx(&here);
    return here.Group * GROUP_SIZE + here.Number;
}

void thread_visit(int cpu)
{
    GROUP_AFFINITY allowed,
        only = {.Mask = (KAFFINITY)1 << cpu % GROUP_SIZE, .Group = (WORD)(cpu / GROUP_SIZE)};
    if (GetThreadGroupAffinity(GetCurrentThread(), &allowed) && allowed.Group == only.Group &&
        allowed.Mask & only.Mask && SetThreadGroupAffinity(GetCurrentThread(), &only, NULL))
        SetThreadGroupAffinity(GetCurrentThread(), &allowed, NULL);
}

/* ---- Semaphores and monitors. Zeros start each, and none holds anything of the system's. */

typedef struct {
    SRWLOCK lock;
    CONDITION_VARIABLE changed;
    int count; /* of a semaphore */
} monitor;

_Static_assert(sizeof(monitor) <= MIN(sizeof(mutex), sizeof(semaphore)), "both hold a monitor");

void semaphore_start(semaphore *s)
{
    *s = (semaphore){0};
}

void semaphore_end(semaphore *s)
{
    (void)s;
}

void semaphore_post(semaphore *s)
{
    monitor *own = (monitor *)s;
    AcquireSRWLockExclusive(&own->lock);
    own->count++;
    WakeConditionVariable(&own->changed);
    ReleaseSRWLockExclusive(&own->lock);
}

void semaphore_wait(semaphore *s)
{
    monitor *own = (monitor *)s;
    AcquireSRWLockExclusive(&own->lock);
    while (!own->count)
        SleepConditionVariableSRW(&own->changed, &own->lock, INFINITE, 0);
    own->count--;
    ReleaseSRWLockExclusive(&own->lock);
}

void mutex_start(mutex *m)
{
    *m = (mutex){0};
}

void mutex_end(mutex *m)
{
    (void)m;
}

void mutex_lock(mutex *m)
{
    AcquireSRWLockExclusive(&((monitor *)m)->lock);
}

void mutex_unlock(mutex *m)
{
    ReleaseSRWLockExclusive(&((monitor *)m)->lock);
}

void mutex_notify(mutex *m)
{
    WakeAllConditionVariable(&((monitor *)m)->changed);
}

void mutex_wait(mutex *m, double deadline)
{
    monitor *own = (monitor *)m;
    double milliseconds = fmin(fmax(ceil((deadline - clock_seconds()) * 1e3), 0), INFINITE);
    SleepConditionVariableSRW(&own->changed, &own->lock, (DWORD)milliseconds, 0);
}

#include "experts/miss_thread.h"

#include <stdlib.h>

#include "base/system.h"

static const double SECONDS_BEFORE_SLEEP = 0.003, LONGEST_WAIT_AT_EXIT = 0.5;

static atomic_int watches; /* queued or running, of all engines */

static bool reply_to_all(miss_thread *t)
{
    bool replied = false;
    for (int i = 0; i < t->n_workers; i++)
        replied |= cpu_worker_reply(t->workers[i]);
    return replied;
}

static void watch(void *context)
{
    enum { POLLS_BEFORE_YIELD = 1 << 14 };
    miss_thread *t = context;
    do {
        for (double busy = clock_seconds(); clock_seconds() - busy < SECONDS_BEFORE_SLEEP;
             thread_yield()) {
            for (int i = 0; i < POLLS_BEFORE_YIELD; i++)
                i = reply_to_all(t) ? 0 : i;
            if (atomic_load(&t->passes))
                busy = clock_seconds();
        }
        atomic_store(&t->awake, false);
    } while (atomic_load(&t->passes) && !atomic_exchange(&t->awake, true)); /* a pass slipped in */
    atomic_fetch_sub(&watches, 1);
}

/* An engine that is stuck, or that a program has left open, still has its thread at exit. The
 * driver's handlers, which run after this one, free the mailboxes that it may be polling. */
static void await_sleep(void)
{
    double deadline = clock_seconds() + LONGEST_WAIT_AT_EXIT;
    while (atomic_load(&watches) && clock_seconds() < deadline)
        thread_sleep(SECONDS_BEFORE_SLEEP);
}

bool miss_thread_add(miss_thread *t, cpu_worker *worker, error *err)
{
    static atomic_bool awaited_at_exit;
    if (!atomic_exchange(&awaited_at_exit, true))
        atexit(await_sleep);
    if (!t->thread && !(t->thread = work_queue_new(1, err)))
        return false;
    t->watch = (queued_task){.run = watch, .context = t};
    t->workers[t->n_workers++] = worker;
    return true;
}

void miss_thread_stop(miss_thread *t)
{
    work_queue_free(t->thread);
    t->thread = NULL;
    t->n_workers = 0;
}

void miss_thread_attend(miss_thread *t, bool attend)
{
    atomic_fetch_add(&t->passes, attend ? 1 : -1);
    if (attend && !atomic_exchange(&t->awake, true)) {
        atomic_fetch_add(&watches, 1);
        work_queue_add(t->thread, &t->watch);
    }
}

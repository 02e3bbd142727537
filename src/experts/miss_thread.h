/* miss_thread.h - the one thread that answers every card's mailbox. It spins while a pass runs,
 * since a card is waiting, and sleeps soon after the last. */
#pragma once
#include "base/thread.h"
#include "experts/cpu_worker.h"

/* Zeroed, it has no workers and no thread. It must not move once it has one. */
typedef struct {
    cpu_worker *workers[MAX_ENGINE_CARDS];
    int n_workers;
    work_queue *thread;
    queued_task watch;
    atomic_int passes; /* under way */
    atomic_bool awake;
} miss_thread;

bool miss_thread_add(miss_thread *t, cpu_worker *worker, error *err); /* before the first pass */
void miss_thread_stop(miss_thread *t); /* and forgets its workers, which it has borrowed */

/* A pass begins or ends. */
void miss_thread_attend(miss_thread *t, bool attend);

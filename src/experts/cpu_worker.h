/* cpu_worker.h - the thread that answers the GPU's mailbox, with the worker pool. It spins while a
 * pass runs, since the card is waiting, and sleeps soon after the last. */
#pragma once
#include "base/pool.h"
#include "cpu/kernels.h"
#include "device/mailbox.h"
#include "experts/ram_cache.h"

typedef struct cpu_worker cpu_worker;

typedef struct {
    const model *model;
    ram_cache *ram; /* or NULL, to read the experts where the model has them */
    pool *workers;
    const cpu_kernels *kernels; /* NULL for the best */
    mailbox mail;
    int max_tokens;
} cpu_worker_config;

/* Borrows all. No one else may use the pool while the card may ask. */
cpu_worker *cpu_worker_new(const cpu_worker_config *config, error *err);
void cpu_worker_free(cpu_worker *s); /* these two accept NULL */
void cpu_worker_attend(cpu_worker *s, bool attend);

/* False if the latest request is still unanswered after so long. The card must be idle. */
bool cpu_worker_await(const cpu_worker *s, double seconds);

bool cpu_worker_has_torn_request(const cpu_worker *s); /* that it is waiting on */

enum { MEASURED_EXPERTS = 400 };

/* How fast the pool computes these experts, in bytes a second. Not while it attends. */
double cpu_worker_measure(cpu_worker *s, const expert_weights experts[MEASURED_EXPERTS]);

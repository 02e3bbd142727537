/* cpu_worker.h - answers one card's mailbox, with the worker pool and any expert cards. */
#pragma once
#include "base/pool.h"
#include "cpu/kernels.h"
#include "device/mailbox.h"
#include "experts/expert_cards.h"
#include "experts/ram_cache.h"

typedef struct cpu_worker cpu_worker;

typedef struct {
    const model *model;
    ram_cache *ram; /* or NULL, to read the experts where the model has them */
    expert_cards *cards;
    pool *workers;
    const cpu_kernels *kernels; /* NULL for the best */
    mailbox mail;
    int max_tokens;
} cpu_worker_config;

cpu_worker *cpu_worker_new(const cpu_worker_config *config, error *err); /* borrows all */
void cpu_worker_free(cpu_worker *s);                                     /* accepts NULL */
bool cpu_worker_reply(cpu_worker *s); /* false if nothing has been asked */

/* False if the latest request is still unanswered after so long. The card must be idle. */
bool cpu_worker_await(const cpu_worker *s, double seconds);

bool cpu_worker_has_torn_request(const cpu_worker *s); /* that it is waiting on */

enum { MEASURED_EXPERTS = 400 };

/* How fast the pool computes these experts, in bytes a second. Not during a pass. */
double cpu_worker_measure(cpu_worker *s, const expert_weights experts[MEASURED_EXPERTS]);

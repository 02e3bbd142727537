/* miss_server.h - the thread that answers the GPU's mailbox, with the worker pool. It spins while a
 * pass runs, since the card is waiting, and sleeps soon after the last. */
#pragma once
#include "base/pool.h"
#include "cpu/kernels.h"
#include "device/mailbox.h"
#include "experts/store.h"

typedef struct miss_server miss_server;

typedef struct {
    const model *model;
    expert_store *store; /* or NULL, to read the experts where the model has them */
    pool *workers;
    const cpu_kernels *kernels; /* NULL for the best */
    mailbox mail;
    int max_rows;
} miss_config;

/* Borrows all. No one else may use the pool while the card may ask. */
miss_server *miss_server_new(const miss_config *config, error *err);
void miss_server_free(miss_server *s); /* these two accept NULL */
void miss_server_attend(miss_server *s, bool attend);

/* False if the latest request is still unanswered after so long. The card must be idle. */
bool miss_server_await(const miss_server *s, double seconds);

bool miss_server_has_torn_request(const miss_server *s); /* that it is waiting on */

enum { MEASURED_EXPERTS = 400 };

/* How fast the pool computes these experts, in bytes a second. Not while it attends. */
double miss_server_measure(miss_server *s, const expert_weights experts[MEASURED_EXPERTS]);

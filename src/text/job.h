/* job.h - the memory, limits and way out of one piece of work on a template or a schema.
 *
 * All that a job makes lies in its arena. So a failure needs no cleaning up on the way, and
 * job_fail jumps straight back to job_run: nothing in between returns an error. */
#pragma once
#include <setjmp.h>

#include "base/arena.h"

enum {
    JOB_MAX_MEMORY = 1 << 30,
    JOB_MAX_STEPS = 20000000,
    JOB_MAX_DEPTH = 400,
};

/* A job with only its subject set is ready. Its owner frees `memory`. */
typedef struct {
    const char *subject; /* such as "the template", for errors */
    arena memory;
    size_t steps;
    int depth;
    int line; /* of the template, for errors; 0 if none applies */
    error *err;
    jmp_buf exit;
} job;

bool job_run(job *j, void (*work)(job *j, void *context), void *context, error *err);

/* The rest of this header is for `work` and what it calls. */
_Noreturn void job_fail(job *j, const char *format, ...) __attribute__((format(printf, 2, 3)));
void *job_alloc(job *j, size_t count, size_t size) __attribute__((returns_nonnull)); /* zeroed */
void job_spend(job *j, size_t steps);
void job_enter(job *j); /* one step, one level deeper */
void job_leave(job *j);

#define JOB_NEW(j, type, count) ((type *)job_alloc(j, count, sizeof(type)))

/* An array of `count` items with room for one more, given that it has only ever grown this way. */
void *job_grow(job *j, void *items, size_t count, size_t size);

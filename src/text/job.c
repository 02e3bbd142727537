#include "text/job.h"

#include <string.h>

bool job_run(job *j, void (*work)(job *j, void *context), void *context, error *err)
{
    j->err = err;
    if (setjmp(j->exit))
        return false;
    work(j, context);
    return true;
}

void job_fail(job *j, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    error_write_list(j->err, format, args);
    va_end(args);
    if (j->line)
        error_prepend(j->err, "line %d", j->line);
    longjmp(j->exit, 1);
}

void *job_alloc(job *j, size_t count, size_t size)
{
    if (count > (JOB_MAX_MEMORY - j->memory.bytes) / size)
        job_fail(j, "%s needs more than %d MiB of memory", j->subject, JOB_MAX_MEMORY >> 20);
    error err;
    void *items = arena_alloc(&j->memory, count, size, &err);
    if (!items)
        job_fail(j, "%s", err.text);
    return items;
}

void *job_grow(job *j, void *items, size_t count, size_t size)
{
    if (count & (count - 1))
        return items; /* the room is always a power of two */
    void *grown = job_alloc(j, MAX(2 * count, 1), size);
    return count ? memcpy(grown, items, count * size) : grown;
}

void job_spend(job *j, size_t steps)
{
    if (steps > JOB_MAX_STEPS - j->steps)
        job_fail(j, "%s takes more than %d steps", j->subject, JOB_MAX_STEPS);
    j->steps += steps;
}

void job_enter(job *j)
{
    job_spend(j, 1);
    if (++j->depth > JOB_MAX_DEPTH)
        job_fail(j, "%s goes more than %d levels deep", j->subject, JOB_MAX_DEPTH);
}

void job_leave(job *j)
{
    j->depth--;
}

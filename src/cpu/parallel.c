/* parallel.c - what every operation of the CPU device uses to spread its work over the pool. */
#include "cpu/internal.h"

void cpu_parallel(device *d, const void *op, int items, pool_task *task)
{
    cpu_call call = {.cpu = (cpu_device *)d, .op = op};
    pool_run(call.cpu->workers, items, task, &call);
}

/* experts.h - experts computed by the worker pool: all of them on the CPU device, and the misses
 * of a GPU. Weights are read as the file has them. */
#pragma once
#include "base/pool.h"
#include "cpu/kernels.h"
#include "device/ops.h"
#include "model/model.h"

typedef struct {
    const uint8_t *gate, *up, *down; /* [width][hidden] twice, then [hidden][width] */
    weight_type gate_type, up_type, down_type;
    int width, n_uses;
    const expert_use *uses;
} expert_job;

static inline expert_job expert_job_for(expert_weights w, const expert_use *uses, int n_uses)
{
    return (expert_job){w.gate.data, w.up.data,   w.down.data, w.gate.type, w.up.type,
                        w.down.type, w.gate.rows, n_uses,      uses};
}

typedef struct cpu_experts cpu_experts;

/* Room for calls with at most these sizes; max_uses counts over all jobs of a call. The pool and
 * the kernels are borrowed. */
cpu_experts *cpu_experts_new(pool *workers, const cpu_kernels *kernels, int hidden, int max_width,
                             int max_rows, int max_uses, error *err);
void cpu_experts_free(cpu_experts *e); /* accepts NULL */

/* sums[row][d] = the sum over that row's uses of to_fixed(route * expert(x[row])[d]), for every
 * row below n_rows. x and sums are [n_rows][hidden]. It allocates nothing. */
void cpu_experts_run(cpu_experts *e, const expert_job *jobs, int n_jobs, const float *x, int n_rows,
                     int64_t *sums);

/* The same, on top of what `sums` holds. */
void cpu_experts_add(cpu_experts *e, const expert_job *jobs, int n_jobs, const float *x, int n_rows,
                     int64_t *sums);

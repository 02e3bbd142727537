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
    return (expert_job){.gate = w.gate.data,
                        .up = w.up.data,
                        .down = w.down.data,
                        .gate_type = w.gate.type,
                        .up_type = w.up.type,
                        .down_type = w.down.type,
                        .width = w.gate.rows,
                        .n_uses = n_uses,
                        .uses = uses};
}

typedef struct cpu_experts cpu_experts;

/* Room for calls with at most these sizes; max_uses counts over all jobs of a call. The pool and
 * the kernels are borrowed. */
cpu_experts *cpu_experts_new(pool *workers, const cpu_kernels *kernels, int hidden, int max_width,
                             int max_tokens, int max_uses, error *err);
void cpu_experts_free(cpu_experts *e); /* accepts NULL */

/* sums[token][d] = the sum over that token's uses of to_fixed(route * expert(x[token])[d]), for
 * every token below n_tokens. x and sums are [n_tokens][hidden]. It allocates nothing. */
void cpu_experts_run(cpu_experts *e, const expert_job *jobs, int n_jobs, const float *x,
                     int n_tokens, int64_t *sums);

/* The same, on top of what `sums` holds. */
void cpu_experts_add(cpu_experts *e, const expert_job *jobs, int n_jobs, const float *x,
                     int n_tokens, int64_t *sums);

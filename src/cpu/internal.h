/* internal.h - what the files of the CPU device share. */
#pragma once
#include "cpu/cpu.h"
#include "cpu/experts.h"
#include "device/op_math.h"

typedef struct {
    device base;
    pool *workers;
    const cpu_kernels *kernels;
    const model *model;

    const char *profile_scope;
    double scope_start;
    size_t scope_bytes;

    uint8_t *inputs; /* [form][token]: activations prepared for the kernels */
    size_t input_step;
    uint8_t *scratch; /* a piece for each worker */
    size_t scratch_step;

    cpu_experts *experts;
    int32_t *picks; /* [token][used] */
    float *routes;
    expert_job *jobs;
    expert_use *uses;
    int64_t *sums;
} cpu_device;

/* What a pool task of an operation gets. */
typedef struct {
    cpu_device *cpu;
    const void *op;
} cpu_call;

/* Runs `task` for each item, with a cpu_call as its context. */
void cpu_parallel(device *d, const void *op, int items, pool_task *task);

static inline void *cpu_scratch(const cpu_call *call, int worker)
{
    return call->cpu->scratch + (size_t)worker * call->cpu->scratch_step;
}

/* `count` is a multiple of 8. The order of the sum suits vector units. */
static inline float dot(const float *a, const float *b, int count)
{
    float lanes[8] = {0};
    for (int i = 0; i < count; i += 8)
        for (int j = 0; j < 8; j++)
            lanes[j] += a[i + j] * b[i + j];
    return ((lanes[0] + lanes[4]) + (lanes[2] + lanes[6])) +
           ((lanes[1] + lanes[5]) + (lanes[3] + lanes[7]));
}

static inline void rms_norm(float *out, const float *x, const float *weights, int count, float eps)
{
    float scale = inverse_rms(dot(x, x, count), count, eps);
    for (int i = 0; i < count; i++)
        out[i] = x[i] * scale * weights[i];
}

/* `deliver` for values `first` onward of a token. */
void cpu_deliver(destination out, int token, int width, int first, const float *y, int count);

static inline float *query_of(const attend_op *op, int token, int head)
{
    const attention_shape *s = &op->shape;
    return op->q + (size_t)(token * s->heads + head) * (size_t)(s->head_size << s->gated);
}

/* The rotation of kv_math.h, in place. */
void cpu_rotate(float *head, int size);

/* Leaves the keys (rank_key) of the min(k, count) best values in `heap`, the least first. */
int cpu_best_of(const float *values, int count, int k, uint64_t *heap);

/* Copies the latest tokens of each span to their sequence's ring. */
void cpu_remember(batch tokens, const float *values, int width, per_sequence rings, int ring_size);

size_t cpu_matmul_scratch(void);
size_t cpu_attend_scratch(const attention_shape *shape, int context);

void cpu_gather(device *d, const gather_op *op);
void cpu_norm(device *d, const norm_op *op);
void cpu_activate(device *d, const activate_op *op);
void cpu_matmul(device *d, const matmul_op *op);
void cpu_hc_activate(device *d, const hc_op *op);
void cpu_hc_blend(device *d, const hc_op *op);
void cpu_ngram(device *d, const ngram_op *op);
void cpu_delta(device *d, const delta_op *op);
void cpu_kv_append(device *d, const attend_op *op); /* the first part of cpu_attend */
void cpu_attend(device *d, const attend_op *op);
void cpu_route(device *d, const experts_op *op);
void cpu_join_experts(device *d, const experts_op *op);
void cpu_top_k(device *d, const top_k_op *op);
void cpu_unpack(device *d, const unpack_op *op);
void cpu_tower_matmul(device *d, const matmul_op *op);
void cpu_layer_norm(device *d, const layer_norm_op *op);
void cpu_gelu(device *d, const gelu_op *op);
void cpu_patch_attend(device *d, const patch_attend_op *op);
size_t cpu_patch_attend_scratch(device *d, patch_shape shape);

/* route.c - a layer of experts on the CPU device: choose, group the tokens by expert, run, add. */
#include "cpu/internal.h"

static void pick_experts(void *context, int token, int worker)
{
    (void)worker;
    const cpu_call *call = context;
    const experts_op *op = call->op;
    int count = call->cpu->model->experts[op->layer].count;
    int used = call->cpu->model->shape.experts_used;
    const float *logits = op->logits + token * count;
    int32_t *picks = call->cpu->picks + token * used;
    float *routes = call->cpu->routes + token * used, top = -INFINITY, sum = 0;
    uint64_t heap[MAX_EXPERTS_USED];
    cpu_best_of(logits, count, used, heap);
    for (int i = 0; i < used; i++) {
        picks[i] = rank_key_index(heap[i]);
        top = fmaxf(top, logits[picks[i]]);
    }
    for (int i = 0; i < used; i++) {
        routes[i] = expf(logits[picks[i]] - top);
        sum += routes[i];
    }
    for (int i = 0; i < used; i++)
        routes[i] /= sum;
    for (int i = 0; op->traced && i < used; i++)
        picks[i] = op->traced[(token * call->cpu->model->shape.layers + op->layer) * used + i];
}

static expert_job job_for(cpu_device *cpu, expert_weights w, const expert_use *uses, int n_uses)
{
    cpu->scope_bytes += matrix_bytes(w.gate) + matrix_bytes(w.up) + matrix_bytes(w.down);
    return expert_job_for(w, uses, n_uses);
}

/* Marks the experts that some token ranks among its first `ranks`. */
static void mark_leaders(const cpu_device *cpu, const experts_op *op, int ranks, bool *leads)
{
    int count = cpu->model->experts[op->layer].count;
    uint64_t heap[MAX_EXPERTS_USED];
    int used = cpu->model->shape.experts_used;
    for (int token = 0; token < op->n_tokens; token++)
        for (int i = cpu_best_of(op->logits + token * count, count, MIN(ranks, used), heap); i--;)
            leads[op->traced ? cpu->picks[token * used + i] : rank_key_index(heap[i])] = true;
}

/* A job for each chosen expert that is not skipped. Returns their count. */
static int group_by_expert(cpu_device *cpu, const experts_op *op)
{
    const expert_set *set = &cpu->model->experts[op->layer];
    int used = cpu->model->shape.experts_used, pairs = op->n_tokens * used, jobs = 0;
    int next[MAX_EXPERTS] = {0};
    bool skips = op->tail_skip, leads[MAX_EXPERTS] = {0};
    if (skips)
        mark_leaders(cpu, op, op->tail_skip, leads);
    for (int i = 0; i < pairs; i++)
        next[cpu->picks[i]]++;
    for (int e = 0, first = 0; e < set->count; e++) {
        int count = next[e];
        if (count && skips && !leads[e])
            op->state->skipped++;
        else if (count)
            cpu->jobs[jobs++] = job_for(cpu, expert_at(set, e), cpu->uses + first, count);
        op->demand[e] += (uint32_t)count;
        next[e] = first;
        first += count;
    }
    for (int i = 0; i < pairs; i++)
        cpu->uses[next[cpu->picks[i]]++] = (expert_use){i / used, cpu->routes[i]};
    op->state->on_cpu += (uint64_t)jobs;
    op->state->bytes_missed += (uint64_t)jobs * expert_bytes(set);
    return jobs;
}

enum { PIECE = 256 };

static void add_row(void *context, int token, int worker)
{
    (void)worker;
    const cpu_call *call = context;
    const experts_op *op = call->op;
    int hidden = call->cpu->model->shape.hidden;
    const int64_t *sums = call->cpu->sums + (size_t)token * (size_t)hidden;
    for (int first = 0; first < hidden; first += PIECE) {
        float y[PIECE];
        int count = MIN(hidden - first, PIECE);
        for (int d = 0; d < count; d++)
            y[d] = from_fixed(sums[first + d]);
        cpu_deliver(op->out, token, hidden, first, y, count);
    }
}

void cpu_route(device *d, const experts_op *op)
{
    cpu_device *cpu = (cpu_device *)d;
    cpu_parallel(d, op, op->n_tokens, pick_experts);
    int jobs = group_by_expert(cpu, op);
    if (op->gate.data) {
        expert_use *uses = cpu->uses + op->n_tokens * cpu->model->shape.experts_used;
        for (int token = 0; token < op->n_tokens; token++)
            uses[token] =
                (expert_use){token, op->shared_logit ? sigmoid(op->shared_logit[token]) : 1};
        cpu->jobs[jobs++] =
            job_for(cpu, (expert_weights){op->gate, op->up, op->down}, uses, op->n_tokens);
    }
    cpu_experts_run(cpu->experts, cpu->jobs, jobs, op->in.x, op->n_tokens, cpu->sums);
}

void cpu_join_experts(device *d, const experts_op *op)
{
    cpu_parallel(d, op, op->n_tokens, add_row);
}

/* top_k.c - the k best of a list, for experts, attention blocks and tokens. */
#include "cpu/internal.h"

/* Replaces the top of a heap whose top is its least. */
static void replace_least(uint64_t *heap, int count, uint64_t key)
{
    int at = 0;
    for (int child = 1; child < count; child = 2 * at + 1) {
        child += child + 1 < count && heap[child + 1] < heap[child];
        if (heap[child] >= key)
            break;
        heap[at] = heap[child];
        at = child;
    }
    heap[at] = key;
}

int cpu_best_of(const float *values, int count, int k, uint64_t *heap)
{
    k = MIN(k, count);
    for (int i = 0; i < k; i++)
        heap[i] = 0;
    float bar = NAN; /* the least value of a full heap */
    for (int i = 0; i < count; i++) {
        if (values[i] <= bar || rank_key(values[i], i) < heap[0])
            continue;
        replace_least(heap, k, rank_key(values[i], i));
        bar = heap[0] ? values[rank_key_index(heap[0])] : NAN;
    }
    return k;
}

static void top_k_row(void *context, int row, int worker)
{
    (void)worker;
    const top_k_op *op = ((cpu_call *)context)->op;
    const float *logits = op->logits + (size_t)row * (size_t)op->vocabulary;
    uint64_t heap[TOP_K];
    int count = cpu_best_of(logits, op->vocabulary, TOP_K, heap);
    for (int i = 0; i < count; i++) {
        int token = rank_key_index(heap[i]);
        op->out[row * TOP_K + i] = (candidate){.token = token, .logit = logits[token]};
    }
}

void cpu_top_k(device *d, const top_k_op *op)
{
    cpu_parallel(d, op, op->n_tokens, top_k_row);
}

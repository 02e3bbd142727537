/* top_k.c - the TOP_K best of each row of logits. They all lie in the slices with the best
 * peaks, so the second kernel looks at a few thousand logits, not the vocabulary. */
#include "gpu/lib/select.h"
#include "gpu/misc/args.h"

/* logits [token][vocabulary] -> peaks [token][slice]. A lane group takes a slice. Bound by
 * reading the logits once. */
KERNEL(slice_peaks, top_k_args, THREADS, 4)
{
    int slices = DIV_UP(a->op.vocabulary, SLICE),
        slice = (group_x() * THREADS + thread_id()) / LANE_GROUP;
    const float *logits = a->op.logits + (size_t)group_y() * a->op.vocabulary;
    uint32_t peak = order_of(-INFINITY);
    AWAIT_INPUTS();
    UNROLL
    for (int i = 0; i < SLICE; i += LANE_GROUP) {
        int token = slice * SLICE + i + thread_id() % LANE_GROUP;
        uint32_t order = order_of(token < a->op.vocabulary ? logits[token] : -INFINITY);
        peak = MAX(peak, order);
    }
    peak = lanes_max_bits(peak, LANE_GROUP);
    if (slice < slices && thread_id() % LANE_GROUP == 0)
        a->peaks[group_y() * slices + slice] = value_of_order(peak);
}

typedef struct {
    select_memory selecting;
    int32_t slices[TOP_K], best[TOP_K];
    float logits[TOP_K * SLICE];
} top_k_memory;

/* A work-group takes a token: it selects the best slices, and then the best of their logits.
 * Bound by the latency of the selections' barriers. */
KERNEL(top_k, top_k_args, WIDE_THREADS, 2)
{
    SMEM(top_k_memory, m);
    int vocabulary = a->op.vocabulary, slices = DIV_UP(vocabulary, SLICE),
        kept = MIN(slices, TOP_K);
    const float *logits = a->op.logits + (size_t)group_x() * vocabulary;
    AWAIT_INPUTS();
    select_best(a->peaks + group_x() * slices, slices, kept, m->slices, &m->selecting);
    UNROLL
    for (int i = thread_id(); i < TOP_K * SLICE; i += WIDE_THREADS) {
        int token = i / SLICE < kept ? m->slices[i / SLICE] * SLICE + i % SLICE : vocabulary;
        m->logits[i] = token < vocabulary ? logits[token] : -INFINITY;
    }
    select_best(m->logits, kept * SLICE, MIN(vocabulary, TOP_K), m->best, &m->selecting);
    if (thread_id() < MIN(vocabulary, TOP_K)) {
        int i = m->best[thread_id()];
        candidate found = {.token = m->slices[i / SLICE] * SLICE + i % SLICE,
                           .logit = m->logits[i]};
        a->op.out[group_x() * TOP_K + thread_id()] = found;
    }
}

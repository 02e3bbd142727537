/* combine.c - from the splits of a decode step's attention to its output. */
#include "gpu/attention/kv.h"

enum { SPLITS_EACH = DIV_UP(SPLIT_POSITIONS, ATTEND_TILE *LANE_GROUP) };

/* Joins the splits of one head of one token. A lane group takes a vec8, and each of its threads
 * every LANE_GROUP-th split. */
FN void join_splits(const attend_args *a, size_t first_part, int splits, float *joined)
{
    int size = a->op.shape.head_size, col = thread_id() / LANE_GROUP * VEC8,
        sharer = thread_id() % LANE_GROUP;
    float parts[SPLITS_EACH][VEC8] = {{0}}, v[VEC8] = {0}, top = -INFINITY, sum = 0;
    float_pair softmax[SPLITS_EACH];
    UNROLL
    for (int k = 0; k < SPLITS_EACH; k++) {
        int part = sharer + k * LANE_GROUP;
        float_pair nothing = {{-INFINITY, 0}};
        softmax[k] = part < splits ? ((const float_pair *)a->softmax + first_part)[part] : nothing;
        if (part < splits)
            vec8_load(parts[k], a->partial + first_part * size + (part * size + col));
    }
    UNROLL
    for (int k = 0; k < SPLITS_EACH; k++)
        top = fmaxf(top, softmax[k].v[0]);
    top = lanes_max(top, LANE_GROUP);
    UNROLL
    for (int k = 0; k < SPLITS_EACH; k++) {
        float weight = quick_exp(softmax[k].v[0] - top);
        sum = fmaf(weight, softmax[k].v[1], sum);
        UNROLL
        for (int i = 0; i < VEC8; i++)
            v[i] = fmaf(weight, parts[k][i], v[i]);
    }
    joined[col + sharer * VEC8 / LANE_GROUP] =
        quick_divide(lanes_sums(v, VEC8), lanes_sum(sum, LANE_GROUP));
    barrier();
}

/* partial [token][head][split][head_size] -> the gated output. The grid is heads and tokens.
 * Bound by latency. */
KERNEL(combine, attend_args, ROOMY_THREADS, 1)
{
    typedef struct {
        float v[MAX_HEAD_SIZE];
    } head_memory;
    SMEM(head_memory, joined);
    const attend_op *op = &a->op;
    const attention_shape *s = &op->shape;
    int token = a->first_token + group_y(), size = s->head_size,
        col = MIN(thread_id() * VEC8, size - VEC8);
    int splits =
        MIN(a->splits, DIV_UP(positions_seen(s, op->batch.places[token].position), ATTEND_TILE));
    size_t first_part = (size_t)(group_y() * s->heads + group_x()) * a->splits,
           head = (size_t)token * s->heads + group_x();
    float v[VEC8], gate[VEC8];
    load_gate(gate, op, head, col);
    AWAIT_ALONE();
    join_splits(a, first_part, splits, joined->v);
    vec8_load(v, joined->v + col);
    start_next_kernel();
    if (thread_id() < whole_sub_groups(size / VEC8))
        publish_head(op, head, col, v, 1, gate, thread_id() * VEC8 < size);
}

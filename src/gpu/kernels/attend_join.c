/* attend_join.c - from the splits of attention to its output. */
#include "gpu/kernels/kv.h"

/* Joins the splits of one head of one row. A team takes a strip, and each of its threads every
 * TEAM-th split. */
FN void join_splits(const attend_args *a, size_t first_part, int splits, float *joined)
{
    int size = a->op.shape.head_size, col = thread_id() / TEAM * STRIP, sharer = thread_id() % TEAM;
    float parts[SPLITS_EACH][STRIP] = {{0}}, v[STRIP] = {0}, top = -INFINITY, sum = 0;
    float_pair softmax[SPLITS_EACH];
    UNROLL
    for (int k = 0; k < SPLITS_EACH; k++) {
        int part = sharer + k * TEAM;
        float_pair nothing = {{-INFINITY, 0}};
        softmax[k] = part < splits ? ((const float_pair *)a->softmax + first_part)[part] : nothing;
        if (part < splits)
            strip_load(parts[k], a->partial + first_part * size + (part * size + col));
    }
    UNROLL
    for (int k = 0; k < SPLITS_EACH; k++)
        top = fmaxf(top, softmax[k].v[0]);
    top = team_max(top, TEAM);
    UNROLL
    for (int k = 0; k < SPLITS_EACH; k++) {
        float weight = quick_exp(softmax[k].v[0] - top);
        sum = fmaf(weight, softmax[k].v[1], sum);
        UNROLL
        for (int i = 0; i < STRIP; i++)
            v[i] = fmaf(weight, parts[k][i], v[i]);
    }
    joined[col + sharer * STRIP / TEAM] = quick_divide(team_sums(v, STRIP), team_sum(sum, TEAM));
    barrier();
}

/* One head of one row, from its splits to the gated output. */
KERNEL(combine, attend_args, ROOMY_THREADS, 1)
{
    typedef struct {
        float v[MAX_HEAD_SIZE];
    } head_memory;
    LOCAL(head_memory, joined);
    const attend_op *op = &a->op;
    const attention_shape *s = &op->shape;
    int row = a->first_row + group_y(), size = s->head_size,
        col = MIN(thread_id() * STRIP, size - STRIP);
    int splits = MIN(a->splits, DIV_UP(positions_seen(s, op->rows.places[row].position), a->tile));
    size_t first_part = (size_t)(group_y() * s->heads + group_x()) * a->splits,
           head = (size_t)row * s->heads + group_x();
    float v[STRIP], gate[STRIP], sum = 1;
    load_gate(gate, op, head, col);
    AWAIT_ALONE();
    if (!op->rows.prompt) {
        join_splits(a, first_part, splits, joined->v);
        strip_load(v, joined->v + col);
    } else {
        strip_load(v, a->partial + first_part * size + col);
        sum = a->softmax[2 * first_part + 1];
    }
    start_next_kernel();
    if (thread_id() < whole_sub_groups(size / STRIP))
        publish_head(op, head, col, v, sum, gate, thread_id() * STRIP < size);
}

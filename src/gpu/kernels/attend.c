/* attend.c - attention over the positions that a row sees.
 *
 * A work-group takes the query heads that share a KV head, and every splits-th tile of positions,
 * with a running softmax. Which tiles a split gets depends on the row alone, so its bits do too. */
#include "gpu/kernels/kv.h"

/* Queries lie so that the sharers of a position read consecutive quads. */
FN int query_place(int d)
{
    return d / (SHARERS * STRIP) * (SHARERS * STRIP) + d % STRIP / 4 * (SHARERS * 4) +
           d / STRIP % SHARERS * 4 + d % 4;
}

/* SHARERS threads take a position: its scores go to `weights`, and its values to local memory. */
FN void score_tile(kv_type type, const attend_op *op, const uint8_t *cell, bool seen,
                   attend_tiles *m)
{
    const attention_shape *s = &op->shape;
    int place = thread_id() / SHARERS, sharer = thread_id() % SHARERS;
    word_quad raw_keys[PIECES], raw_values[PIECES];
    kv_fetch_cell(op, type, cell, raw_keys, raw_values);
    barrier(); /* the last tile is done with, and the queries are in place */
    float keys[PIECES][STRIP], values[STRIP];
    UNROLL
    for (int p = 0; p < PIECES; p++) {
        kv_decode(keys[p], kv_bits(type, KV_KEYS), raw_keys[p]);
        kv_decode(values, kv_bits(type, KV_VALUES), raw_values[p]);
        strip_store(m->values[place] + (p * SHARERS + sharer) * STRIP, values);
    }
    for (int h = 0; h < s->heads / s->kv_heads; h++) {
        float sums[2] = {0, 0};
        UNROLL
        for (int i = 0; i < 2 * PIECES; i++) {
            float_quad q = ((const float_quad *)m->queries[h])[i * SHARERS + sharer];
            UNROLL
            for (int j = 0; j < 4; j++)
                sums[i % 2] = fmaf(q.v[j], keys[i / 2][i % 2 * 4 + j], sums[i % 2]);
        }
        float score = team_sum(sums[0] + sums[1], SHARERS);
        if (!sharer)
            m->weights[h][place] = seen ? score * s->scale : -INFINITY;
    }
    barrier();
}

/* A team takes a head, and turns its scores into weights against the running top. */
FN void weigh_tile(attend_tiles *m, bool active, float *top, float *sum)
{
    float *pair = m->weights[thread_id() / TEAM] + thread_id() % TEAM * 2;
    float_pair scores = {{active ? pair[0] : 0, active ? pair[1] : 0}};
    m->rescale[thread_id() / TEAM] = weigh_pair(&scores, top, sum);
    *(float_pair *)pair = scores;
    barrier();
}

/* A thread takes one dimension of the values. */
FN void add_tile(const attend_tiles *m, int heads, float sums[MAX_HEADS_PER_KV])
{
    UNROLL
    for (int h = 0; h < MAX_HEADS_PER_KV; h++)
        sums[h] *= m->rescale[h];
    ROLLED
    for (int first = 0; first < ATTEND_TILE; first += 4) {
        float values[4];
        UNROLL
        for (int i = 0; i < 4; i++)
            values[i] = m->values[first + i][thread_id()];
        UNROLL
        for (int h = 0; h < MAX_HEADS_PER_KV; h++) {
            if (h % 4 == 0 && h >= heads)
                break;
            float_quad weights = *(const float_quad *)(m->weights[h] + first);
            UNROLL
            for (int i = 0; i < 4; i++)
                sums[h] = fmaf(weights.v[i], values[i], sums[h]);
        }
    }
}

FN void attend_split(kv_type type, const attend_args *a, int row, row_place place)
{
    attend_tiles *m = (attend_tiles *)local_memory();
    const attend_op *op = &a->op;
    const attention_shape *s = &op->shape;
    int heads = s->heads / s->kv_heads, first_head = group_y() * heads, d = thread_id();
    int offered = blocks_on_offer(s, place.position), seen = positions_seen(s, place.position);
    float sums[MAX_HEADS_PER_KV], top = -INFINITY, sum = 0;
    UNROLL
    for (int h = 0; h < MAX_HEADS_PER_KV; h++)
        sums[h] =
            h < heads && d < s->head_size
                ? op->q[(size_t)(row * s->heads + first_head + h) * (s->head_size << s->gated) + d]
                : 0;
    UNROLL
    for (int h = 0; h < MAX_HEADS_PER_KV; h++) {
        m->queries[h][query_place(d)] = sums[h];
        sums[h] = 0;
    }

    ROLLED
    for (int first = group_x() * ATTEND_TILE; first < seen; first += a->splits * ATTEND_TILE) {
        int i = first + thread_id() / SHARERS;
        int position =
            position_seen(s, offered, a->chosen + group_z() * s->index_budget, MIN(i, seen - 1));
        const uint8_t *cell = cell_to_read(a, place.slot, position);
        score_tile(type, op, cell, i < seen, m);
        weigh_tile(m, thread_id() / TEAM < heads, &top, &sum);
        add_tile(m, heads, sums);
    }

    size_t first_part = (size_t)(group_z() * s->heads + first_head) * a->splits + group_x();
    UNROLL
    for (int h = 0; h < MAX_HEADS_PER_KV; h++)
        if (h < heads && d < s->head_size)
            a->partial[(first_part + (size_t)h * a->splits) * s->head_size + d] = sums[h];
    float_pair softmax = {{top, sum}};
    if (thread_id() / TEAM < heads && thread_id() % TEAM == 0)
        ((float_pair *)a->softmax)[first_part + (size_t)(thread_id() / TEAM) * a->splits] = softmax;
}

KERNEL(attend, attend_args, THREADS, 2)
{
    int row = a->first_row + group_z();
    row_place place = a->op.rows.places[row];
    int seen = positions_seen(&a->op.shape, place.position);
    AWAIT_INPUTS();
    if (group_x() * ATTEND_TILE < seen)
        WITH_KV_TYPE(a->op.kv.type, attend_split, a, row, place);
}

/* Joins the splits of one head of one row. A team takes a strip, and each of its threads every
 * TEAM-th split. */
FN void join_splits(const attend_args *a, size_t first_part, int splits, float *joined)
{
    int size = a->op.shape.head_size, col = thread_id() / TEAM * STRIP, sharer = thread_id() % TEAM;
    float parts[SPLITS_EACH][STRIP], v[STRIP] = {0}, top = -INFINITY, sum = 0;
    float_pair softmax[SPLITS_EACH];
    UNROLL
    for (int k = 0; k < SPLITS_EACH; k++) {
        int part = MIN(sharer + k * TEAM, splits - 1);
        softmax[k] = ((const float_pair *)a->softmax + first_part)[part];
        strip_load(parts[k], a->partial + first_part * size + (part * size + col));
        top = fmaxf(top, softmax[k].v[0]);
    }
    top = team_max(top, TEAM);
    UNROLL
    for (int k = 0; k < SPLITS_EACH; k++) {
        float weight = sharer + k * TEAM < splits ? quick_exp(softmax[k].v[0] - top) : 0;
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
    int splits =
        MIN(a->splits, DIV_UP(positions_seen(s, op->rows.places[row].position), ATTEND_TILE));
    size_t first_part = (size_t)(group_y() * s->heads + group_x()) * a->splits,
           head = (size_t)row * s->heads + group_x();
    float v[STRIP], gate[STRIP], sum = 1;
    strip_load(gate, op->q + (head << s->gated) * size + s->gated * size + col);
    UNROLL
    for (int i = 0; i < STRIP; i++)
        gate[i] = s->gated ? sigmoid(gate[i]) : 1;
    AWAIT_ALONE();
    if (a->splits > 1) {
        join_splits(a, first_part, splits, joined->v);
        strip_load(v, joined->v + col);
    } else {
        strip_load(v, a->partial + first_part * size + col);
        sum = a->softmax[2 * first_part + 1];
    }
    start_next_kernel();
    if (thread_id() >= whole_sub_groups(size / STRIP))
        return;
    if (kv_is_rotated(op->kv.type, KV_VALUES))
        kv_rotate(v, true);
    UNROLL
    for (int i = 0; i < STRIP; i++)
        v[i] = quick_divide(v[i], sum) * gate[i];
    strip_publish(op->out, head * size + col, v, thread_id() * STRIP < size);
}

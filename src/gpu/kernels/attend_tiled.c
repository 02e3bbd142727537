/* attend_tiled.c - attend.c on tile instructions, with float sums. Queries and weights go as two
 * f16 parts, so they lose nothing. The heads that share a KV head are the 16 rows of a tile.
 *
 * For the scores, a sub-group takes half of the positions and a quarter of the dimensions; for the
 * values, all positions and 32 dimensions. The next tile is fetched meanwhile. */
#include "gpu/kernels/kv.h"

#if MATRIX_TILES
enum { STEPS = KV_GROUP / 16 };

typedef struct {
    const attend_op *op;
    const int32_t *chosen;
    int row, slot, offered, seen, heads;
} query;

FN word_quad as_halves(int bits, word_quad raw)
{
    word_quad halves;
    UNROLL
    for (int i = 0; i < 4; i++)
        halves.v[i] =
            bits == 16 ? raw.v[i] : scale_bytes(kv_bytes(bits, raw, i / 2), i % 2, raw.v[2]);
    return halves;
}

FN void store_in_parts(uint8_t *rounded, uint8_t *rest, float a, float b)
{
    uint32_t pair = pack_halves(a, b, false);
    *(uint32_t *)rounded = pair;
    *(uint32_t *)rest = pack_halves(a - half_to_float((uint16_t)pair),
                                    b - half_to_float((uint16_t)(pair >> 16)), false);
}

/* A team takes a head. */
FN void load_queries(const query *q, attend_halves *m)
{
    const attention_shape *s = &q->op->shape;
    int head = thread_id() / TEAM, first = thread_id() % TEAM * 2;
    size_t index = (size_t)q->row * s->heads + group_y() * q->heads + MIN(head, q->heads - 1);
    const float *values = q->op->q + index * (s->head_size << s->gated);
    float_pair pairs[MAX_HEAD_SIZE / 2 / TEAM];
    UNROLL
    for (int i = 0; i < MAX_HEAD_SIZE / 2 / TEAM; i++)
        pairs[i] = *(const float_pair *)(values + MIN(first + i * 2 * TEAM, s->head_size - 2));
    UNROLL
    for (int i = 0; i < MAX_HEAD_SIZE / 2 / TEAM; i++) {
        int d = first + i * 2 * TEAM;
        float scale = d < s->head_size ? s->scale : 0;
        store_in_parts(m->queries[0][head] + 2 * d, m->queries[1][head] + 2 * d,
                       pairs[i].v[0] * scale, pairs[i].v[1] * scale);
    }
}

FN void score_part(attend_halves *m)
{
    int lane = thread_id() % LANES, part = thread_id() / LANES / 2,
        first = thread_id() / LANES % 2 * 16;
    float scores[2][4] = {{0}};
    UNROLL
    for (int k = 0; k < STEPS; k++) {
        uint32_t keys[4], queries[4];
        int at = (part * KV_GROUP + k * 16) * 2;
        tile_load_two(keys, m->keys[first] + at, HALF_PITCH);
        UNROLL
        for (int piece = 0; piece < 2; piece++) {
            tile_load(queries, m->queries[piece][0] + at, HALF_PITCH);
            tile_float(TYPE_F16, scores[0], queries, keys[0], keys[1]);
            tile_float(TYPE_F16, scores[1], queries, keys[2], keys[3]);
        }
    }
    UNROLL
    for (int n = 0; n < 2; n++) {
        UNROLL
        for (int i = 0; i < 4; i += 2) {
            float_pair pair = {{scores[n][i], scores[n][i + 1]}};
            *(float_pair *)(m->scores[part][lane / 4 + i * 4] + first + n * 8 + lane % 4 * 2) =
                pair;
        }
    }
}

FN void weigh(attend_halves *m, int left, float *top, float *sum)
{
    int head = thread_id() / TEAM, place = thread_id() % TEAM * 2;
    float_pair scores = {{place < left ? 0 : -INFINITY, place + 1 < left ? 0 : -INFINITY}};
    UNROLL
    for (int part = 0; part < PIECES; part++) {
        float_pair pair = *(const float_pair *)(m->scores[part][head] + place);
        scores.v[0] += pair.v[0];
        scores.v[1] += pair.v[1];
    }
    m->rescale[head] = weigh_pair(&scores, top, sum);
    store_in_parts(m->weights[0][head] + 2 * place, m->weights[1][head] + 2 * place, scores.v[0],
                   scores.v[1]);
}

FN void add_values(const attend_halves *m, float sums[4][4])
{
    UNROLL
    for (int i = 0; i < 16; i++)
        sums[i / 4][i % 4] *= m->rescale[thread_id() % LANES / 4 + i % 4 / 2 * 8];
    UNROLL
    for (int k = 0; k < ATTEND_TILE; k += 16) {
        uint32_t weights[2][4], values[4];
        tile_load(weights[0], m->weights[0][0] + 2 * k, WEIGHT_PITCH);
        tile_load(weights[1], m->weights[1][0] + 2 * k, WEIGHT_PITCH);
        UNROLL
        for (int n = 0; n < 4; n += 2) {
            tile_load_turned(values, m->values[k] + (thread_id() / LANES * 32 + n * 8) * 2,
                             HALF_PITCH);
            UNROLL
            for (int piece = 0; piece < 2; piece++) {
                tile_float(TYPE_F16, sums[n], weights[piece], values[0], values[1]);
                tile_float(TYPE_F16, sums[n + 1], weights[piece], values[2], values[3]);
            }
        }
    }
}

FN const uint8_t *cell_of(const attend_args *a, const query *q, int first)
{
    int i = MIN(first + thread_id() / SHARERS, q->seen - 1);
    return cell_to_read(a, q->slot, position_seen(&q->op->shape, q->offered, q->chosen, i));
}

FN void attend(kv_type type, const attend_args *a, const query *q)
{
    attend_halves *m = (attend_halves *)local_memory();
    int first = group_x() * ATTEND_TILE, stride = a->splits * ATTEND_TILE,
        size = a->op.shape.head_size;
    const uint8_t *cell = cell_of(a, q, first);

    word_quad keys[PIECES], values[PIECES];
    float sums[4][4] = {{0}}, top = -INFINITY, sum = 0;
    kv_fetch_cell(q->op, type, cell, keys, values);
    load_queries(q, m);

    ROLLED
    for (; first < q->seen; first += stride) {
        bool more = first + stride < q->seen;
        cell = more ? cell_of(a, q, first + stride) : cell;
        barrier();
        UNROLL
        for (int p = 0; p < PIECES; p++) {
            ((word_quad *)m->keys[thread_id() / SHARERS])[p * SHARERS + thread_id() % SHARERS] =
                as_halves(kv_bits(type, KV_KEYS), keys[p]);
            ((word_quad *)m->values[thread_id() / SHARERS])[p * SHARERS + thread_id() % SHARERS] =
                as_halves(kv_bits(type, KV_VALUES), values[p]);
        }
        barrier();
        if (more)
            kv_fetch_cell(q->op, type, cell, keys, values);
        score_part(m);
        barrier();
        weigh(m, q->seen - first, &top, &sum);
        barrier();
        add_values(m, sums);
    }

    size_t first_part =
        (size_t)(group_z() * a->op.shape.heads + group_y() * q->heads) * a->splits + group_x();
    UNROLL
    for (int n = 0; n < 4; n++) {
        UNROLL
        for (int i = 0; i < 4; i += 2) {
            int head = thread_id() % LANES / 4 + i * 4,
                d = thread_id() / LANES * 32 + n * 8 + thread_id() % 4 * 2;
            float_pair pair = {{sums[n][i], sums[n][i + 1]}};
            if (head < q->heads && d < size)
                *(float_pair *)(a->partial + first_part * size + (head * a->splits * size + d)) =
                    pair;
        }
    }
    float_pair softmax = {{top, sum}};
    if (thread_id() / TEAM < q->heads && thread_id() % TEAM == 0)
        ((float_pair *)a->softmax)[first_part + (size_t)(thread_id() / TEAM) * a->splits] = softmax;
}
#endif

KERNEL(attend_tiled, attend_args, THREADS, 2)
{
#if MATRIX_TILES
    const attention_shape *s = &a->op.shape;
    int row = a->first_row + group_z();
    row_place place = a->op.rows.places[row];
    query q = {&a->op,
               a->chosen + group_z() * s->index_budget,
               row,
               place.slot,
               blocks_on_offer(s, place.position),
               positions_seen(s, place.position),
               s->heads / s->kv_heads};
    AWAIT_INPUTS();
    if (group_x() * ATTEND_TILE >= q.seen)
        return;
    WITH_KV_TYPE(a->op.kv.type, attend, a, &q);
#endif
}

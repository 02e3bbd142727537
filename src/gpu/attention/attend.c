/* attend.c - flash attention over the positions that a token sees, for any card.
 *
 *   q        [token][head][head_size]
 *   partial  [token][head][split][head_size], with `softmax` beside it; combine.c finishes
 *   grid     splits, KV heads, tokens
 *
 * A work-group takes the query heads that share a KV head, and every splits-th tile of
 * positions, with a running softmax. Which tiles a split gets depends on the token alone, so its
 * bits do too.
 *
 * Bound by arithmetic in prefill: two multiply-adds for each head, position and dimension. In
 * decode a split has few tiles, and is bound by the latency of fetching them. */
#include "gpu/attention/kv.h"

enum { SHARERS = THREADS / ATTEND_TILE, PIECES = MAX_HEAD_SIZE / (SHARERS * VEC8) };

/* A vec8 as it is stored. Fetching is apart from decoding, so that many can be under way. */
FN word_quad kv_fetch(const uint8_t *cell, kv_place place)
{
    if (place.bits == 16)
        return *(const word_quad *)(cell + place.at);
    word_pair bytes = {{0, 0}};
    if (place.bits == 8)
        bytes = *(const word_pair *)(cell + place.at);
    else
        bytes.v[0] = *(const uint32_t *)(cell + place.at);
    word_quad raw = {{bytes.v[0], bytes.v[1], *(const uint16_t *)(cell + place.scale_at), 0}};
    return raw;
}

/* The first or second four values of a fetched vec8 that has a scale, as int8. */
FN uint32_t kv_bytes(int bits, word_quad raw, int half)
{
    return bits == 8 ? raw.v[half] : nibbles_as_bytes(raw.v[0], half);
}

FN void kv_decode(float out[VEC8], int bits, word_quad raw)
{
    if (bits == 16) {
        vec8_of_halves(out, &raw, false);
        return;
    }
    /* With its sign flipped, a byte is the low bits of the float 2^23 + 128 + q. */
    float scale = half_to_float((uint16_t)raw.v[2]), offset = -8388736.0f;
    UNROLL
    for (int i = 0; i < VEC8; i++)
        out[i] = scale * (float_of(pick_bytes(kv_bytes(bits, raw, i / 4) ^ 0x80808080, 0x4b000000,
                                              0x7440 + i % 4)) +
                          offset);
}

/* SHARERS threads fetch the K and V of the work-group's KV head. Pieces past its end repeat the
 * last. */
FN void kv_fetch_cell(const attend_op *op, kv_type type, const uint8_t *cell,
                      word_quad keys[PIECES], word_quad values[PIECES])
{
    int size = op->shape.head_size;
    UNROLL
    for (int p = 0; p < PIECES; p++) {
        int at =
            group_y() * size + MIN(p * KV_GROUP, size - KV_GROUP) + thread_id() % SHARERS * VEC8;
        keys[p] = kv_fetch(cell, kv_locate(type, &op->shape, KV_KEYS, at));
        values[p] = kv_fetch(cell, kv_locate(type, &op->shape, KV_VALUES, at));
    }
}

/* A lane group turns a tile of one head's scores into weights against the running top. Returns the
 * factor for what has been summed so far. */
FN float weigh_pair(float_pair *scores, float *top, float *sum)
{
    float new_top = fmaxf(*top, lanes_max(fmaxf(scores->v[0], scores->v[1]), LANE_GROUP));
    float rescale = quick_exp(*top - new_top);
    UNROLL
    for (int i = 0; i < 2; i++)
        scores->v[i] = quick_exp(scores->v[i] - new_top);
    *sum = fmaf(*sum, rescale, lanes_sum(scores->v[0] + scores->v[1], LANE_GROUP));
    *top = new_top;
    return rescale;
}

/* Queries lie so that the sharers of a position read consecutive quads. */
FN int query_place(int d)
{
    return d / (SHARERS * VEC8) * (SHARERS * VEC8) + d % VEC8 / 4 * (SHARERS * 4) +
           d / VEC8 % SHARERS * 4 + d % 4;
}

/* SHARERS threads take a position: its scores go to `weights`, and its values to shared memory. */
FN void score_tile(kv_type type, const attend_op *op, const uint8_t *cell, bool seen,
                   attend_tiles *m)
{
    const attention_shape *s = &op->shape;
    int place = thread_id() / SHARERS, sharer = thread_id() % SHARERS;
    word_quad raw_keys[PIECES], raw_values[PIECES];
    kv_fetch_cell(op, type, cell, raw_keys, raw_values);
    barrier(); /* the last tile is done with, and the queries are in place */
    float keys[PIECES][VEC8], values[VEC8];
    UNROLL
    for (int p = 0; p < PIECES; p++) {
        kv_decode(keys[p], kv_bits(type, KV_KEYS), raw_keys[p]);
        kv_decode(values, kv_bits(type, KV_VALUES), raw_values[p]);
        vec8_store(m->values[place] + (p * SHARERS + sharer) * VEC8, values);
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
        float score = lanes_sum(sums[0] + sums[1], SHARERS);
        if (!sharer)
            m->weights[h][place] = seen ? score * s->scale : -INFINITY;
    }
    barrier();
}

/* A lane group takes a head, and turns its scores into weights against the running top. */
FN void weigh_tile(attend_tiles *m, bool active, float *top, float *sum)
{
    float *pair = m->weights[thread_id() / LANE_GROUP] + thread_id() % LANE_GROUP * 2;
    float_pair scores = {{active ? pair[0] : 0, active ? pair[1] : 0}};
    m->rescale[thread_id() / LANE_GROUP] = weigh_pair(&scores, top, sum);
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

FN void attend_split(kv_type type, const attend_args *a, int token, token_place place)
{
    attend_tiles *m = (attend_tiles *)smem();
    const attend_op *op = &a->op;
    const attention_shape *s = &op->shape;
    int heads = s->heads / s->kv_heads, first_head = group_y() * heads, d = thread_id();
    int offered = blocks_on_offer(s, place.position), seen = positions_seen(s, place.position);
    float sums[MAX_HEADS_PER_KV], top = -INFINITY, sum = 0;
    UNROLL
    for (int h = 0; h < MAX_HEADS_PER_KV; h++)
        sums[h] =
            h < heads && d < s->head_size
                ? op->q[(size_t)(token * s->heads + first_head + h) * (s->head_size << s->gated) +
                        d]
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
        const uint8_t *cell = cell_to_read(a, place.seq_id, position);
        score_tile(type, op, cell, i < seen, m);
        weigh_tile(m, thread_id() / LANE_GROUP < heads, &top, &sum);
        add_tile(m, heads, sums);
    }

    size_t first_part = (size_t)(group_z() * s->heads + first_head) * a->splits + group_x();
    UNROLL
    for (int h = 0; h < MAX_HEADS_PER_KV; h++)
        if (h < heads && d < s->head_size)
            a->partial[(first_part + (size_t)h * a->splits) * s->head_size + d] = sums[h];
    float_pair softmax = {{top, sum}};
    if (thread_id() / LANE_GROUP < heads && thread_id() % LANE_GROUP == 0)
        ((float_pair *)a->softmax)[first_part + (size_t)(thread_id() / LANE_GROUP) * a->splits] =
            softmax;
}

KERNEL(attend, attend_args, THREADS, 2)
{
    int token = a->first_token + group_z();
    token_place place = a->op.batch.places[token];
    int seen = positions_seen(&a->op.shape, place.position);
    AWAIT_INPUTS();
    if (group_x() * ATTEND_TILE < seen)
        WITH_KV_TYPE(a->op.kv.type, attend_split, a, token, place);
}

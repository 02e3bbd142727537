/* flash.h - what the two kernels of flash attention share.
 *
 *   q        [token][head][head_size]
 *   partial  [token][head][split][head_size], with `softmax` beside it; combine.c finishes
 *   grid     tokens, splits and KV heads, so that what runs at once reads the same head
 *
 * A work-group takes the query heads that share a KV head, as the 16 rows of its products, and
 * every splits-th tile of positions, with a running softmax. Which tiles a split gets depends on
 * the token alone, so its bits do too. Prefill has one split, and writes the output itself.
 *
 * The products are in F16, with float sums. Cells in F16 are exact there, so that rounding the
 * queries and weights would be the only loss. With them, a second product adds the rests: what that
 * rounding has left. */
#pragma once
#include "gpu/attention/kv.h"

/* A work-group's token, and the heads that it takes of it. */
typedef struct {
    const attend_args *a;
    int token, seq_id, offered, seen, heads, size;
} query;

FN query own_query(const attend_args *a)
{
    const attention_shape *s = &a->op.shape;
    int token = a->first_token + group_x();
    token_place place = a->op.batch.places[token];
    query q = {.a = a,
               .token = token,
               .seq_id = place.seq_id,
               .offered = blocks_on_offer(s, place.position),
               .seen = positions_seen(s, place.position),
               .heads = s->heads / s->kv_heads,
               .size = s->head_size};
    return q;
}

/* A thread takes a position. Those past the end repeat the last. */
FN const uint8_t *find_cell(const query *q, int first)
{
    const attention_shape *s = &q->a->op.shape;
    const int32_t *chosen = q->a->chosen + group_x() * s->index_budget;
    int i = MIN(first + thread_id(), q->seen - 1);
    return cell_to_read(q->a, q->seq_id, position_seen(s, q->offered, chosen, i));
}

/* A lane group takes a head. The first `left` scores, in `count` parts, become F16 weights against
 * the running top, in the place of their first part, and the rests go in that of the second. Each
 * thread sums its own. */
FN void weigh(const query *q, tile_scores *parts, int count, float *rescale, int value_bits,
              int left, float *top, float *sum)
{
    int head = thread_id() / LANE_GROUP, place = thread_id() % LANE_GROUP;
    float scores[4] = {0}, peak = *top;
    UNROLL
    for (int p = 0; p < count; p++) {
        float_quad part = ((const float_quad *)parts[p][head])[place];
        UNROLL
        for (int i = 0; i < 4; i++)
            scores[i] = fmaf(part.v[i], q->a->op.shape.scale, scores[i]);
    }
    UNROLL
    for (int i = 0; i < 4; i++) {
        scores[i] = 4 * place + i < left ? scores[i] : -INFINITY;
        peak = fmaxf(peak, scores[i]);
    }
    peak = lanes_max(peak, LANE_GROUP);
    *sum *= rescale[head] = quick_exp(*top - peak);
    *top = peak;
    UNROLL
    for (int i = 0; i < 4; i++)
        *sum += scores[i] = quick_exp(scores[i] - peak);
    word_pair weights, rests;
    UNROLL
    for (int i = 0; i < 2; i++) {
        weights.v[i] = pack_halves(scores[2 * i], scores[2 * i + 1], false);
        rests.v[i] = pack_rests(scores[2 * i], scores[2 * i + 1], weights.v[i], false);
    }
    ((word_pair *)parts[0][head])[place] = weights;
    if (value_bits == 16)
        ((word_pair *)parts[1][head])[place] = rests;
}

/* A lane group takes a head. In prefill it writes the output; in decode, one split of many. */
FN void deliver_head(const query *q, const float *results, float_pair softmax)
{
    const attend_args *a = q->a;
    int own = MIN(thread_id() / LANE_GROUP, q->heads - 1), head = group_z() * q->heads + own;
    size_t part = (size_t)(group_x() * a->op.shape.heads + head) * a->splits + group_y(),
           of_all = (size_t)q->token * a->op.shape.heads + head;
    ROLLED
    for (int first = 0; first < q->size; first += LANE_GROUP * VEC8) {
        int wanted = first + thread_id() % LANE_GROUP * VEC8, col = MIN(wanted, q->size - VEC8);
        bool active = col == wanted && own == thread_id() / LANE_GROUP;
        float v[VEC8], gate[VEC8];
        vec8_load(v, results + own * RESULT_PITCH + col);
        if (a->op.batch.prefill) {
            load_gate(gate, &a->op, of_all, col);
            publish_head(&a->op, of_all, col, v, softmax.v[1], gate, active);
        } else if (active) {
            vec8_store(a->partial + part * q->size + col, v);
            ((float_pair *)a->softmax)[part] = softmax;
        }
    }
}

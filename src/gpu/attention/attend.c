/* attend.c - flash attention (flash.h) in squares, for any card.
 *
 * A tile's keys, and then its values, are decoded to F16 in the same shared memory, while the
 * others are on their way to registers. A thread brings one vec8 of eight positions, so it can turn
 * the values round: their lines are dimensions. For the scores, a warp takes 16 positions and half
 * of the dimensions; for the values, all positions and 32 dimensions.
 *
 * Bound by the products if the card has no matrix unit, or else by decoding and shared memory. */
#include "gpu/attention/flash.h"
#include "gpu/lib/square.h"

enum { POSITIONS_EACH = ATTEND_TILE / (THREADS / WARP), VALUE_SQUARES = 2 };

/* Vec8s as they are stored. If they have a scale, it is the third word. */
typedef struct {
    word_quad of_position[POSITIONS_EACH];
} fetched;

FN attend_tiles *tiles(void)
{
    return (attend_tiles *)smem();
}

/* The lines of a KV_GROUP of values lie as a transposed 8 x 8, so that stores use all banks. This
 * is the line of a dimension, and the dimension of a line. */
FN int transposed(int i)
{
    return (i & -KV_GROUP) | (i & 7) << 3 | (i >> 3 & 7);
}

/* A lane group takes a head. Heads past the last repeat it. */
FN void store_queries(const query *q, bool with_rests)
{
    const attention_shape *s = &q->a->op.shape;
    int own = thread_id() / LANE_GROUP;
    int head = q->token * s->heads + group_z() * q->heads + MIN(own, q->heads - 1);
    for (int vec = thread_id() % LANE_GROUP; vec * VEC8 < q->size; vec += LANE_GROUP) {
        float v[VEC8];
        vec8_load(v, q->a->op.q + (size_t)head * (q->size << s->gated) + vec * VEC8);
        word_quad rounded = vec8_to_halves(v), rests;
        UNROLL
        for (int i = 0; i < 4; i++)
            rests.v[i] = pack_rests(v[2 * i], v[2 * i + 1], rounded.v[i], false);
        ((word_quad *)tiles()->queries[0][own])[vec] = rounded;
        if (with_rests)
            ((word_quad *)tiles()->queries[1][own])[vec] = rests;
    }
}

/* Vec8s past the end of the head are copies of the last. */
FN void fetch(fetched *f, const query *q, kv_type type, kv_part part)
{
    int col = MIN(warp_lane() * VEC8, q->size - VEC8);
    kv_place place = kv_locate(type, &q->a->op.shape, part, group_z() * q->size + col);
    UNROLL
    for (int p = 0; p < POSITIONS_EACH; p++) {
        const uint8_t *cell = tiles()->cells[warp_id() * POSITIONS_EACH + p];
        word_quad *to = &f->of_position[p];
        if (place.bits == 16) {
            *to = *(const word_quad *)(cell + place.at);
            continue;
        }
        word_pair bytes = {{0, 0}};
        if (place.bits == 8)
            bytes = *(const word_pair *)(cell + place.at);
        else
            bytes.v[0] = *(const uint32_t *)(cell + place.at);
        word_quad raw = {{bytes.v[0], bytes.v[1], *(const uint16_t *)(cell + place.scale_at), 0}};
        *to = raw;
    }
}

FN word_quad decode(int bits, word_quad raw)
{
    if (bits == 16)
        return raw;
    word_quad halves;
    UNROLL
    for (int i = 0; i < 4; i++)
        halves.v[i] = scale_bytes(bits == 8 ? raw.v[i / 2] : nibbles_as_bytes(raw.v[0], i / 2),
                                  i % 2 * 2, i % 2 * 2 + 1, raw.v[2] * 0x10001);
    return halves;
}

FN void store_keys(const fetched *f, int bits)
{
    UNROLL
    for (int p = 0; p < POSITIONS_EACH; p++)
        ((word_quad *)tiles()->keys[warp_id() * POSITIONS_EACH + p])[warp_lane()] =
            decode(bits, f->of_position[p]);
}

FN void store_values(const fetched *f, int bits)
{
    word_quad lines[VEC8];
    UNROLL
    for (int p = 0; p < POSITIONS_EACH; p += 2) {
        word_quad even = decode(bits, f->of_position[p]), odd = decode(bits, f->of_position[p + 1]);
        UNROLL
        for (int i = 0; i < VEC8; i++)
            lines[i].v[p / 2] = pick_bytes(even.v[i / 2], odd.v[i / 2], i % 2 ? 0x7632 : 0x5410);
    }
    UNROLL
    for (int i = 0; i < VEC8; i++)
        ((word_quad *)tiles()->values[transposed(warp_lane() * VEC8) + transposed(i)])[warp_id()] =
            lines[i];
}

/* `rows` are the queries or the weights, and then their rests. */
FN void add_products(bool with_rests, float sums[SQUARE_EACH], const square_rows rows[2],
                     const square_tokens *cells)
{
    if (with_rests)
        square_f16_two(sums, rows, cells);
    else
        square_f16(sums, rows, cells);
}

FN void score_keys(const query *q, bool with_rests, int left)
{
    attend_tiles *t = tiles();
    int first = warp_id() / SCORE_PARTS * SQUARE, part = warp_id() % SCORE_PARTS;
    float scores[SQUARE_EACH] = {0};
    if (first >= left)
        return;
    ROLLED
    for (int done = 0; done < q->size; done += SQUARE_DEPTH) {
        int at = part * q->size + done;
        square_rows queries[2];
        square_tokens keys;
        UNROLL
        for (int k = 0; k <= (int)with_rests; k++)
            square_rows_load(&queries[k], t->queries[k][0] + at, HEAD_PITCH);
        square_tokens_load(&keys, t->keys[first] + at, HEAD_PITCH);
        add_products(with_rests, scores, queries, &keys);
    }
    UNROLL
    for (int i = 0; i < SQUARE_EACH; i += 2) {
        float_pair pair = {{scores[i], scores[i + 1]}};
        *(float_pair *)&t->scores[part][square_row(i)][first + square_token(i)] = pair;
    }
}

FN int first_line_of(int square)
{
    return (warp_id() * VALUE_SQUARES + square) * SQUARE;
}

FN void add_values(bool with_rests, int left, float sums[VALUE_SQUARES][SQUARE_EACH])
{
    const attend_tiles *t = tiles();
    UNROLL
    for (int i = 0; i < VALUE_SQUARES * SQUARE_EACH; i++)
        sums[i / SQUARE_EACH][i % SQUARE_EACH] *= t->rescale[square_row(i % SQUARE_EACH)];
    ROLLED
    for (int at = 0; at < 2 * MIN(left, ATTEND_TILE); at += SQUARE_DEPTH) {
        square_rows weights[2];
        UNROLL
        for (int k = 0; k <= (int)with_rests; k++)
            square_rows_load(&weights[k], (const uint8_t *)t->scores[k] + at, sizeof **t->scores);
        UNROLL
        for (int s = 0; s < VALUE_SQUARES; s++) {
            square_tokens values;
            square_tokens_load(&values, t->values[first_line_of(s)] + at, sizeof *t->values);
            add_products(with_rests, sums[s], weights, &values);
        }
    }
}

/* Leaves the weighted sums of values in `results`. Returns the lane group's top and sum. */
FN float_pair attend(kv_type type, const query *q)
{
    attend_tiles *t = tiles();
    bool with_rests = type == KV_FP16;
    int first = group_y() * ATTEND_TILE, stride = q->a->splits * ATTEND_TILE;
    float sums[VALUE_SQUARES][SQUARE_EACH] = {{0}}, top = -INFINITY, sum = 0;
    fetched keys, values;
    if (thread_id() < ATTEND_TILE)
        t->cells[thread_id()] = find_cell(q, first);
    store_queries(q, with_rests);
    barrier();
    fetch(&keys, q, type, KV_KEYS);
    ROLLED
    for (; first < q->seen; first += stride) {
        bool more = first + stride < q->seen, finds = more && thread_id() < ATTEND_TILE;
        int left = q->seen - first;
        fetch(&values, q, type, KV_VALUES);
        store_keys(&keys, kv_bits(type, KV_KEYS));
        const uint8_t *next = finds ? find_cell(q, first + stride) : NULL;
        barrier();
        score_keys(q, with_rests, left);
        if (finds)
            t->cells[thread_id()] = next;
        barrier();
        store_values(&values, kv_bits(type, KV_VALUES));
        if (more)
            fetch(&keys, q, type, KV_KEYS);
        weigh(q, t->scores, SCORE_PARTS, t->rescale, kv_bits(type, KV_VALUES), left, &top, &sum);
        barrier();
        if (first_line_of(0) < q->size)
            add_values(with_rests, left, sums);
        barrier();
    }
    UNROLL
    for (int n = 0; n < VALUE_SQUARES * SQUARE_EACH; n++) {
        int s = n / SQUARE_EACH, i = n % SQUARE_EACH;
        t->results[square_row(i)][transposed(first_line_of(s) + square_token(i))] = sums[s][i];
    }
    float_pair softmax = {{top, lanes_sum(sum, LANE_GROUP)}};
    barrier();
    return softmax;
}

KERNEL(attend, attend_args, THREADS, 1)
{
    query q = own_query(a);
    AWAIT_INPUTS();
    if (group_y() * ATTEND_TILE < q.seen)
        deliver_head(&q, tiles()->results[0], WITH_KV_TYPE(a->op.kv.type, attend, &q));
}

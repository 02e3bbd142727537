/* attend_tiled.c - attend.c on tile instructions, in f16 with float sums. The heads that share a KV
 * head are the 16 rows of a tile, and each of four sub-groups has their queries in registers.
 *
 * Cells are copied to local memory as they are stored, and decoded on the way to a product. For the
 * scores a sub-group takes 16 positions; for the values, all positions and KV_GROUP dimensions. The
 * next keys arrive while values are added, and the next values while keys are scored. A prompt is
 * bound by those copies. */
#include "gpu/kernels/kv.h"

#if MATRIX_TILES
enum { STEPS = MAX_HEAD_SIZE / 16, COLUMN_TILES = KV_GROUP / 8, RESULT_PITCH = MAX_HEAD_SIZE + 4 };

/* The grid is rows, splits and KV heads, so that what runs at once reads the same head. */
typedef struct {
    const attend_args *a;
    attend_halves *m;
    int row, slot, offered, seen, heads, size;
} query;

/* The keys or the values of a tile. A row is one head's bytes, and then the 32 around its scales.
 */
typedef struct {
    uint8_t *rows;
    kv_place head;
    int bits, pitch;
} stored;

/* Of the two heads that a lane has in every tile. */
typedef struct {
    float top[2], sum[2], values[COLUMN_TILES][4];
} running;

FN int lane_row(void)
{
    return thread_id() % LANES / 4;
}

FN stored stored_at(uint8_t *rows, kv_type type, kv_part part, const query *q)
{
    stored s = {rows, kv_locate(type, &q->a->op.shape, part, group_z() * q->size),
                kv_bits(type, part), STORED_PITCH(kv_bits(type, part))};
    return s;
}

/* A thread takes a position. Those past the end repeat the last. */
FN const uint8_t *find_cell(const query *q, int first)
{
    const attention_shape *s = &q->a->op.shape;
    const int32_t *chosen = q->a->chosen + group_x() * s->index_budget;
    int i = MIN(first + thread_id(), q->seen - 1);
    return cell_to_read(q->a, q->slot, position_seen(s, q->offered, chosen, i));
}

FN void start_copies(stored s, const query *q)
{
    enum { AT_ONCE = 4 };
    int row_bytes = kv_value_bytes(s.bits, MAX_HEAD_SIZE), apart = HALVES_THREADS * 16 / row_bytes;
    int at = thread_id() * 16 % row_bytes, first = thread_id() * 16 / row_bytes;
    UNROLL
    for (int row = 0; row < HALVES_TILE; row += AT_ONCE * apart) {
        const uint8_t *cells[AT_ONCE];
        UNROLL
        for (int i = 0; i < AT_ONCE; i++)
            cells[i] = q->m->cells[first + row + i * apart];
        UNROLL
        for (int i = 0; i < AT_ONCE; i++)
            if (at < kv_value_bytes(s.bits, q->size))
                copy_start16(s.rows + (first + row + i * apart) * s.pitch + at,
                             cells[i] + (s.head.at + at));
    }
    int row = thread_id() % HALVES_TILE, lead = s.head.scale_at & 15;
    at = thread_id() / HALVES_TILE * 16;
    if (s.bits < 16 && at < lead + kv_scale_bytes(s.bits, q->size))
        copy_start16(s.rows + row * s.pitch + row_bytes + at,
                     q->m->cells[row] + (s.head.scale_at - lead + at));
    copies_commit();
}

FN uint32_t scale_of(stored s, int row, int offset)
{
    offset += kv_value_bytes(s.bits, MAX_HEAD_SIZE) + (s.head.scale_at & 15);
    return s.bits == 16 ? 0 : *(const uint16_t *)(s.rows + row * s.pitch + offset);
}

/* A word's i-th pair of values in f16. The bytes of a pair are neighbours, or two apart. */
FN uint32_t decode(int bits, uint32_t word, int i, int apart, uint32_t scales)
{
    int first = apart == 1 ? i % 2 * 2 : i % 2;
    return bits == 16 ? word
                      : scale_bytes(bits == 8 ? word : nibbles_as_bytes(word, i / 2), first,
                                    first + apart, scales);
}

/* A thread takes two dimensions, and puts them where `decode` puts those of a key. */
FN void store_queries(const query *q, int key_bits, uint8_t *to)
{
    const attention_shape *s = &q->a->op.shape;
    int d = 2 * thread_id(), in_word = 32 / key_bits, step = q->size << s->gated;
    int place = d / (4 * in_word) * (4 * in_word) + d % in_word * 4 + d / in_word % 4 * 2;
    const float *from = q->a->op.q + (size_t)(q->row * s->heads + group_z() * q->heads) * step + d;
    float_pair pairs[MAX_HEADS_PER_KV] = {{{0}}};
    UNROLL
    for (int h = 0; h < MAX_HEADS_PER_KV; h++)
        if (h < q->heads && d < q->size)
            pairs[h] = *(const float_pair *)(from + h * step);
    if (thread_id() < HALVES_TILE)
        q->m->cells[thread_id()] = find_cell(q, group_y() * HALVES_TILE);
    UNROLL
    for (int h = 0; h < MAX_HEADS_PER_KV; h++)
        *(uint32_t *)(to + h * STORED_PITCH(16) + 2 * place) =
            pack_halves(pairs[h].v[0] * s->scale, pairs[h].v[1] * s->scale, false);
}

FN void score_keys(stored keys, int size, uint32_t queries[STEPS][4], float scores[2][4])
{
    int first = thread_id() / LANES * 16, pairs = 16 / keys.bits;
    UNROLL
    for (int step = 0; step < STEPS; step += pairs) {
        uint32_t raw[4];
        if (step % (KV_GROUP / 16) == 0 && step * 16 >= size)
            break;
        tile_load_two(raw, keys.rows + first * keys.pitch + step / pairs * 32, keys.pitch);
        UNROLL
        for (int n = 0; n < 2; n++) {
            uint32_t halves[8] = {0};
            UNROLL
            for (int i = 0; i < 2 * pairs; i++) {
                uint32_t scale = scale_of(keys, first + n * 8 + lane_row(),
                                          kv_scale_bytes(keys.bits, step * 16 + i * 8));
                halves[i] =
                    decode(keys.bits, raw[2 * n + i / pairs], i % pairs, 1, scale * 0x10001);
            }
            UNROLL
            for (int k = 0; k < pairs; k++)
                tile_float(TYPE_F16, scores[n], queries[step + k], halves[2 * k],
                           halves[2 * k + 1]);
        }
    }
}

/* Only the first `left` positions of the tile count. */
FN void share_tops(attend_halves *m, float scores[2][4], int left)
{
    left -= thread_id() / LANES * 16 + thread_id() % 4 * 2;
    UNROLL
    for (int h = 0; h < 2; h++) {
        float top = -INFINITY;
        UNROLL
        for (int i = 0; i < 4; i++) {
            float *score = &scores[i / 2][2 * h + i % 2];
            *score = i / 2 * 8 + i % 2 < left ? *score : -INFINITY;
            top = fmaxf(top, *score);
        }
        m->of_sub_group[lane_row() + 8 * h][thread_id() / LANES] = team_max(top, 4);
    }
}

FN void weigh(attend_halves *m, float scores[2][4], running *r)
{
    UNROLL
    for (int h = 0; h < 2; h++) {
        float_quad tops = *(const float_quad *)m->of_sub_group[lane_row() + 8 * h];
        float top = r->top[h];
        UNROLL
        for (int i = 0; i < 4; i++)
            top = fmaxf(top, tops.v[i]);
        float rescale = quick_exp(r->top[h] - top);
        r->top[h] = top;
        r->sum[h] *= rescale;
        UNROLL
        for (int i = 0; i < 2 * COLUMN_TILES; i++)
            r->values[i / 2][2 * h + i % 2] *= rescale;
        UNROLL
        for (int n = 0; n < 2; n++) {
            float low = quick_exp(scores[n][2 * h] - top),
                  high = quick_exp(scores[n][2 * h + 1] - top);
            r->sum[h] += low + high;
            m->weights[lane_row() + 8 * h][thread_id() / LANES * 8 + n * 4 + thread_id() % 4] =
                pack_halves(low, high, false);
        }
    }
}

FN void add_values(stored values, const attend_halves *m, running *r)
{
    int bits = values.bits, pairs = 16 / bits, first = thread_id() / LANES * KV_GROUP;
    UNROLL
    for (int k = 0; k < HALVES_TILE; k += 16) {
        uint32_t weights[4], scales[2][2], raw[4];
        UNROLL
        for (int i = 0; i < 4; i++) {
            int row = k + i % 2 * 8 + thread_id() % 4 * 2;
            int offset = kv_scale_bytes(bits, first) + kv_scale_bytes(bits, i / 2 * NIBBLE_GROUP);
            scales[i / 2][i % 2] = scale_of(values, row, offset) | scale_of(values, row + 1, offset)
                                                                       << 16;
        }
        tile_load(weights, (const uint8_t *)m->weights + 2 * k, sizeof *m->weights);
        UNROLL
        for (int n = 0; n < COLUMN_TILES; n++) {
            int piece = n / pairs;
            if (n % (2 * pairs) == 0)
                tile_load_turned(
                    raw, values.rows + k * values.pitch + kv_value_bytes(bits, first) + piece * 16,
                    values.pitch);
            tile_float(TYPE_F16, r->values[n], weights,
                       decode(bits, raw[piece % 2 * 2], n % pairs, 2, scales[n / 4][0]),
                       decode(bits, raw[piece % 2 * 2 + 1], n % pairs, 2, scales[n / 4][1]));
        }
    }
}

/* Undoes the order in which `add_values` has the dimensions. */
FN void store_results(const running *r, int bits, attend_halves *m, float *results)
{
    int pairs = 16 / bits;
    results += lane_row() * RESULT_PITCH + thread_id() / LANES * KV_GROUP;
    UNROLL
    for (int n = 0; n < COLUMN_TILES; n++) {
        int d = (n / pairs * 4 + thread_id() % 4) * 2 * pairs + n % pairs / 2 * 4 + n % pairs % 2;
        UNROLL
        for (int i = 0; i < 4; i++)
            results[i / 2 * 8 * RESULT_PITCH + d + i % 2 * MIN(pairs, 2)] = r->values[n][i];
    }
    UNROLL
    for (int h = 0; h < 2; h++) {
        m->of_sub_group[lane_row() + 8 * h][thread_id() / LANES] = team_sum(r->sum[h], 4);
        m->tops[lane_row() + 8 * h] = r->top[h];
    }
}

FN void attend(kv_type type, const query *q)
{
    attend_halves *m = q->m;
    stored keys = stored_at((uint8_t *)(m + 1), type, KV_KEYS, q);
    stored values = stored_at(keys.rows + HALVES_TILE * keys.pitch, type, KV_VALUES, q);
    running r = {{-INFINITY, -INFINITY}, {0}, {{0}}};
    uint32_t queries[STEPS][4];
    store_queries(q, keys.bits, values.rows);
    barrier();
    start_copies(keys, q);
    UNROLL
    for (int step = 0; step < STEPS; step++)
        tile_load(queries[step], values.rows + step * 32, STORED_PITCH(16));

    int stride = q->a->splits * HALVES_TILE;
    ROLLED
    for (int first = group_y() * HALVES_TILE; first < q->seen; first += stride) {
        bool more = first + stride < q->seen, finds = more && thread_id() < HALVES_TILE;
        float scores[2][4] = {{0}};
        barrier();
        start_copies(values, q);
        const uint8_t *next = finds ? find_cell(q, first + stride) : NULL;
        copies_await(1);
        barrier();
        score_keys(keys, q->size, queries, scores);
        share_tops(m, scores, q->seen - first);
        if (finds)
            m->cells[thread_id()] = next;
        barrier();
        if (more)
            start_copies(keys, q);
        else
            copies_commit();
        weigh(m, scores, &r);
        copies_await(1);
        barrier();
        if (thread_id() / LANES * KV_GROUP < q->size)
            add_values(values, m, &r);
    }
    barrier();
    store_results(&r, values.bits, m, (float *)(m + 1));
    barrier();
}

/* A sub-group takes a head. A prompt's row is then done; a window's is one split of many. */
FN void deliver_heads(const query *q)
{
    const attend_args *a = q->a;
    int col = MIN(thread_id() % LANES * STRIP, q->size - STRIP), heads = a->op.shape.heads;
    bool active = thread_id() % LANES * STRIP < q->size;
    ROLLED
    for (int h = thread_id() / LANES; h < q->heads; h += HALVES_THREADS / LANES) {
        int head = group_z() * q->heads + h;
        float_quad sums = *(const float_quad *)q->m->of_sub_group[h];
        float_pair softmax = {{q->m->tops[h], (sums.v[0] + sums.v[1]) + (sums.v[2] + sums.v[3])}};
        float v[STRIP], gate[STRIP];
        strip_load(v, (const float *)(q->m + 1) + h * RESULT_PITCH + col);
        if (a->op.rows.prompt) {
            load_gate(gate, &a->op, (size_t)q->row * heads + head, col);
            publish_head(&a->op, (size_t)q->row * heads + head, col, v, softmax.v[1], gate, active);
        } else if (active) {
            size_t part = (size_t)(group_x() * heads + head) * a->splits + group_y();
            strip_store(a->partial + part * q->size + col, v);
            ((float_pair *)a->softmax)[part] = softmax;
        }
    }
}
#endif

KERNEL(attend_tiled, attend_args, HALVES_THREADS, 3)
{
#if MATRIX_TILES
    const attention_shape *s = &a->op.shape;
    int row = a->first_row + group_x();
    row_place place = a->op.rows.places[row];
    query q = {a,
               (attend_halves *)local_memory(),
               row,
               place.slot,
               blocks_on_offer(s, place.position),
               positions_seen(s, place.position),
               s->heads / s->kv_heads,
               s->head_size};
    AWAIT_INPUTS();
    if (group_y() * HALVES_TILE >= q.seen)
        return;
    WITH_KV_TYPE(a->op.kv.type, attend, &q);
    deliver_heads(&q);
#endif
}

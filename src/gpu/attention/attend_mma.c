/* attend_mma.c - flash attention (flash.h) on tensor cores, with asynchronous copies.
 *
 * Cells are copied to shared memory as they are stored, and decoded on the way to an mma. For
 * the scores, a sub-group takes half of the positions and KV_GROUP dimensions; for the values,
 * all positions and 32 dimensions. The next keys arrive while values are added, and the next
 * values while keys are scored. Prefill is bound by those copies. Decode runs through the code
 * once, and is bound by its length. */
#include "gpu/attention/flash.h"

#if COMPILES(FEATURE_MMA_F16 | FEATURE_ASYNC_COPY)
enum { STEPS = KV_GROUP / 16, COLUMN_TILES = 4 };

/* The keys or the values of a tile. A row is one head's bytes, and then the words of its scales. */
typedef struct {
    uint8_t *rows;
    kv_place head;
    int bits, pitch;
} stored;

/* A sub-group's queries: a tile for each 16 dimensions. */
typedef struct {
    uint32_t rounded[STEPS][4], rests[STEPS][4];
} query_tiles;

FN attend_mma_tiles *tiles(void)
{
    return (attend_mma_tiles *)smem();
}

FN int lane_row(void)
{
    return thread_id() % LANES / 4;
}

FN stored stored_at(uint8_t *rows, kv_type type, kv_part part, const query *q)
{
    stored s = {.rows = rows,
                .head = kv_locate(type, &q->a->op.shape, part, group_z() * q->size),
                .bits = kv_bits(type, part),
                .pitch = STORED_PITCH(kv_bits(type, part))};
    return s;
}

/* Eight threads take 128 bytes at a time. */
FN void start_copies(stored s, const query *q)
{
    int row_bytes = kv_value_bytes(s.bits, MAX_HEAD_SIZE), at = thread_id() % 8 * 16;
    UNROLL
    for (int half = 0; half < 2; half++) {
        int row = thread_id() / 8 + half * THREADS / 8;
        const uint8_t *from = tiles()->cells[row] + (s.head.at + at);
        UNROLL
        for (int line = 0; line < row_bytes; line += LINE)
            if (at + line < kv_value_bytes(s.bits, q->size))
                copy_start16(s.rows + row * s.pitch + at + line, from + line);
    }
    int row = thread_id() / 4, word = thread_id() % 4 * 4, lead = s.head.scale_at & 3;
    if (s.bits < 16 && word < lead + kv_scale_bytes(s.bits, q->size))
        copy_start4(s.rows + row * s.pitch + row_bytes + word,
                    tiles()->cells[row] + (s.head.scale_at - lead + word));
    copies_commit();
}

FN uint32_t scale_of(stored s, int row, int offset)
{
    offset += kv_value_bytes(s.bits, MAX_HEAD_SIZE) + (s.head.scale_at & 3);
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

/* In the order in which `decode` has the dimensions of a key. Heads past the last repeat it. */
FN void load_queries(const query *q, int key_bits, query_tiles *queries)
{
    const attention_shape *s = &q->a->op.shape;
    int pairs = 16 / key_bits, first = MIN(thread_id() / LANES / 2 * KV_GROUP, q->size - KV_GROUP);
    UNROLL
    for (int h = 0; h < 2; h++) {
        int head =
            q->token * s->heads + group_z() * q->heads + MIN(lane_row() + 8 * h, q->heads - 1);
        const float_pair *from =
            (const float_pair *)(q->a->op.q + (size_t)head * (q->size << s->gated) + first) +
            thread_id() % 4 * pairs;
        UNROLL
        for (int i = 0; i < 2 * STEPS; i++) {
            float_pair pair = from[i / pairs * 4 * pairs + i % pairs];
            uint32_t word = pack_halves(pair.v[0], pair.v[1], false);
            queries->rounded[i / 2][i % 2 * 2 + h] = word;
            queries->rests[i / 2][i % 2 * 2 + h] = pack_rests(pair.v[0], pair.v[1], word, false);
        }
    }
}

/* Sixteen positions, from `first` on. */
FN void score_keys(stored keys, int first, int group, const query_tiles *queries,
                   float scores[2][4])
{
    int bits = keys.bits, pairs = 16 / bits;
    const uint8_t *rows = keys.rows + first * keys.pitch + group * kv_value_bytes(bits, KV_GROUP);
    uint32_t scales[2][2];
    UNROLL
    for (int i = 0; i < 4; i++)
        scales[i / 2][i % 2] = 0x10001 * scale_of(keys, first + i / 2 * 8 + lane_row(),
                                                  group * kv_scale_bytes(bits, KV_GROUP) +
                                                      kv_scale_bytes(bits, i % 2 * NIBBLE_GROUP));
    UNROLL
    for (int step = 0; step < STEPS; step += pairs) {
        uint32_t raw[4];
        tile_load_two(raw, rows + step / pairs * 32, keys.pitch);
        UNROLL
        for (int n = 0; n < 2; n++) {
            UNROLL
            for (int i = 0; i < 2 * pairs; i += 2) {
                uint32_t scale = scales[n][(step + i / 2) / 2];
                mma_float(TYPE_F16, scores[n], queries->rounded[step + i / 2],
                          decode(bits, raw[2 * n + i / pairs], i % pairs, 1, scale),
                          decode(bits, raw[2 * n + (i + 1) / pairs], (i + 1) % pairs, 1, scale));
            }
            if (bits == 16)
                mma_float(TYPE_F16, scores[n], queries->rests[step], raw[2 * n], raw[2 * n + 1]);
        }
    }
}

FN void score_part(stored keys, const query *q, const query_tiles *queries)
{
    int group = thread_id() / LANES / 2;
    ROLLED
    for (int first = thread_id() / LANES % 2 * 16; first < ATTEND_TILE; first += 32) {
        float scores[2][4] = {{0}};
        if (group * KV_GROUP < q->size)
            score_keys(keys, first, group, queries, scores);
        float *to = tiles()->scores[group][lane_row()] + first + thread_id() % 4 * 2;
        UNROLL
        for (int i = 0; i < 4; i++) {
            float_pair pair = {{scores[i / 2][i % 2 * 2], scores[i / 2][i % 2 * 2 + 1]}};
            *(float_pair *)(to + i % 2 * 8 * COUNT_OF(tiles()->scores[0][0]) + i / 2 * 8) = pair;
        }
    }
}

FN void add_values(stored values, const attend_mma_tiles *m, float sums[COLUMN_TILES][4])
{
    int bits = values.bits, pairs = 16 / bits, first = thread_id() / LANES * 32;
    UNROLL
    for (int i = 0; i < 4 * COLUMN_TILES; i++)
        sums[i / 4][i % 4] *= m->rescale[lane_row() + i % 4 / 2 * 8];
    ROLLED
    for (int k = 0; k < ATTEND_TILE; k += 16) {
        uint32_t weights[4], rests[4], scales[2], raw[4] = {0};
        UNROLL
        for (int i = 0; i < 2; i++) {
            int row = k + i * 8 + thread_id() % 4 * 2, offset = kv_scale_bytes(bits, first);
            scales[i] = scale_of(values, row, offset) | scale_of(values, row + 1, offset) << 16;
        }
        tile_load(weights, (const uint8_t *)m->scores + 2 * k, sizeof **m->scores);
        if (bits == 16)
            tile_load(rests, (const uint8_t *)m->scores[1] + 2 * k, sizeof **m->scores);
        UNROLL
        for (int n = 0; n < COLUMN_TILES; n++) {
            int piece = n / pairs;
            if (n % (2 * pairs) == 0)
                tile_load_transposed(
                    raw, values.rows + k * values.pitch + kv_value_bytes(bits, first) + piece * 16,
                    values.pitch);
            mma_float(TYPE_F16, sums[n], weights,
                      decode(bits, raw[piece % 2 * 2], n % pairs, 2, scales[0]),
                      decode(bits, raw[piece % 2 * 2 + 1], n % pairs, 2, scales[1]));
            if (bits == 16)
                mma_float(TYPE_F16, sums[n], rests, raw[n % 2 * 2], raw[n % 2 * 2 + 1]);
        }
    }
}

/* Undoes the order in which `add_values` has the dimensions. */
FN void store_results(float sums[COLUMN_TILES][4], int bits, float *results)
{
    int pairs = 16 / bits;
    results += lane_row() * RESULT_PITCH + thread_id() / LANES * 32 + thread_id() % 4 * 2 * pairs;
    UNROLL
    for (int n = 0; n < COLUMN_TILES; n++) {
        int d = n / pairs * 8 * pairs + n % pairs / 2 * 4 + n % pairs % 2;
        UNROLL
        for (int i = 0; i < 4; i++)
            results[i / 2 * 8 * RESULT_PITCH + d + i % 2 * MIN(pairs, 2)] = sums[n][i];
    }
}

/* Leaves the weighted sums of values where the keys were. Returns the lane group's top and sum. */
FN float_pair attend(kv_type type, const query *q, uint64_t *stamp)
{
    attend_mma_tiles *m = tiles();
    stored keys = stored_at((uint8_t *)(m + 1), type, KV_KEYS, q);
    stored values = stored_at(keys.rows + ATTEND_TILE * keys.pitch, type, KV_VALUES, q);
    int first = group_y() * ATTEND_TILE, stride = q->a->splits * ATTEND_TILE;
    float sums[COLUMN_TILES][4] = {{0}}, top = -INFINITY, sum = 0;
    query_tiles queries;
    if (!q->a->op.shape.index_heads) /* or else the queries were ready two kernels ago */
        await_previous_kernel();
    load_queries(q, keys.bits, &queries);
    AWAIT_INPUTS();
    if (thread_id() < ATTEND_TILE)
        m->cells[thread_id()] = find_cell(q, first);
    barrier();
    start_copies(keys, q);
    ROLLED
    for (; first < q->seen; first += stride) {
        bool more = first + stride < q->seen, finds = more && thread_id() < ATTEND_TILE;
        start_copies(values, q);
        const uint8_t *next = finds ? find_cell(q, first + stride) : NULL;
        copies_await(1);
        barrier();
        score_part(keys, q, &queries);
        if (finds)
            m->cells[thread_id()] = next;
        barrier();
        if (more)
            start_copies(keys, q);
        else
            copies_commit();
        weigh(q, m->scores, MAX_HEAD_SIZE / KV_GROUP, m->rescale, values.bits, q->seen - first,
              &top, &sum);
        copies_await(1);
        barrier();
        if (thread_id() / LANES * 32 < q->size)
            add_values(values, m, sums);
        barrier();
    }
    store_results(sums, values.bits, (float *)(m + 1));
    float_pair softmax = {{top, lanes_sum(sum, LANE_GROUP)}};
    barrier();
    return softmax;
}

/* For the quantised KV types. */
KERNEL(attend_mma, attend_args, THREADS, 3)
{
    query q = own_query(a);
    if (group_y() * ATTEND_TILE < q.seen)
        deliver_head(&q, (const float *)(tiles() + 1),
                     WITH_QUANTISED_KV_TYPE(a->op.kv.type, attend, &q, stamp));
}

/* A work-group takes 84 KiB of shared memory. So a processor holds one on a gaming card and two
 * on an H100, and either leaves registers for the rests. */
KERNEL(attend_mma_f16, attend_args, THREADS, 2)
{
    query q = own_query(a);
    if (group_y() * ATTEND_TILE < q.seen)
        deliver_head(&q, (const float *)(tiles() + 1), attend(KV_FP16, &q, stamp));
}
#endif

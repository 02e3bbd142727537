/* indexer.c - which blocks each token attends to.
 *
 *   index_q     [token][index head][index_size]
 *   block_keys  [block][index_size], in F16
 *   scores      [token][max_blocks]
 *   chosen      [token][index_budget], in ascending order
 *
 * The grids suit the longest context, since a graph cannot change them, and work-groups stride
 * over the blocks that there are. */
#include "gpu/attention/kv.h"
#include "gpu/lib/select.h"

enum {
    BLOCKS_EACH = SCORE_BLOCKS / (THREADS / LANE_GROUP),
    HEADS_AT_ONCE = LANE_GROUP / BLOCKS_EACH
};

/* Puts the token's key in the ring of open keys. kv_append could not, while its other
 * work-groups read that ring. The last work-group does it, since it has the fewest blocks. */
FN void keep_raw_key(const attend_op *op, int token, token_place place, int col)
{
    int size = op->shape.index_size;
    float *ring = (float *)of_sequence(op->open_keys, place.seq_id), key[VEC8];
    if (group_x() < groups_x() - 1 || col >= size || place.after >= INDEX_RING)
        return;
    vec8_load(key, op->index_k + (size_t)token * size + col);
    vec8_store(ring + place.position % INDEX_RING * size + col, key);
}

/* The grid is runs of blocks, and tokens. A lane group scores BLOCKS_EACH blocks, a vec8 to each
 * thread. Bound by reading the keys, once for each token. */
KERNEL(score, attend_args, THREADS, 3)
{
    const attend_op *op = &a->op;
    const attention_shape *s = &op->shape;
    int token = a->first_token + group_y(), col = thread_id() % LANE_GROUP * VEC8,
        size = s->index_size;
    token_place place = op->batch.places[token];
    int offered = op->out.x ? blocks_on_offer(s, place.position) : 0;
    AWAIT_INPUTS();
    keep_raw_key(op, token, place, thread_id() * VEC8);
    for (int base = group_x() * SCORE_BLOCKS; base < offered; base += groups_x() * SCORE_BLOCKS) {
        int first = base + thread_id() / LANE_GROUP * BLOCKS_EACH;
        float key[BLOCKS_EACH][VEC8], score = 0;
        int start = MIN(first, offered - 1);
        const uint16_t *keys = (const uint16_t *)item_of(&op->block_keys, place.seq_id, start);
        UNROLL
        for (int b = 0; b < BLOCKS_EACH; b++)
            vec8_of_halves(
                key[b], keys + MIN(b, offered - 1 - start) * size + MIN(col, size - VEC8), false);
        for (int from = 0; from < s->index_heads; from += HEADS_AT_ONCE) {
            float dots[LANE_GROUP];
            UNROLL
            for (int h = 0; h < HEADS_AT_ONCE; h++) {
                float query[VEC8] = {0};
                if (from + h < s->index_heads && col < size)
                    vec8_load(query,
                              op->index_q + (token * s->index_heads + from + h) * size + col);
                UNROLL
                for (int b = 0; b < BLOCKS_EACH; b++)
                    dots[b * HEADS_AT_ONCE + h] = vec8_dot(query, key[b], 0);
            }
            score += lanes_sum(fmaxf(lanes_sums(dots, LANE_GROUP), 0), HEADS_AT_ONCE);
        }
        int block = first + thread_id() % LANE_GROUP / HEADS_AT_ONCE;
        if (block < offered && thread_id() % HEADS_AT_ONCE == 0)
            a->scores[(size_t)group_y() * a->max_blocks + block] = score;
    }
}

#if COMPILES(FEATURE_MMA_F16)
enum { KEY_QUADS = MAX_INDEX_SIZE / VEC8 / 4 };

/* A lane group takes one head of one token. What does not exist is zero. */
FN void split_queries(const attend_op *op, int first_token, int tokens, index_queries *heads)
{
    const attention_shape *s = &op->shape;
    int token = thread_id() / LANE_GROUP % SCORE_TOKENS, vec = thread_id() % LANE_GROUP;
    ROLLED
    for (int head = thread_id() / LANE_GROUP / SCORE_TOKENS; head < s->index_heads; head += 2) {
        float v[VEC8] = {0};
        if (token < tokens && vec * VEC8 < s->index_size)
            vec8_load(v, op->index_q + vec * VEC8 +
                             ((first_token + token) * s->index_heads + head) * s->index_size);
        UNROLL
        for (int half = 0; half < 2; half++) {
            word_quad tile;
            UNROLL
            for (int i = 0; i < 4; i += 2) {
                float low = v[4 * half + i], high = v[4 * half + i + 1];
                tile.v[i] = pack_halves(low, high, false);
                tile.v[i + 1] = pack_rests(low, high, tile.v[i], false);
            }
            *(word_quad *)heads[head].tiles[vec / 4 * 2 + half][token * 4 + vec % 4] = tile;
        }
    }
}

/* Four lanes share two blocks. Past the last block or column, they repeat it. */
FN void load_keys(const attend_op *op, int seq_id, int block, int offered,
                  word_quad keys[2][KEY_QUADS])
{
    UNROLL
    for (int b = 0; b < 2; b++) {
        const word_quad *key =
            (const word_quad *)item_of(&op->block_keys, seq_id, MIN(block + 8 * b, offered - 1));
        UNROLL
        for (int j = 0; j < KEY_QUADS; j++)
            keys[b][j] = key[MIN(4 * j + thread_id() % 4, op->shape.index_size / VEC8 - 1)];
    }
}

FN void score_head(word_quad keys[2][KEY_QUADS], const index_queries *head, float scores[4])
{
    float dots[2][4] = {{0}};
    UNROLL
    for (int step = 0; step < 2 * KEY_QUADS; step++) {
        word_quad tile = *(const word_quad *)head->tiles[step][thread_id() % LANES];
        UNROLL
        for (int b = 0; b < 2; b++)
            mma_float(TYPE_F16, dots[b], tile.v, keys[b][step / 2].v[step % 2 * 2],
                      keys[b][step / 2].v[step % 2 * 2 + 1]);
    }
    UNROLL
    for (int i = 0; i < 4; i++)
        scores[i] += fmaxf(dots[i / 2][i % 2] + dots[i / 2][i % 2 + 2], 0);
}

/* `score` on tensor cores. A work-group takes a span of a decode step, or SCORE_TOKENS of a
 * prefill, and a sub-group takes 16 blocks. Bound by reading the keys, once for all those
 * tokens. */
KERNEL(score_mma, attend_args, THREADS, 3)
{
    const attend_op *op = &a->op;
    const token_place *places = op->batch.places;
    index_queries *heads = (index_queries *)smem();
    int first = op->batch.prefill ? a->first_token + group_y() * SCORE_TOKENS
                                  : places[group_y()].span_start;
    int tokens = MIN(places[first].after + 1, SCORE_TOKENS),
        own = MIN(thread_id() / LANE_GROUP, tokens - 1);
    token_place place = places[first + own];
    int offered = op->out.x ? blocks_on_offer(&op->shape, place.position - own + tokens - 1) : 0;
    int base = group_x() * SCORE_TILE, token = thread_id() % LANES / 4,
        block = thread_id() / LANES * 16;
    float *out = a->scores + (size_t)(first - a->first_token + token) * a->max_blocks;
    word_quad keys[2][KEY_QUADS];
    if (base >= offered && group_x() && group_x() < groups_x() - 1)
        return;
    AWAIT_INPUTS();
    if (own == thread_id() / LANE_GROUP)
        keep_raw_key(op, first + own, place, thread_id() % LANE_GROUP * VEC8);
    ROLLED
    for (; base < offered; base += groups_x() * SCORE_TILE) {
        float scores[4] = {0};
        load_keys(op, place.seq_id, base + block + token, offered, keys);
        if (base == group_x() * SCORE_TILE) {
            split_queries(op, first, tokens, heads);
            barrier();
        }
        ROLLED
        for (int h = 0; h < op->shape.index_heads; h++)
            score_head(keys, heads + h, scores);
        UNROLL
        for (int i = 0; i < 4; i++) {
            int at = base + block + i / 2 * 8 + thread_id() % 4 * 2 + i % 2;
            if (token < tokens && at < offered)
                out[at] = scores[i];
        }
    }
}
#endif

/* Tells fetch_kv what the token is about to read. */
FN void mark_lines(const attend_op *op, token_place place, int offered, const int32_t *chosen)
{
    uint8_t *wanted = of_sequence(op->kv.wanted, place.seq_id);
    for (int i = thread_id(); i < positions_seen(&op->shape, place.position); i += WIDE_THREADS)
        wanted[position_seen(&op->shape, offered, chosen, i) / KV_LINE] = 1;
}

/* A work-group selects the best blocks of one token. Bound by reading its scores, usually three
 * times. */
KERNEL(choose, attend_args, WIDE_THREADS, 2)
{
    SMEM(select_memory, memory);
    const attention_shape *s = &a->op.shape;
    token_place place = a->op.batch.places[a->first_token + group_x()];
    int offered = blocks_on_offer(s, place.position);
    int32_t *chosen = a->chosen + group_x() * s->index_budget;
    AWAIT_INPUTS();
    if (offered)
        select_best(a->scores + (size_t)group_x() * a->max_blocks, offered, s->index_budget, chosen,
                    memory);
    if (a->op.kv.offloaded && !a->kv_copy)
        mark_lines(&a->op, place, offered, chosen);
}

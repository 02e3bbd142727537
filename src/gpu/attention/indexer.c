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

/* A work-group takes a span of a decode step, or SCORE_TOKENS of a prefill. */
typedef struct {
    int first, tokens, offered; /* to the last token */
    int own;                    /* the lane group's token, of these; past the end it is the last */
    token_place place;          /* of that */
} token_run;

FN token_run own_run(const attend_args *a)
{
    const attend_op *op = &a->op;
    const token_place *places = op->batch.places;
    token_run r;
    r.first = op->batch.prefill ? a->first_token + group_y() * SCORE_TOKENS
                                : places[group_y()].span_start;
    r.tokens = MIN(places[r.first].after + 1, SCORE_TOKENS);
    r.own = MIN(thread_id() / LANE_GROUP, r.tokens - 1);
    r.place = places[r.first + r.own];
    r.offered =
        op->out.x ? blocks_on_offer(&op->shape, r.place.position - r.own + r.tokens - 1) : 0;
    return r;
}

/* Puts the tokens' keys in the ring of open keys. kv_append could not, while its other
 * work-groups read that ring. The last work-group does it, since it has the fewest blocks. */
FN void keep_raw_keys(const attend_op *op, const token_run *r)
{
    int size = op->shape.index_size, col = thread_id() % LANE_GROUP * VEC8;
    float *ring = (float *)of_sequence(op->open_keys, r->place.seq_id), key[VEC8];
    if (r->own != thread_id() / LANE_GROUP || group_x() < groups_x() - 1 || col >= size ||
        r->place.after >= INDEX_RING)
        return;
    vec8_load(key, op->index_k + (size_t)(r->first + r->own) * size + col);
    vec8_store(ring + r->place.position % INDEX_RING * size + col, key);
}

/* Each HEADS_AT_ONCE threads of a lane group return the score of one of its blocks. */
FN float score_token(const attend_op *op, int token, float keys[BLOCKS_EACH][VEC8])
{
    const attention_shape *s = &op->shape;
    int col = thread_id() % LANE_GROUP * VEC8, size = s->index_size;
    float score = 0;
    for (int from = 0; from < s->index_heads; from += HEADS_AT_ONCE) {
        float dots[LANE_GROUP];
        UNROLL
        for (int h = 0; h < HEADS_AT_ONCE; h++) {
            float query[VEC8] = {0};
            if (from + h < s->index_heads && col < size)
                vec8_load(query, op->index_q + (token * s->index_heads + from + h) * size + col);
            UNROLL
            for (int b = 0; b < BLOCKS_EACH; b++)
                dots[b * HEADS_AT_ONCE + h] = vec8_dot(query, keys[b], 0);
        }
        score += lanes_sum(fmaxf(lanes_sums(dots, LANE_GROUP), 0), HEADS_AT_ONCE);
    }
    return score;
}

/* The grid is runs of blocks, and runs of tokens. A lane group holds BLOCKS_EACH keys, a vec8 to
 * each thread, for all the tokens. Bound by the multiply-adds and the sums across lanes. */
KERNEL(score, attend_args, THREADS, 3)
{
    const attend_op *op = &a->op;
    token_run r = own_run(a);
    int size = op->shape.index_size, col = MIN(thread_id() % LANE_GROUP * VEC8, size - VEC8);
    float *out = a->scores + (size_t)(r.first - a->first_token) * a->max_blocks;
    AWAIT_INPUTS();
    keep_raw_keys(op, &r);
    for (int base = group_x() * SCORE_BLOCKS; base < r.offered; base += groups_x() * SCORE_BLOCKS) {
        int first = base + thread_id() / LANE_GROUP * BLOCKS_EACH,
            start = MIN(first, r.offered - 1);
        int block = first + thread_id() % LANE_GROUP / HEADS_AT_ONCE;
        const uint16_t *stored = (const uint16_t *)item_of(&op->block_keys, r.place.seq_id, start);
        float keys[BLOCKS_EACH][VEC8];
        UNROLL
        for (int b = 0; b < BLOCKS_EACH; b++)
            vec8_of_halves(keys[b], stored + MIN(b, r.offered - 1 - start) * size + col, false);
        ROLLED
        for (int t = 0; t < r.tokens; t++) {
            float score = score_token(op, r.first + t, keys);
            if (block < r.offered && thread_id() % HEADS_AT_ONCE == 0)
                out[(size_t)t * a->max_blocks + block] = score;
        }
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

/* `score` on tensor cores. A sub-group takes 16 blocks. Bound by reading the keys. */
KERNEL(score_mma, attend_args, THREADS, 3)
{
    const attend_op *op = &a->op;
    index_queries *heads = (index_queries *)smem();
    token_run r = own_run(a);
    int base = group_x() * SCORE_TILE, token = thread_id() % LANES / 4,
        block = thread_id() / LANES * 16;
    float *out = a->scores + (size_t)(r.first - a->first_token + token) * a->max_blocks;
    word_quad keys[2][KEY_QUADS];
    if (base >= r.offered && group_x() && group_x() < groups_x() - 1)
        return;
    AWAIT_INPUTS();
    keep_raw_keys(op, &r);
    ROLLED
    for (; base < r.offered; base += groups_x() * SCORE_TILE) {
        float scores[4] = {0};
        load_keys(op, r.place.seq_id, base + block + token, r.offered, keys);
        if (base == group_x() * SCORE_TILE) {
            split_queries(op, r.first, r.tokens, heads);
            barrier();
        }
        ROLLED
        for (int h = 0; h < op->shape.index_heads; h++)
            score_head(keys, heads + h, scores);
        UNROLL
        for (int i = 0; i < 4; i++) {
            int at = base + block + i / 2 * 8 + thread_id() % 4 * 2 + i % 2;
            if (token < r.tokens && at < r.offered)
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

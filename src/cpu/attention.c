/* attention.c - queries read the KV cache.
 *
 * Keys and values become floats a tile of positions at a time, once for all the queries that see
 * them: the heads that share a KV head, in neighbouring tokens. A query's arithmetic is its own
 * whatever travels with it, so the work can be cut to suit the number of workers. */
#include <string.h>

#include "cpu/internal.h"
#include "device/kv_lines.h"

enum {
    MOST_QUERIES = 36,
    TILE_FLOATS = 4096,
    KEY_TILE = 64, /* block keys */
};

typedef struct {
    const attend_op *op;
    int item_tokens, head_parts;
} attention;

/* Heads of one KV head in adjacent tokens, each of which sees one position more than the last. */
typedef struct {
    const attend_op *op;
    const cpu_kernels *kernels;
    int token, tokens, head, heads;
    int seq_id, offered, seen; /* `seen` is the last token's */
    const int32_t *chosen;
    float *scores; /* [tokens][heads][seen] */
} queries;

/* A worker's scratch is the heap of cpu_best_of, the chosen blocks, and then scores. */
size_t cpu_attend_scratch(const attention_shape *shape, int context)
{
    int seen = shape->index_heads ? (shape->index_budget + 1) * shape->index_block : context;
    return (size_t)shape->index_budget * (sizeof(uint64_t) + sizeof(int32_t)) +
           MAX((size_t)context, (size_t)seen * MOST_QUERIES) * sizeof(float);
}

/* Zeros fill a query and the keys up to the length that a matmul needs. */
static void score_blocks(const queries *q)
{
    const attention_shape *s = &q->op->shape;
    size_t size = (size_t)s->index_size, cols = ROUND_UP(size, QUANT_GROUP);
    int tile = MIN(KEY_TILE, 1 << q->op->block_keys.shift);
    const float *heads = q->op->index_q + (size_t)q->token * (size_t)s->index_heads * size;
    _Alignas(64) uint16_t padded[KEY_TILE * MAX_INDEX_SIZE] = {0};
    _Alignas(64) float query[MAX_INDEX_SIZE] = {0};
    memset(q->scores, 0, (size_t)q->offered * sizeof *q->scores);
    for (int first = 0; first < q->offered; first += tile) {
        const uint16_t *keys = (const uint16_t *)item_of(&q->op->block_keys, q->seq_id, first);
        int count = MIN(q->offered - first, tile);
        for (size_t b = 0; cols > size && b < (size_t)count; b++)
            memcpy(padded + b * cols, keys + b * size, size * sizeof *keys);
        for (size_t h = 0; h < (size_t)s->index_heads; h++) {
            float dots[KEY_TILE];
            const void *input = memcpy(query, heads + h * size, size * sizeof *heads);
            q->kernels->matmul_part(TYPE_F16, (const uint8_t *)(cols > size ? padded : keys), count,
                                    (int)cols, &input, 1, dots, KEY_TILE, NULL);
            for (int b = 0; b < count; b++)
                q->scores[first + b] += dots[b] > 0 ? dots[b] : 0;
        }
    }
}

static void choose_blocks(const queries *q, uint64_t *heap, int32_t *chosen)
{
    score_blocks(q);
    cpu_best_of(q->scores, q->offered, q->op->shape.index_budget, heap);
    for (int b = 0; b < q->offered; b++) /* the top of the heap is the worst that was chosen */
        if (rank_key(q->scores[b], b) >= heap[0])
            *chosen++ = b;
}

static void load_tile(const queries *q, kv_place head, int first, int count, float *tile)
{
    const attention_shape *s = &q->op->shape;
    const paged all = q->op->kv.vram;
    const uint8_t *cells[TILE_FLOATS / KV_GROUP + KV_AHEAD];
    for (int i = 0; i < count + KV_AHEAD; i++) {
        int position = position_seen(s, q->offered, q->chosen, MIN(first + i, q->seen - 1));
        cells[i] = item_of(&all, q->seq_id, position);
    }
    q->kernels->load_kv(tile, cells, count, head, s->head_size);
}

static int seen_by(const queries *q, int r)
{
    return q->seen - (q->tokens - 1 - r);
}

static void score_keys(const queries *q, kv_place head)
{
    int size = q->op->shape.head_size, n = q->tokens * q->heads;
    _Alignas(64) float tile[TILE_FLOATS];
    const void *inputs[MOST_QUERIES];
    for (int t = 0; t < n; t++)
        inputs[t] = query_of(q->op, q->token + t / q->heads, q->head + t % q->heads);
    for (int first = 0, count; first < q->seen; first += count) {
        count = MIN(q->seen - first, TILE_FLOATS / size);
        load_tile(q, head, first, count, tile);
        q->kernels->matmul_part(TYPE_F32, (const uint8_t *)tile, count, size, inputs, n,
                                q->scores + first, (size_t)q->seen, NULL);
    }
}

/* sums is [tokens][heads][head_size]. What the first token sees, all take together. */
static void add_values(const queries *q, kv_place head, float *sums)
{
    int size = q->op->shape.head_size;
    size_t stride = (size_t)q->seen;
    _Alignas(64) float tile[TILE_FLOATS];
    memset(sums, 0, (size_t)q->tokens * (size_t)q->heads * (size_t)size * sizeof *sums);
    for (int first = 0, count; first < q->seen; first += count) {
        count = MIN(q->seen - first, TILE_FLOATS / size);
        load_tile(q, head, first, count, tile);
        int together = first + count <= seen_by(q, 0) ? q->tokens : 1;
        for (int r = 0; r < q->tokens; r += together) {
            size_t t = (size_t)r * (size_t)q->heads;
            q->kernels->add_weighted(sums + t * (size_t)size, q->scores + t * stride + first,
                                     stride, together * q->heads, tile,
                                     MIN(MAX(seen_by(q, r) - first, 0), count), size);
        }
    }
}

static void attend(const queries *q)
{
    const attention_shape *s = &q->op->shape;
    int size = s->head_size, which = q->head / (s->heads / s->kv_heads), n = q->tokens * q->heads;
    _Alignas(64) float sums[MOST_QUERIES * MAX_HEAD_SIZE];
    float totals[MOST_QUERIES];
    kv_type type = q->op->kv.type;
    score_keys(q, kv_locate(type, s, KV_KEYS, which * size));
    for (int t = 0; t < n; t++)
        totals[t] = q->kernels->exponentiate(q->scores + (size_t)t * (size_t)q->seen, s->scale,
                                             seen_by(q, t / q->heads));
    add_values(q, kv_locate(type, s, KV_VALUES, which * size), sums);
    if (kv_is_rotated(type, KV_VALUES))
        cpu_rotate(sums, n * size);
    for (int t = 0; t < n; t++) {
        int token = q->token + t / q->heads, head = q->head + t % q->heads;
        float *out = q->op->out.x + (size_t)(token * s->heads + head) * (size_t)size;
        float share = 1 / totals[t];
        for (int d = 0; d < size; d++)
            out[d] = sums[t * size + d] * share;
        if (s->gated)
            q->kernels->gate(out, query_of(q->op, token, head) + size, out, size);
    }
}

/* How many tokens from `token` on, up to `most`, can travel together. One that chooses goes alone.
 */
static int tokens_alike(const attend_op *op, int token, int most)
{
    token_place place = op->batch.places[token];
    int tokens = 1;
    while (tokens < MIN(most, place.after + 1) &&
           !blocks_on_offer(&op->shape, place.position + tokens))
        tokens++;
    return tokens;
}

/* The last tokens see most, so they start first. */
static void attend_item(void *context, int item, int worker)
{
    const cpu_call *call = context;
    const attention *a = call->op;
    const attention_shape *s = &a->op->shape;
    int end = a->op->batch.n_tokens - item / a->head_parts * a->item_tokens;
    int part = item % a->head_parts, group = s->heads / s->kv_heads;
    int last_head = pool_cut(s->heads, 1, a->head_parts, part + 1);
    uint64_t *heap = cpu_scratch(call, worker);
    int32_t *chosen = (int32_t *)(heap + s->index_budget);
    queries q = {.op = a->op,
                 .kernels = call->cpu->kernels,
                 .chosen = chosen,
                 .scores = (float *)(chosen + s->index_budget)};
    for (q.token = MAX(end - a->item_tokens, 0); q.token < end; q.token += q.tokens) {
        token_place place = a->op->batch.places[q.token];
        q.tokens = tokens_alike(a->op, q.token, end - q.token);
        q.seq_id = place.seq_id;
        q.offered = blocks_on_offer(s, place.position);
        q.seen = positions_seen(s, place.position + q.tokens - 1);
        if (q.offered)
            choose_blocks(&q, heap, chosen);
        for (q.head = pool_cut(s->heads, 1, a->head_parts, part); q.head < last_head;
             q.head += q.heads) {
            q.heads = MIN(group - q.head % group, last_head - q.head);
            attend(&q);
        }
    }
}

void cpu_attend(device *d, const attend_op *op)
{
    cpu_kv_append(d, op);
    if (!op->out.x)
        return;
    const attention_shape *s = &op->shape;
    int workers = pool_workers(((cpu_device *)d)->workers);
    attention a = {.op = op, .item_tokens = MOST_QUERIES / (s->heads / s->kv_heads)};
    int token_parts = DIV_UP(op->batch.n_tokens, a.item_tokens);
    a.head_parts = MIN(DIV_UP(workers, token_parts), s->heads);
    cpu_parallel(d, &a, token_parts * a.head_parts, attend_item);
}

/* kv_append.c - what attention keeps of each token, and its queries made ready. */
#include "gpu/attention/kv.h"

enum { VEC8S = MAX_HEAD_SIZE / VEC8 / LANE_GROUP };

typedef enum { KEY, VALUE, BLOCK_KEY, QUERY, INDEX_QUERY, NOTHING } head_role;

typedef struct {
    head_role role;
    int index, size;
    const float *from, *norm;
} head_work;

FN head_work find_work(const attend_op *op, int token, token_place place, int item)
{
    const attention_shape *s = &op->shape;
    int size = s->head_size, indexes = s->index_heads > 0;
    head_work w = {.role = NOTHING, .index = item, .size = 0, .from = NULL, .norm = NULL};
    if (w.index < 2 * s->kv_heads) {
        bool key = w.index < s->kv_heads;
        head_work kv = {.role = key ? KEY : VALUE,
                        .index = w.index % s->kv_heads,
                        .size = size,
                        .from = (key ? op->k : op->v) +
                                (size_t)(token * s->kv_heads + w.index % s->kv_heads) * size,
                        .norm = key ? op->k_norm : NULL};
        return kv;
    }
    w.index -= 2 * s->kv_heads + indexes;
    if (w.index < 0) {
        head_work block = {.role = BLOCK_KEY,
                           .index = 0,
                           .size = s->index_size,
                           .from = NULL,
                           .norm = op->index_k_norm};
        return (place.position + 1) % s->index_block ? w : block;
    }
    if (op->out.x && w.index < s->heads) {
        head_work query = {.role = QUERY,
                           .index = w.index,
                           .size = size,
                           .from =
                               op->q + (size_t)(token * s->heads + w.index) * (size << s->gated),
                           .norm = op->q_norm};
        return query;
    }
    w.index -= s->heads;
    if (op->out.x && w.index < s->index_heads) {
        head_work query = {.role = INDEX_QUERY,
                           .index = w.index,
                           .size = s->index_size,
                           .from = op->index_q + (token * s->index_heads + w.index) * s->index_size,
                           .norm = op->index_q_norm};
        return query;
    }
    return w;
}

FN void mean_of_block(float out[VEC8], const attend_op *op, int token, token_place place, int col)
{
    enum { AT_ONCE = 4 };
    const float *ring = (const float *)of_sequence(op->open_keys, place.seq_id);
    int size = op->shape.index_size;
    ROLLED
    for (int oldest = op->shape.index_block - 1; oldest >= 0; oldest -= AT_ONCE) {
        float keys[AT_ONCE][VEC8];
        UNROLL
        for (int k = 0; k < AT_ONCE; k++) {
            int back = MAX(oldest - k, 0);
            vec8_load(keys[k], col + (back <= place.before
                                          ? op->index_k + (size_t)(token - back) * size
                                          : ring + (place.position - back) % INDEX_RING * size));
        }
        UNROLL
        for (int i = 0; i < AT_ONCE * VEC8; i++)
            out[i % VEC8] += i / VEC8 <= oldest ? keys[i / VEC8][i % VEC8] : 0;
    }
    UNROLL
    for (int i = 0; i < VEC8; i++)
        out[i] = quick_divide(out[i], (float)op->shape.index_block);
}

/* A cell is kept in VRAM, in RAM or in both. */
typedef struct {
    uint8_t *vram, *host;
} cell_copies;

#define KEEP(cell, type, at, value)               \
    do {                                          \
        type kept = value;                        \
        if ((cell).vram)                          \
            *(type *)((cell).vram + (at)) = kept; \
        if ((cell).host)                          \
            *(type *)((cell).host + (at)) = kept; \
    } while (0)

/* Rotates the vec8 if its role needs that, and stores a key or a value. Every thread must call it,
 * since neighbours share a scale. */
FN void keep_vec8(kv_type type, const attend_op *op, cell_copies cell, const head_work *w, int col,
                  float v[VEC8])
{
    kv_part part = w->role == VALUE ? KV_VALUES : KV_KEYS;
    kv_place place = kv_locate(type, &op->shape, part, w->index * w->size + col);
    bool stores = w->role <= VALUE && col < w->size;
    if (stores && place.bits == 16)
        KEEP(cell, word_quad, place.at, vec8_to_halves(v));
    if (kv_bits(type, KV_KEYS) == 8) {
        uint32_t peak = lanes_max_bits(vec8_peak(v), KV_GROUP / VEC8);
        if (stores && place.bits == 8) {
            KEEP(cell, word_pair, place.at, vec8_to_int8(v, peak));
            if (col % KV_GROUP == 0)
                KEEP(cell, uint16_t, place.scale_at, float_to_half(group_scale(peak)));
        }
    }
    if (kv_bits(type, KV_VALUES) == 4) {
        kv_rotate(v, place.bits == 4 && (w->role <= VALUE || w->role == QUERY));
        uint32_t extreme = 0;
        UNROLL
        for (int i = 0; i < VEC8; i++)
            extreme = MAX(extreme, extremity(v[i]));
        extreme = lanes_max_bits(extreme, NIBBLE_GROUP / VEC8);
        if (stores && place.bits == 4) {
            KEEP(cell, uint32_t, place.at, to_nibbles(v, extreme));
            if (col % NIBBLE_GROUP == 0)
                KEEP(cell, uint16_t, place.scale_at, float_to_half(nibble_scale(extreme)));
        }
    }
}

typedef struct {
    float heads[THREADS / LANE_GROUP][MAX_HEAD_SIZE], rope_cos_sin[2 * MAX_HEAD_SIZE];
} append_memory;

/* The grid is tokens and runs of heads. A lane group takes one head: it norms it, applies RoPE,
 * and puts it in the cache or, for a query, back in its place. Bound by latency in decode, and
 * by VRAM in prefill. */
KERNEL(kv_append, attend_op, THREADS, 3)
{
    SMEM(append_memory, memory);
    int token = group_x(), lane_group = thread_id() / LANE_GROUP;
    token_place place = a->batch.places[token];
    head_work w = find_work(a, token, place, group_y() * (THREADS / LANE_GROUP) + lane_group);
    float v[VEC8S][VEC8] = {{0}}, norm[VEC8S][VEC8], squares = 0;
    UNROLL
    for (int s = 0; s < VEC8S; s++) {
        int col = (s * LANE_GROUP + thread_id() % LANE_GROUP) * VEC8;
        if (w.norm && col < w.size)
            vec8_load(norm[s], w.norm + col);
    }
    cell_copies cell = {.vram = kv_vram_cell(&a->kv, place.seq_id, place.position),
                        .host = kv_host_cell(&a->kv, place.seq_id, place.position)};
    uint8_t *block_key = w.role == BLOCK_KEY ? item_of(&a->block_keys, place.seq_id,
                                                       place.position / a->shape.index_block)
                                             : NULL;
    for (int i = thread_id(); i < 2 * a->shape.rope_span; i += THREADS)
        memory->rope_cos_sin[i] = a->rope_cos_sin[2 * token * a->shape.rope_span + i];
    AWAIT_INPUTS();

    UNROLL
    for (int s = 0; s < VEC8S; s++) {
        int col = (s * LANE_GROUP + thread_id() % LANE_GROUP) * VEC8;
        if (col < w.size && w.role != BLOCK_KEY)
            vec8_load(v[s], w.from + col);
    }
    if (thread_id() % LANE_GROUP * VEC8 < w.size && w.role == BLOCK_KEY)
        mean_of_block(v[0], a, token, place, thread_id() % LANE_GROUP * VEC8);
    UNROLL
    for (int s = 0; s < VEC8S; s++)
        squares = vec8_dot(v[s], v[s], squares);
    float scale = inverse_rms(lanes_sum(squares, LANE_GROUP), MAX(w.size, 1), a->eps);
    UNROLL
    for (int s = 0; s < VEC8S; s++) {
        int col = (s * LANE_GROUP + thread_id() % LANE_GROUP) * VEC8;
        UNROLL
        for (int i = 0; i < VEC8; i++)
            /* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): loaded above */
            v[s][i] = w.norm && col < w.size ? v[s][i] * scale * norm[s][i] : v[s][i];
        vec8_store(memory->heads[lane_group] + col, v[s]);
    }
    barrier();

    const float *cos_sin = memory->rope_cos_sin + (w.role == BLOCK_KEY) * a->shape.rope_span;
    UNROLL
    for (int s = 0; s < VEC8S; s++) {
        int col = (s * LANE_GROUP + thread_id() % LANE_GROUP) * VEC8;
        bool active = col < w.size;
        if (active && w.role != VALUE && col < a->shape.rope_span) {
            UNROLL
            for (int i = 0; i < VEC8; i++)
                v[s][i] = turned(memory->heads[lane_group], col + i, &a->shape, cos_sin);
        }
        WITH_KV_TYPE(a->kv.type, keep_vec8, a, cell, &w, col, v[s]);
        if (active && w.role == BLOCK_KEY)
            ((word_quad *)block_key)[col / VEC8] = vec8_to_halves(v[s]);
        if (active && w.role >= QUERY)
            vec8_store((float *)w.from + col, v[s]);
    }
}

/* kv_append.c - the first part of attention on the CPU: keys and values go into the cache, and the
 * queries get their norm and RoPE in place. */
#include <string.h>

#include "cpu/internal.h"
#include "device/kv_lines.h"

/* Norms a head, if there are weights, and applies RoPE. `out` may be `head`. */
static void norm_and_rope(const attend_op *op, float *out, const float *head, int size,
                          const float *weights, const float *cos_sin)
{
    if (weights)
        rms_norm(out, head, weights, size, op->eps);
    else if (out != head)
        memcpy(out, head, (size_t)size * sizeof *head);
    int half = op->shape.rope_span / 2;
    int step = op->shape.rope_paired ? 2 : 1, apart = op->shape.rope_paired ? 1 : half;
    for (int j = 0; j < half; j++, out += step) {
        float first = out[0], second = out[apart];
        out[0] = first * cos_sin[j] - second * cos_sin[half + j];
        out[apart] = second * cos_sin[j] + first * cos_sin[half + j];
    }
}

void cpu_rotate(float *head, int size)
{
    for (int apart = 1; apart < KV_GROUP; apart *= 2)
        for (float *low = head; low < head + size; low += 2 * apart)
            for (int i = 0; i < apart; i++) {
                float a = low[i], b = low[apart + i];
                low[i] = a + b;
                low[apart + i] = a - b;
            }
    for (int i = 0; i < size; i++)
        head[i] *= ROTATION_SCALE;
}

static void store_int8(int8_t *to, uint16_t *scales, const float *x, int size)
{
    for (const float *end = x + size; x < end; x += KV_GROUP) {
        uint32_t peak = 0;
        for (int i = 0; i < KV_GROUP; i++)
            peak = MAX(peak, magnitude(x[i]));
        *scales++ = float_to_f16(group_scale(peak));
        for (int i = 0; i < KV_GROUP; i++)
            *to++ = (int8_t)to_int8(x[i], peak);
    }
}

static void store_nibbles(uint32_t *to, uint16_t *scales, const float *head, int size)
{
    float rotated[MAX_HEAD_SIZE];
    cpu_rotate(memcpy(rotated, head, (size_t)size * sizeof *head), size);
    for (const float *x = rotated; x < rotated + size; x += NIBBLE_GROUP) {
        uint32_t extreme = 0;
        for (int i = 0; i < NIBBLE_GROUP; i++)
            extreme = MAX(extreme, extremity(x[i]));
        *scales++ = float_to_f16(nibble_scale(extreme));
        for (int i = 0; i < NIBBLE_GROUP; i += 8)
            *to++ = to_nibbles(x + i, extreme);
    }
}

static void store_head(const attend_op *op, uint8_t *cell, kv_part part, int index,
                       const float *head)
{
    int size = op->shape.head_size;
    kv_place place = kv_locate(op->kv.type, &op->shape, part, index * size);
    uint16_t *scales = (uint16_t *)(cell + place.scale_at);
    if (place.bits == 8)
        store_int8((int8_t *)(cell + place.at), scales, head, size);
    else if (place.bits == 4)
        store_nibbles((uint32_t *)(cell + place.at), scales, head, size);
    else
        for (int i = 0; i < size; i++)
            ((uint16_t *)(cell + place.at))[i] = float_to_f16(head[i]);
}

static void close_block(const attend_op *op, int token, const float *cos_sin)
{
    token_place place = op->batch.places[token];
    int size = op->shape.index_size, block = op->shape.index_block;
    const float *ring = (const float *)of_sequence(op->open_keys, place.seq_id);
    float key[MAX_INDEX_SIZE] = {0};
    for (int i = 0; i < size; i++) {
        for (int back = block - 1; back >= 0; back--)
            key[i] += look_back(op->index_k + i, ring + i, INDEX_RING, size, token, place, back);
        key[i] /= (float)block;
    }
    norm_and_rope(op, key, key, size, op->index_k_norm, cos_sin);
    uint16_t *stored = (uint16_t *)item_of(&op->block_keys, place.seq_id, place.position / block);
    for (int i = 0; i < size; i++)
        stored[i] = float_to_f16(key[i]);
}

static void append_token(void *context, int token, int worker)
{
    (void)worker;
    const attend_op *op = ((cpu_call *)context)->op;
    const attention_shape *s = &op->shape;
    token_place place = op->batch.places[token];
    const float *cos_sin = op->rope_cos_sin + token * 2 * s->rope_span;
    uint8_t *cell = item_of(&op->kv.vram, place.seq_id, place.position);
    float key[MAX_HEAD_SIZE] = {0};
    for (int g = 0; g < s->kv_heads; g++) {
        size_t at = (size_t)(token * s->kv_heads + g) * (size_t)s->head_size;
        norm_and_rope(op, key, op->k + at, s->head_size, op->k_norm, cos_sin);
        store_head(op, cell, KV_KEYS, g, key);
        store_head(op, cell, KV_VALUES, g, op->v + at);
    }
    if (s->index_heads && (place.position + 1) % s->index_block == 0)
        close_block(op, token, cos_sin + s->rope_span);
    for (int h = 0; op->out.x && h < s->heads; h++) {
        float *query = query_of(op, token, h);
        norm_and_rope(op, query, query, s->head_size, op->q_norm, cos_sin);
        if (kv_is_rotated(op->kv.type, KV_KEYS))
            cpu_rotate(query, s->head_size);
    }
    for (int h = 0; op->out.x && h < s->index_heads; h++) {
        float *query = op->index_q + (token * s->index_heads + h) * s->index_size;
        norm_and_rope(op, query, query, s->index_size, op->index_q_norm, cos_sin);
    }
}

void cpu_kv_append(device *d, const attend_op *op)
{
    cpu_parallel(d, op, op->batch.n_tokens, append_token);
    if (op->shape.index_heads)
        cpu_remember(op->batch, op->index_k, op->shape.index_size, op->open_keys, INDEX_RING);
}

/* checkpoint.c - a sequence's state as plain bytes, and back. */
#include <string.h>

#include "device/kv_lines.h"
#include "engine/sequence_state.h"

typedef enum { COUNT, SAVE, LOAD } direction;

typedef struct {
    device *device;
    direction way;
    uint8_t *host;
    size_t bytes;
} transfer;

static void move(transfer *t, uint8_t *on_device, size_t bytes)
{
    device *d = t->device;
    if (t->way == SAVE && bytes)
        d->ops->copy(d, t->host + t->bytes, on_device, bytes);
    if (t->way == LOAD && bytes)
        d->ops->copy(d, on_device, t->host + t->bytes, bytes);
    t->bytes += bytes;
}

static void move_items(transfer *t, paged array, int seq_id, int from, int to)
{
    for (int count; from < to; from += count) {
        count = MIN(to, ((from >> array.shift) + 1) << array.shift) - from;
        move(t, t->way == COUNT ? NULL : item_of(&array, seq_id, from),
             (size_t)count * (size_t)array.item_bytes);
    }
}

/* Layer after layer: the KV entries, then the keys of the blocks that end in the range. */
static size_t move_cells(const engine *e, transfer t, int seq_id, int from, int to)
{
    for (const shard *s = e->shards; s < e->shards + e->n_shards; s++) {
        const kv_cache *kv = &s->kv;
        int block = kv->shape.index_block;
        page_kind cells = t.way != COUNT && kv_is_offloaded(kv, seq_id) ? PAGES_HOST : PAGES_VRAM;
        t.device = s->device;
        for (int layer = 0; layer < kv->shape.layers; layer++) {
            move_items(&t, kv_cache_on_host(kv, cells, layer), seq_id, from, to);
            if (block)
                move_items(&t, kv_cache_on_host(kv, PAGES_KEYS, layer), seq_id, from / block,
                           to / block);
        }
    }
    return t.bytes;
}

/* The n-gram history and then the layers, however they are split. */
static size_t move_recurrent(const engine *e, transfer t, int seq_id)
{
    for (int of_layers = 0; of_layers < 2; of_layers++)
        for (const shard *s = e->shards; s < e->shards + e->n_shards; s++) {
            per_sequence all = s->recurrent.all;
            size_t history = (size_t)(s->recurrent.layers->delta_heads.base - all.base);
            t.device = s->device;
            move(&t, of_sequence(all, seq_id) + (of_layers ? history : 0),
                 of_layers ? all.step - history : history);
        }
    return t.bytes;
}

size_t sequence_cell_bytes(const engine *e, int from, int to)
{
    return move_cells(e, (transfer){.way = COUNT}, 0, from, to);
}

void sequence_save_cells(const sequence *s, int from, int to, void *out)
{
    move_cells(s->engine, (transfer){.way = SAVE, .host = out}, s->seq_id, from, to);
}

bool sequence_make_room(sequence *s, int positions, error *err)
{
    return engine_grow_kv(s->engine, s->seq_id, positions, err);
}

void sequence_load_cells(sequence *s, int from, int to, const void *saved)
{
    move_cells(s->engine, (transfer){.way = LOAD, .host = (uint8_t *)saved}, s->seq_id, from, to);
}

/* The recurrent state is followed by `committed`. */
size_t sequence_recurrent_bytes(const engine *e)
{
    return e->plan.state / (size_t)e->config.n_seqs + sizeof(int);
}

void sequence_save_recurrent(const sequence *s, void *out)
{
    size_t bytes = move_recurrent(s->engine, (transfer){.way = SAVE, .host = out}, s->seq_id);
    memcpy((uint8_t *)out + bytes, &s->committed, sizeof s->committed);
}

void sequence_restore(sequence *s, engine_prompt prompt, int position, const void *recurrent)
{
    transfer t = {.way = LOAD, .host = (uint8_t *)recurrent};
    memcpy(&s->committed, t.host + move_recurrent(s->engine, t, s->seq_id), sizeof s->committed);
    memcpy(s->tokens, prompt.tokens, (size_t)position * sizeof *s->tokens);
    prompt_write_keys(prompt, 0, position, s->keys);
    pictures_set(&s->pictures, prompt.spans, prompt.n_spans);
    s->position = position;
    EACH_SHARD(part, s->engine)
        kv_cache_reload(&part->kv, s->seq_id);
    sequence_drop_pending(s);
}

/* checkpoint.c - a sequence's state as plain bytes, and back. */
#include <string.h>

#include "device/kv_lines.h"
#include "engine/sequence_state.h"

typedef enum { COUNT, SAVE, LOAD } direction;

typedef struct {
    const engine *e;
    direction way;
    uint8_t *host;
    size_t bytes;
} transfer;

static void move(transfer *t, uint8_t *on_device, size_t bytes)
{
    device *d = t->e->device;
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
static size_t move_cells(transfer t, int seq_id, int from, int to)
{
    const attention_shape *a = &t.e->model->shape.attention;
    page_kind cells = t.way != COUNT && kv_is_offloaded(t.e, seq_id) ? PAGES_HOST : PAGES_VRAM;
    for (int layer = 0; layer < t.e->pages.layers; layer++) {
        move_items(&t, kv_cache_on_host(t.e, cells, layer), seq_id, from, to);
        if (a->index_heads)
            move_items(&t, kv_cache_on_host(t.e, PAGES_KEYS, layer), seq_id, from / a->index_block,
                       to / a->index_block);
    }
    return t.bytes;
}

size_t sequence_cell_bytes(const engine *e, int from, int to)
{
    return move_cells((transfer){.e = e, .way = COUNT}, 0, from, to);
}

void sequence_save_cells(const sequence *s, int from, int to, void *out)
{
    move_cells((transfer){.e = s->engine, .way = SAVE, .host = out}, s->seq_id, from, to);
}

bool sequence_load_cells(sequence *s, int from, int to, const void *saved, error *err)
{
    if (!kv_cache_grow(s->engine, s->seq_id, to, err))
        return false;
    move_cells((transfer){.e = s->engine, .way = LOAD, .host = (uint8_t *)saved}, s->seq_id, from,
               to);
    return true;
}

/* The recurrent state is followed by `committed`. */
size_t sequence_recurrent_bytes(const engine *e)
{
    return e->recurrent.step + sizeof(int);
}

void sequence_save_recurrent(const sequence *s, void *out)
{
    transfer t = {.e = s->engine, .way = SAVE, .host = out};
    move(&t, of_sequence(s->engine->recurrent, s->seq_id), s->engine->recurrent.step);
    memcpy(t.host + t.bytes, &s->committed, sizeof s->committed);
}

void sequence_restore(sequence *s, engine_prompt prompt, int position, const void *recurrent)
{
    transfer t = {.e = s->engine, .way = LOAD, .host = (uint8_t *)recurrent};
    move(&t, of_sequence(s->engine->recurrent, s->seq_id), s->engine->recurrent.step);
    memcpy(&s->committed, t.host + t.bytes, sizeof s->committed);
    memcpy(s->tokens, prompt.tokens, (size_t)position * sizeof *s->tokens);
    prompt_write_keys(prompt, 0, position, s->keys);
    s->position = position;
    kv_cache_reload(s->engine, s->seq_id);
    sequence_drop_pending(s);
}

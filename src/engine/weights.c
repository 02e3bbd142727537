#include "engine/weights.h"

#include <stdlib.h>

#include "format/quantize.h"

enum { COPY_BYTES = 1 << 20 };

/* ---- Shapes. A derived matrix has rows but no data. */

static matrix shape_as(matrix w, weight_type type)
{
    return (matrix){NULL, type, w.rows, w.cols, (int)type_bytes(type, (size_t)w.cols)};
}

/* Narrower types are left alone: a second rounding would lose more than it saves. */
static void shape_q4(matrix *w)
{
    if (w->data && (w->type == TYPE_Q8_0 || TYPE_IS_FLOAT(w->type)) && w->cols % QUANT_GROUP == 0)
        *w = shape_as(*w, TYPE_Q4_0);
}

static matrix shape_short_head(const model *m, const derivations *derived)
{
    matrix head = whole_draft_head(&m->outer);
    head.data = NULL;
    head.rows = derived->n_draft_tokens;
    return head;
}

/* Returns the bytes that this saves. */
static size_t shape_hc(hc_weights *m)
{
    matrix *const parts[] = {&m->down, &m->inject, &m->up};
    size_t saved = 0;
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        matrix was = *parts[i];
        if (!was.data || !TYPE_IS_FLOAT(was.type) || was.cols % QUANT_GROUP)
            continue;
        *parts[i] = shape_as(was, TYPE_Q8_0);
        saved += matrix_bytes(was) - matrix_bytes(*parts[i]);
    }
    return saved;
}

size_t weights_saved_by_hc_q8(const model *m)
{
    hc_weights output = m->outer.output_hc;
    size_t saved = shape_hc(&output);
    for (int i = 0; i < m->shape.layers; i++) {
        layer_weights l = m->layers[i];
        saved += shape_hc(&l.attention_hc) + shape_hc(&l.ffn_hc);
    }
    return saved;
}

static outer_weights shape_outer(const model *m, const derivations *derived)
{
    outer_weights outer = m->outer;
    if (derived->draft_q4)
        shape_q4(&outer.draft.join);
    if (derived->hc_q8) {
        shape_hc(&outer.output_hc);
        shape_hc(&outer.draft.output_hc);
    }
    return outer;
}

static layer_weights shape_layer(const model *m, const derivations *derived, int index)
{
    layer_weights l = m->layers[index];
    if (derived->draft_q4 && index == m->shape.layers) {
        shape_q4(&l.attention.q);
        shape_q4(&l.attention.out);
    }
    if (derived->hc_q8) {
        shape_hc(&l.attention_hc);
        shape_hc(&l.ffn_hc);
    }
    return l;
}

static bool needs_room(matrix w, bool has_vram)
{
    return w.data ? has_vram : w.rows > 0;
}

size_t weights_bytes(const model *m, const derivations *derived, bool has_vram)
{
    bump c = {0};
    bump_alloc(&c, matrix_bytes(shape_short_head(m, derived)));
    outer_weights outer = shape_outer(m, derived);
    EACH_MATRIX(w, &outer)
        bump_alloc(&c, needs_room(*w, has_vram) ? matrix_bytes(*w) : 0);
    for (int i = 0; i < model_blocks(m); i++) {
        layer_weights l = shape_layer(m, derived, i);
        EACH_MATRIX(w, &l)
            bump_alloc(&c, needs_room(*w, has_vram) ? matrix_bytes(*w) : 0);
    }
    return c.used;
}

/* ---- Loading */

typedef struct {
    device *device;
    const model *model;
    bump room;
} loader;

static void place(loader *l, matrix *w)
{
    if (!needs_room(*w, l->device->about.has_vram))
        return;
    uint8_t *copy = bump_alloc(&l->room, matrix_bytes(*w));
    if (w->data) {
        mapping_hint(w->data, matrix_bytes(*w), ACCESS_NOW);
        l->device->ops->copy(l->device, copy, w->data, matrix_bytes(*w));
        model_drop_pages(l->model, w->data, matrix_bytes(*w));
    }
    w->data = copy;
}

static bool make_row(matrix to, matrix from, int row, uint8_t *out)
{
    const uint8_t *in = from.data + (size_t)row * (size_t)from.row_bytes;
    float values[8 * QUANT_GROUP];
    for (size_t at = 0; at < (size_t)to.cols; at += COUNT_OF(values)) {
        size_t count = MIN((size_t)to.cols - at, COUNT_OF(values));
        quant_decode(from.type, in + type_bytes(from.type, at), count, values);
        if (!quant_encode(to.type, values, count, out + type_bytes(to.type, at)))
            return false;
    }
    return true;
}

static bool fill(const loader *l, matrix to, matrix from, error *err)
{
    size_t row_bytes = (size_t)to.row_bytes;
    int step = DIV_UP(COPY_BYTES, to.row_bytes);
    uint8_t *rows_made = malloc((size_t)step * row_bytes);
    if (!rows_made)
        return error_set(err, "out of memory while preparing weights");
    bool ok = true;
    for (int first = 0; ok && first < to.rows; first += step) {
        int count = MIN(step, to.rows - first);
        for (int i = 0; ok && i < count; i++)
            ok = make_row(to, from, first + i, rows_made + (size_t)i * row_bytes);
        if (ok)
            l->device->ops->copy(l->device, (uint8_t *)to.data + (size_t)first * row_bytes,
                                 rows_made, (size_t)count * row_bytes);
    }
    free(rows_made);
    model_drop_pages(l->model, from.data, matrix_bytes(from));
    return ok || error_set(err, "%s has a weight that is not finite or too large for %s",
                           l->model->file->path, type_table[to.type].name);
}

/* Places a struct of matrices, which were shaped from those at `source`. */
static bool load(loader *l, matrix *first, matrix *end, const matrix *source, error *err)
{
    for (matrix *w = first; w < end; w++, source++) {
        place(l, w);
        if (w->type != source->type && !fill(l, *w, *source, err))
            return false;
    }
    return true;
}

#define LOAD(l, to, from, err) load(l, (matrix *)(to), (matrix *)((to) + 1), (matrix *)(from), err)

bool weights_load(dense_weights *w, device *d, const model *m, const derivations *derived,
                  arena *memory, error *err)
{
    size_t bytes = weights_bytes(m, derived, d->about.has_vram) + OVERREAD;
    loader l = {.device = d,
                .model = m,
                .room.block = d->ops->alloc(d, MEMORY_DEVICE, bytes, "the dense weights", err)};
    w->layers =
        l.room.block ? ARENA_NEW(memory, layer_weights, (size_t)model_blocks(m), err) : NULL;
    if (!w->layers)
        return false;
    w->short_head = shape_short_head(m, derived);
    place(&l, &w->short_head);
    w->outer = shape_outer(m, derived);
    bool ok = LOAD(&l, &w->outer, &m->outer, err);
    for (int i = 0; ok && i < model_blocks(m); i++) {
        w->layers[i] = shape_layer(m, derived, i);
        ok = LOAD(&l, &w->layers[i], &m->layers[i], err);
    }
    return ok;
}

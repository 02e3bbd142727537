#include "engine/weights.h"

#include <stdlib.h>
#include <string.h>

#include "format/quantize.h"

enum { COPY_BYTES = 1 << 20 };

/* ---- Shapes. A derived matrix has rows but no data. */

static matrix whole_draft_head(const model *m)
{
    return m->outer.draft.output.data ? m->outer.draft.output : m->outer.output;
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
        *parts[i] = (matrix){NULL, TYPE_Q8_0, was.rows, was.cols,
                             (int)type_bytes(TYPE_Q8_0, (size_t)was.cols)};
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
    if (derived->n_draft_tokens) {
        outer.draft.output = whole_draft_head(m);
        outer.draft.output.data = NULL;
        outer.draft.output.rows = derived->n_draft_tokens;
    }
    if (derived->hc_q8) {
        shape_hc(&outer.output_hc);
        shape_hc(&outer.draft.output_hc);
    }
    return outer;
}

static layer_weights shape_layer(const model *m, const derivations *derived, int index)
{
    layer_weights l = m->layers[index];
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
    if (to.type == from.type) {
        memcpy(out, in, (size_t)to.row_bytes);
        return true;
    }
    float values[8 * QUANT_GROUP];
    for (size_t at = 0; at < (size_t)to.cols; at += COUNT_OF(values)) {
        size_t count = MIN((size_t)to.cols - at, COUNT_OF(values));
        quant_decode(from.type, in + type_bytes(from.type, at), count, values);
        if (!quant_encode(to.type, values, count, out + type_bytes(to.type, at)))
            return false;
    }
    return true;
}

/* Row i of `to` is made from row rows[i] of `from`, or without `rows` from row i. */
static bool fill(const loader *l, matrix to, matrix from, const int32_t *rows, error *err)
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
            ok = make_row(to, from, rows ? rows[first + i] : first + i,
                          rows_made + (size_t)i * row_bytes);
        if (ok)
            l->device->ops->copy(l->device, (uint8_t *)to.data + (size_t)first * row_bytes,
                                 rows_made, (size_t)count * row_bytes);
    }
    free(rows_made);
    model_drop_pages(l->model, from.data, matrix_bytes(from));
    return ok || error_set(err, "--hc-q8: %s has a weight that is not finite or too large for Q8_0",
                           l->model->file->path);
}

static bool requantise(const loader *l, const hc_weights *to, const hc_weights *from, error *err)
{
    const matrix *source = (const matrix *)from;
    EACH_MATRIX(w, to) {
        if (w->type != source->type && !fill(l, *w, *source, NULL, err))
            return false;
        source++;
    }
    return true;
}

static bool derive(const loader *l, const dense_weights *w, const derivations *derived, error *err)
{
    const model *m = l->model;
    bool ok = requantise(l, &w->outer.output_hc, &m->outer.output_hc, err) &&
              requantise(l, &w->outer.draft.output_hc, &m->outer.draft.output_hc, err);
    for (int i = 0; ok && i < model_blocks(m); i++)
        ok = requantise(l, &w->layers[i].attention_hc, &m->layers[i].attention_hc, err) &&
             requantise(l, &w->layers[i].ffn_hc, &m->layers[i].ffn_hc, err);
    return ok && (!derived->n_draft_tokens ||
                  fill(l, w->outer.draft.output, whole_draft_head(m), derived->draft_tokens, err));
}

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
    w->outer = shape_outer(m, derived);
    EACH_MATRIX(part, &w->outer)
        place(&l, part);
    for (int i = 0; i < model_blocks(m); i++) {
        w->layers[i] = shape_layer(m, derived, i);
        EACH_MATRIX(part, &w->layers[i])
            place(&l, part);
    }
    return derive(&l, w, derived, err);
}

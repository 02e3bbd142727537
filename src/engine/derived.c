/* derived.c - weights that are made at load from those in the file: a draft head with the rows of
 * one script only, and hyper-connection matrices in Q8_0.
 *
 * They are shaped first, so that the plan counts them and gives them room, and are then written to
 * the device a few rows at a time. No whole copy stays on the host. */
#include <stdlib.h>
#include <string.h>

#include "engine/internal.h"
#include "format/quantize.h"
#include "text/scripts.h"

enum { STAGING_BYTES = 1 << 20 };

static matrix whole_draft_head(const model *m)
{
    return m->outer.draft.output.data ? m->outer.draft.output : m->outer.output;
}

bool derived_choose_tokens(engine *e, error *err)
{
    int vocabulary = e->model->shape.vocabulary;
    if (!e->config.draft_script || !e->model->has_draft)
        return true;
    e->draft_tokens = ARENA_NEW(&e->memory, int32_t, (size_t)vocabulary, err);
    if (!e->draft_tokens)
        return false;
    int count =
        script_tokens(e->tokenizer, e->config.draft_script, vocabulary, e->draft_tokens, err);
    e->plan.draft_tokens = count;
    return count >= TOP_K ||
           (count >= 0 && error_set(err, "--draft-vocab %s leaves only %d tokens of %s",
                                    e->config.draft_script, count, e->model->file->path));
}

/* Returns the bytes that this saves. */
static size_t shape_hc(hc_weights *m)
{
    matrix *const parts[] = {&m->down, &m->inject, &m->up};
    size_t saved = 0;
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        matrix was = *parts[i];
        if (!was.data || !TYPE_IS_FLOAT(was.type) || was.cols % GROUP)
            continue;
        *parts[i] = (matrix){NULL, TYPE_Q8_0, was.rows, was.cols,
                             (int)type_bytes(TYPE_Q8_0, (size_t)was.cols)};
        saved += matrix_bytes(was) - matrix_bytes(*parts[i]);
    }
    return saved;
}

void derived_shape(engine *e)
{
    if (e->draft_tokens) {
        matrix whole = whole_draft_head(e->model);
        e->outer.draft.output =
            (matrix){NULL, whole.type, e->plan.draft_tokens, whole.cols, whole.row_bytes};
    }
    if (!e->config.hc_q8)
        return;
    shape_hc(&e->outer.draft.output_hc);
    e->plan.hc_saved = shape_hc(&e->outer.output_hc);
    for (int i = 0; i < model_blocks(e->model); i++) {
        layer_weights *l = &e->layers[i];
        size_t saved = shape_hc(&l->attention_hc) + shape_hc(&l->ffn_hc);
        e->plan.hc_saved += i < e->model->shape.layers ? saved : 0;
    }
}

static bool make_row(matrix to, matrix from, int row, uint8_t *out)
{
    const uint8_t *in = from.data + (size_t)row * (size_t)from.row_bytes;
    if (to.type == from.type) {
        memcpy(out, in, (size_t)to.row_bytes);
        return true;
    }
    float values[8 * GROUP];
    for (size_t at = 0; at < (size_t)to.cols; at += COUNT_OF(values)) {
        size_t count = MIN((size_t)to.cols - at, COUNT_OF(values));
        quant_decode(from.type, in + type_bytes(from.type, at), count, values);
        if (!quant_encode(to.type, values, count, out + type_bytes(to.type, at)))
            return false;
    }
    return true;
}

/* Row i of `to` is made from row rows[i] of `from`, or without `rows` from row i. */
static bool fill(engine *e, matrix to, matrix from, const int32_t *rows, error *err)
{
    size_t row_bytes = (size_t)to.row_bytes;
    int step = DIV_UP(STAGING_BYTES, to.row_bytes);
    uint8_t *staging = malloc((size_t)step * row_bytes);
    if (!staging)
        return error_set(err, "out of memory while preparing weights");
    bool ok = true;
    for (int first = 0; ok && first < to.rows; first += step) {
        int count = MIN(step, to.rows - first);
        for (int i = 0; ok && i < count; i++)
            ok = make_row(to, from, rows ? rows[first + i] : first + i,
                          staging + (size_t)i * row_bytes);
        if (ok)
            e->device->ops->copy(e->device, (uint8_t *)to.data + (size_t)first * row_bytes, staging,
                                 (size_t)count * row_bytes);
    }
    free(staging);
    model_drop_pages(e->model, from.data, matrix_bytes(from));
    return ok || error_set(err, "--hc-q8: %s has a weight that is not finite or too large for Q8_0",
                           e->model->file->path);
}

static bool requantise(engine *e, const hc_weights *to, const hc_weights *from, error *err)
{
    const matrix *source = (const matrix *)from;
    EACH_MATRIX(w, to) {
        if (w->type != source->type && !fill(e, *w, *source, NULL, err))
            return false;
        source++;
    }
    return true;
}

bool derived_fill(engine *e, error *err)
{
    const model *m = e->model;
    bool ok = requantise(e, &e->outer.output_hc, &m->outer.output_hc, err) &&
              requantise(e, &e->outer.draft.output_hc, &m->outer.draft.output_hc, err);
    for (int i = 0; ok && i < model_blocks(m); i++)
        ok = requantise(e, &e->layers[i].attention_hc, &m->layers[i].attention_hc, err) &&
             requantise(e, &e->layers[i].ffn_hc, &m->layers[i].ffn_hc, err);
    return ok && (!e->draft_tokens ||
                  fill(e, e->outer.draft.output, whole_draft_head(m), e->draft_tokens, err));
}

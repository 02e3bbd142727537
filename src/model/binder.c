#include "model/binder.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

void binder_start(binder *b, const gguf *file, arena *memory, error *err)
{
    *b = (binder){.file = file, .memory = memory, .err = err};
    b->taken = ARENA_NEW(memory, bool, file->n_tensors, err);
    b->failed = !b->taken;
}

void binder_enter(binder *b, int block)
{
    b->prefix[0] = 0;
    if (block >= 0)
        snprintf(b->prefix, sizeof b->prefix, "blk.%d.", block);
}

bool binder_finish(binder *b)
{
    for (size_t i = 0; !b->failed && i < b->file->n_tensors; i++)
        if (!b->taken[i])
            b->failed = !error_set(b->err, "hearth does not know what tensor %s is for",
                                   b->file->tensors[i].name);
    return !b->failed || error_prefix(b->err, "%s", b->file->path);
}

const gguf_tensor *binder_peek(const binder *b, const char *name)
{
    char full[128];
    snprintf(full, sizeof full, "%s%s.weight", b->prefix, name);
    const gguf_tensor *t = gguf_find_tensor(b->file, full);
    snprintf(full, sizeof full, "%s%s", b->prefix, name); /* biases and ssm_a */
    return t ? t : gguf_find_tensor(b->file, full);
}

void binder_ignore(binder *b, const char *prefix)
{
    for (size_t i = 0; !b->failed && i < b->file->n_tensors; i++)
        b->taken[i] |= !strncmp(b->file->tensors[i].name, prefix, strlen(prefix));
}

static const gguf_tensor *take(binder *b, const char *name)
{
    const gguf_tensor *t = b->failed ? NULL : binder_peek(b, name);
    if (t)
        b->taken[t - b->file->tensors] = true;
    else if (!b->failed)
        b->failed = !error_set(b->err, "tensor %s%s is missing", b->prefix, name);
    return t;
}

matrix bind_stack(binder *b, const char *name, int cols, int rows, int count)
{
    const gguf_tensor *t = take(b, name);
    if (!t)
        return (matrix){0};
    const uint64_t wanted[GGUF_MAX_DIMS] = {(uint64_t)cols, (uint64_t)rows, (uint64_t)count, 1};
    if (memcmp(t->shape, wanted, sizeof wanted) != 0) {
        b->failed = !error_set(b->err,
                               "tensor %s is %" PRIu64 " x %" PRIu64 " x %" PRIu64
                               ", but the metadata calls for %d x %d x %d",
                               t->name, t->shape[0], t->shape[1], t->shape[2], cols, rows, count);
        return (matrix){0};
    }
    return (matrix){t->data, t->type, rows, cols, (int)type_bytes(t->type, (size_t)cols)};
}

matrix bind_matrix(binder *b, const char *name, int cols, int rows)
{
    return bind_stack(b, name, cols, rows, 1);
}

void bind_pair(binder *b, matrix_pair pair, matrix *first, matrix *second)
{
    if (!binder_peek(b, pair.merged)) {
        *first = bind_matrix(b, pair.first, pair.cols, pair.first_rows);
        *second = bind_matrix(b, pair.second, pair.cols, pair.second_rows);
        return;
    }
    *first = *second = bind_matrix(b, pair.merged, pair.cols, pair.first_rows + pair.second_rows);
    if (b->failed)
        return;
    first->rows = pair.first_rows;
    second->rows = pair.second_rows;
    second->data += (size_t)first->rows * (size_t)first->row_bytes;
}

matrix bind_side_by_side(binder *b, const char *left, const char *right, int cols, int rows)
{
    const matrix halves[] = {bind_matrix(b, left, cols, rows), bind_matrix(b, right, cols, rows)};
    if (!b->failed && halves[0].type != halves[1].type)
        b->failed =
            !error_set(b->err, "tensors %s%s and %s differ in type", b->prefix, left, right);
    size_t half = (size_t)halves[0].row_bytes;
    uint8_t *joined = b->failed ? NULL : arena_alloc(b->memory, 2 * (size_t)rows, half, b->err);
    b->failed = !joined;
    if (!joined)
        return (matrix){0};
    for (size_t i = 0; !b->file->heads_only && i < 2 * (size_t)rows; i++)
        memcpy(joined + i * half, halves[i % 2].data + i / 2 * half, half);
    matrix whole = halves[0];
    whole.data = joined;
    whole.cols *= 2;
    whole.row_bytes *= 2;
    return whole;
}

matrix bind_vector(binder *b, const char *name, int count)
{
    const gguf_tensor *t = take(b, name);
    if (!t)
        return (matrix){0};
    uint64_t held = t->shape[0] * t->shape[1] * t->shape[2] * t->shape[3];
    if (held != (uint64_t)count) {
        b->failed =
            !error_set(b->err, "tensor %s has %" PRIu64 " values, but the metadata calls for %d",
                       t->name, held, count);
        return (matrix){0};
    }
    matrix vector = {t->data, TYPE_F32, 1, count, count * (int)sizeof(float)};
    if (t->type != TYPE_F32 || b->file->heads_only) {
        float *values = ARENA_NEW(b->memory, float, held, b->err);
        if (values && !b->file->heads_only)
            quant_decode(t->type, t->data, held, values);
        vector.data = (const uint8_t *)values;
        b->failed = !values;
    }
    return vector;
}

matrix bind_optional_vector(binder *b, const char *name, int count)
{
    return binder_peek(b, name) ? bind_vector(b, name, count) : (matrix){0};
}

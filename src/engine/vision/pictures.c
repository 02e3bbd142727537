#include "engine/vision/pictures.h"

#include <assert.h>
#include <stdlib.h>

static int end_of(const media_span *span)
{
    return span->start + span->length;
}

static int rows_of(const media_span *span)
{
    return span->length / span->columns;
}

void pictures_drop_rows(picture_list *list, int read)
{
    for (int i = 0; i < list->count && end_of(&list->spans[i]) <= read; i++) {
        free(list->rows[i]);
        list->rows[i] = NULL;
    }
}

void pictures_cut(picture_list *list, int length)
{
    while (list->count && list->spans[list->count - 1].start >= length) {
        free(list->rows[--list->count]);
        list->rows[list->count] = NULL;
    }
}

void pictures_set(picture_list *list, const media_span *spans, int count)
{
    assert(count <= MAX_PICTURES);
    pictures_cut(list, 0);
    for (; list->count < count; list->count++)
        list->spans[list->count] = spans[list->count];
}

static bool encode_file(const media_span *span, const picture_encoder *with, float *rows,
                        error *err)
{
    int side = token_side(with->tower);
    image_size size = {.width = span->columns * side, .height = rows_of(span) * side};
    image picture;
    bool ok = image_decode(span->file, &picture, err) == IMAGE_READ &&
              image_resize(&picture, size, err) && encode_picture(with, &picture, rows, err);
    image_free(&picture);
    return ok;
}

bool pictures_encode(picture_list *list, const picture_encoder *with, int from, int to,
                     int *encoded, error *err)
{
    for (int i = 0; i < list->count; i++) {
        const media_span *span = &list->spans[i];
        if (list->rows[i] || span->start >= to || end_of(span) <= from)
            continue;
        size_t hidden = (size_t)with->tower->merger.down.weights.rows;
        float *rows = malloc((size_t)span->length * hidden * sizeof *rows);
        if (!rows)
            return error_set(err, "out of memory for a picture");
        if (!encode_file(span, with, rows, err)) {
            free(rows);
            return false;
        }
        list->rows[i] = rows;
        ++*encoded;
    }
    return true;
}

rope_position pictures_rope_position(const picture_list *list, int position)
{
    int saved = 0;
    for (const media_span *s = list->spans; s < list->spans + list->count; s++) {
        int cell = position - s->start, time = s->start - saved;
        if (cell < 0)
            break;
        if (cell < s->length)
            return (rope_position){{time, time + cell / s->columns, time + cell % s->columns}};
        saved += s->length - MAX(s->columns, rows_of(s));
    }
    return (rope_position){{position - saved, position - saved, position - saved}};
}

const float *pictures_row(const picture_list *list, int position, int hidden)
{
    for (int i = 0; i < list->count && list->spans[i].start <= position; i++)
        if (position < end_of(&list->spans[i]))
            return list->rows[i] + (size_t)(position - list->spans[i].start) * (size_t)hidden;
    return NULL;
}

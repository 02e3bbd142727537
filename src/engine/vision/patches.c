#include "engine/vision/patches.h"

#include <math.h>

#include "base/libc.h"

static const float ROPE_BASE = 10000;

patch_inputs lay_out_patches(const tower *t, bump *c, int patches)
{
    size_t rows = (size_t)patches;
    patch_inputs in;
    in.pixels = BUMP_NEW(c, float, (size_t)(3 * t->patch * t->patch) * rows);
    in.residual = BUMP_NEW(c, float, (size_t)padded(t->width) * rows);
    in.turns = BUMP_NEW(c, float, (size_t)(t->width / t->heads) * rows);
    return in;
}

typedef struct {
    const tower *tower;
    const image *picture;
    patch_inputs to;
    int rows, columns; /* of patches */
} patch_writer;

static void write_pixels(const patch_writer *w, int y, int x, float *out)
{
    const tower *t = w->tower;
    size_t side = (size_t)t->patch, width = (size_t)w->picture->size.width;
    const uint8_t *corner = w->picture->rgb + 3 * side * ((size_t)y * width + (size_t)x);
    for (size_t c = 0; c < 3; c++)
        for (size_t row = 0; row < side; row++)
            for (size_t column = 0; column < side; column++)
                *out++ = ((float)corner[3 * (row * width + column) + c] / 255 - t->mean[c]) /
                         t->deviation[c];
}

/* The table's corners lie on the picture's, and it is read bilinearly. */
static void write_position(const patch_writer *w, int y, int x, float *out)
{
    const tower *t = w->tower;
    int last = t->table_side - 1;
    float down = (float)(y * last) / (float)(w->rows - 1);
    float across = (float)(x * last) / (float)(w->columns - 1);
    for (int i = 0; i < padded(t->width); i++)
        out[i] = 0;
    for (int row = (int)down; row <= MIN((int)down + 1, last); row++)
        for (int column = (int)across; column <= MIN((int)across + 1, last); column++) {
            float share = (1 - fabsf(down - (float)row)) * (1 - fabsf(across - (float)column));
            const float *entry = t->positions + (row * t->table_side + column) * t->width;
            for (int i = 0; i < t->width; i++)
                out[i] += share * entry[i];
        }
}

/* Half of the angles go by the patch's row, and half by its column. */
static void write_turns(int head_size, int y, int x, float *cos_sin)
{
    int half = head_size / 2, quarter = head_size / 4;
    for (int j = 0; j < half; j++) {
        float frequency = 1 / powf(ROPE_BASE, (float)(j % quarter) / (float)quarter);
        sin_cos((float)(j < quarter ? y : x) * frequency, &cos_sin[half + j], &cos_sin[j]);
    }
}

static void write_patch(void *context, int index, int worker)
{
    (void)worker;
    const patch_writer *w = context;
    const tower *t = w->tower;
    int token = index / TOKEN_PATCHES, part = index % TOKEN_PATCHES, across = w->columns / MERGE;
    int y = token / across * MERGE + part / MERGE, x = token % across * MERGE + part % MERGE;
    int head_size = t->width / t->heads;
    size_t at = (size_t)index;
    write_pixels(w, y, x, w->to.pixels + at * (size_t)(3 * t->patch * t->patch));
    write_position(w, y, x, w->to.residual + at * (size_t)padded(t->width));
    write_turns(head_size, y, x, w->to.turns + at * (size_t)head_size);
}

void patches_write(const tower *t, const image *picture, patch_inputs to, pool *workers)
{
    patch_writer writer = {.tower = t,
                           .picture = picture,
                           .to = to,
                           .rows = picture->size.height / t->patch,
                           .columns = picture->size.width / t->patch};
    pool_run(workers, writer.rows * writer.columns, write_patch, &writer);
}

/* resize.c - the size at which a model sees a picture, and bicubic resampling to it.
 *
 * The model was trained on Pillow's bytes, so this rounds as that does: first the width and then
 * the height, with weights in fixed point and bytes in between. */
#include <math.h>
#include <stdlib.h>

#include "base/arena.h"
#include "image/image.h"

enum { WEIGHT_BITS = 22, HALF = 1 << (WEIGHT_BITS - 1) };

image_size image_fit(image_size size, int unit, int least, int most)
{
    double w = size.width, h = size.height, square = (double)unit * unit;
    double columns = rint(w / unit), rows = rint(h / unit);
    if (columns * rows > most) {
        double shrink = sqrt(h * w / (most * square));
        columns = fmax(floor(w / shrink / unit), 1);
        rows = fmax(floor(h / shrink / unit), 1);
    } else if (columns * rows < least) {
        double grow = sqrt(least * square / (h * w));
        columns = ceil(w * grow / unit);
        rows = ceil(h * grow / unit);
    }
    return (image_size){.width = (int)columns * unit, .height = (int)rows * unit};
}

/* The inputs that one output reads. */
typedef struct {
    int first, count;
    int32_t *weights;
} taps;

static double cubic(double d)
{
    d = fabs(d);
    return d < 1 ? (1.5 * d - 2.5) * d * d + 1 : d < 2 ? -0.5 * (((d - 5) * d + 8) * d - 4) : 0;
}

/* The filter widens when it shrinks, so that every input counts. */
static taps *make_filter(int from, int to, arena *memory, error *err)
{
    double step = (double)from / to, spread = fmax(step, 1), per_input = 1 / spread;
    taps *filter = ARENA_NEW(memory, taps, (size_t)to, err);
    for (int i = 0; filter && i < to; i++) {
        taps *t = &filter[i];
        double centre = (i + 0.5) * step, sum = 0;
        t->first = MAX((int)(centre - 2 * spread + 0.5), 0);
        t->count = MIN((int)(centre + 2 * spread + 0.5), from) - t->first;
        if (!(t->weights = ARENA_NEW(memory, int32_t, (size_t)t->count, err)))
            return NULL;
        for (int j = 0; j < t->count; j++)
            sum += cubic((t->first + j - centre + 0.5) * per_input);
        for (int j = 0; j < t->count; j++)
            t->weights[j] = (int32_t)round(cubic((t->first + j - centre + 0.5) * per_input) / sum *
                                           (1 << WEIGHT_BITS));
    }
    return filter;
}

/* One pixel, from inputs that are `step` bytes apart. */
static void blend(uint8_t *out, const uint8_t *in, size_t step, const taps *t)
{
    int32_t sums[3] = {HALF, HALF, HALF};
    in += (size_t)t->first * step;
    for (int j = 0; j < t->count; j++, in += step) {
        sums[0] += t->weights[j] * in[0];
        sums[1] += t->weights[j] * in[1];
        sums[2] += t->weights[j] * in[2];
    }
    for (int c = 0; c < 3; c++)
        out[c] = (uint8_t)MIN(MAX(sums[c], 0) >> WEIGHT_BITS, 255);
}

/* `to` differs from the picture's size in one side at most. */
static bool resample(image *picture, image_size to, error *err)
{
    image_size from = picture->size;
    bool across = to.width != from.width;
    size_t row = 3 * (size_t)from.width;
    arena memory = {0};
    const taps *filter = across ? make_filter(from.width, to.width, &memory, err)
                                : make_filter(from.height, to.height, &memory, err);
    uint8_t *rgb = filter ? malloc(3 * image_pixels(to)) : NULL, *out = rgb;
    for (int y = 0; rgb && y < to.height; y++)
        for (int x = 0; x < to.width; x++, out += 3)
            if (across)
                blend(out, picture->rgb + (size_t)y * row, 3, &filter[x]);
            else
                blend(out, picture->rgb + 3 * x, row, &filter[y]);
    arena_free(&memory);
    if (!rgb)
        return error_set(err, "out of memory");
    free(picture->rgb);
    picture->size = to;
    picture->rgb = rgb;
    return true;
}

bool image_resize(image *picture, image_size to, error *err)
{
    return resample(picture, (image_size){.width = to.width, .height = picture->size.height},
                    err) &&
           resample(picture, to, err);
}

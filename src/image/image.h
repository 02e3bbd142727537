/* image.h - pictures as people have them, decoded to 8-bit RGB and resized as Pillow does it. */
#pragma once
#include "base/buffer.h"

enum {
    MAX_IMAGE_PIXELS = 64 << 20, /* of a file */
    MAX_IMAGE_RATIO = 200,       /* of its sides */
};

typedef struct {
    int width, height;
} image_size;

typedef struct {
    image_size size;
    uint8_t *rgb; /* [height][width][3] */
} image;

typedef enum {
    IMAGE_READ,
    IMAGE_UNREADABLE, /* damaged, or of another format */
    IMAGE_TOO_LARGE,  /* for the limits above or for the memory; nothing has been decoded */
} image_outcome;

/* Decodes a PNG, JPEG, WebP or GIF, which it tells by the bytes. It takes the first frame, ignores
 * gamma and colour profiles, obeys the EXIF orientation and blends alpha over white. On failure:
 * err set, nothing held. */
image_outcome image_decode(slice file, image *out, error *err);
image_outcome image_measure(slice file, image_size *size, error *err); /* by decoding it */
void image_free(image *picture);                                       /* accepts a zeroed image */

/* The size of nearly the same shape whose sides are multiples of `unit`, with about `least` to
 * `most` such squares. */
image_size image_fit(image_size size, int unit, int least, int most);

/* Bicubic, in place. After a failure the picture still has to be freed. */
bool image_resize(image *picture, image_size to, error *err);

static inline size_t image_pixels(image_size size)
{
    return (size_t)size.width * (size_t)size.height;
}

/* image.c - picks a file's decoder, and makes its raster opaque and upright. */
#include <stdlib.h>
#include <string.h>

#include "image/raster.h"

static const struct {
    const char *name, *magic;
    size_t magic_at;
    bool (*decode)(slice file, raster *r, error *err);
} formats[] = {
    {"PNG", "\x89PNG", 0, decode_png},
    {"JPEG", "\xff\xd8\xff", 0, decode_jpeg},
    {"WebP", "WEBP", 8, decode_webp},
    {"GIF", "GIF8", 0, decode_gif},
};

static bool decode(slice file, raster *r, error *err)
{
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        size_t at = formats[i].magic_at, length = strlen(formats[i].magic);
        if (file.length >= at + length && !memcmp(file.data + at, formats[i].magic, length))
            return formats[i].decode(file, r, err) ||
                   (!r->too_large && error_prefix(err, "a damaged %s", formats[i].name));
    }
    return error_set(err, "it is not a PNG, JPEG, WebP or GIF");
}

/* Orientations 5 to 8 have the stored rows as columns. */
static bool is_transposed(const raster *r)
{
    return r->orientation >= 5;
}

static image_size upright_size(const raster *r)
{
    return is_transposed(r) ? (image_size){.width = r->size.height, .height = r->size.width}
                            : r->size;
}

static image_outcome failure_of(const raster *r)
{
    return r->too_large ? IMAGE_TOO_LARGE : IMAGE_UNREADABLE;
}

/* If the raster is upright, out->rgb may be its own memory. */
static void flatten(const raster *r, image *out)
{
    int turn = r->orientation;
    bool from_right = turn == 2 || turn == 3 || turn == 7 || turn == 8;
    bool from_bottom = turn == 3 || turn == 4 || turn == 6 || turn == 7;
    uint8_t *to = out->rgb;
    for (int y = 0; y < out->size.height; y++)
        for (int x = 0; x < out->size.width; x++) {
            int column = is_transposed(r) ? y : x, row = is_transposed(r) ? x : y;
            const uint8_t *pixel =
                raster_row(r, (size_t)(from_bottom ? r->size.height - 1 - row : row)) +
                4 * (from_right ? r->size.width - 1 - column : column);
            unsigned alpha = pixel[3];
            for (int c = 0; c < 3; c++)
                *to++ = (uint8_t)((pixel[c] * alpha + 255 * (255 - alpha) + 127) / 255);
        }
}

image_outcome image_decode(slice file, image *out, error *err)
{
    raster r = {0};
    *out = (image){0};
    if (!decode(file, &r, err)) {
        free(r.rgba);
        return failure_of(&r);
    }
    out->size = upright_size(&r);
    out->rgb = r.orientation <= 1 ? r.rgba : malloc(3 * image_pixels(r.size));
    if (out->rgb)
        flatten(&r, out);
    else
        error_write(err, "out of memory");
    if (out->rgb != r.rgba)
        free(r.rgba);
    return out->rgb ? IMAGE_READ : IMAGE_TOO_LARGE;
}

image_outcome image_measure(slice file, image_size *size, error *err)
{
    raster r = {0};
    bool ok = decode(file, &r, err);
    free(r.rgba);
    *size = upright_size(&r);
    return ok ? IMAGE_READ : failure_of(&r);
}

void image_free(image *picture)
{
    free(picture->rgb);
    *picture = (image){0};
}

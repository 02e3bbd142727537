/* raster.h - what a decoder gives: RGBA as the file has it, before it is turned upright. */
#pragma once
#include "image/image.h"

typedef struct {
    image_size size;
    uint8_t *rgba;   /* the caller frees it, also after a failure */
    int orientation; /* as in EXIF, 1 to 8; 0 if the file names none */
    bool too_large;
} raster;

/* Checks the size that a file declares, and takes memory for it. Every pixel starts transparent. */
bool raster_start(raster *r, uint32_t width, uint32_t height, error *err);

static inline uint8_t *raster_row(const raster *r, size_t y)
{
    return r->rgba + y * (size_t)r->size.width * 4;
}

/* Takes the orientation from EXIF data, with or without its "Exif" prefix, if that has one. */
void raster_read_exif(raster *r, const uint8_t *exif, size_t bytes);

/* Gives up to `wanted` bytes from the start of `rest`, and returns their count. */
size_t take_bytes(slice *rest, void *out, size_t wanted);

bool decode_png(slice file, raster *r, error *err);
bool decode_jpeg(slice file, raster *r, error *err);
bool decode_webp(slice file, raster *r, error *err);
bool decode_gif(slice file, raster *r, error *err);

#include "image/raster.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static bool take_memory(raster *r, uint32_t width, uint32_t height, error *err)
{
    if ((uint64_t)width * height > MAX_IMAGE_PIXELS)
        return error_set(err, "it has %" PRIu32 " x %" PRIu32 " pixels; the limit is %d in all",
                         width, height, MAX_IMAGE_PIXELS);
    if (MAX(width, height) > MIN(width, height) * MAX_IMAGE_RATIO)
        return error_set(err,
                         "it has %" PRIu32 " x %" PRIu32
                         " pixels; one side may be at most %d times the other",
                         width, height, MAX_IMAGE_RATIO);
    r->size = (image_size){.width = (int)width, .height = (int)height};
    r->rgba = calloc((size_t)width * height, 4);
    return r->rgba || error_set(err, "out of memory");
}

bool raster_start(raster *r, uint32_t width, uint32_t height, error *err)
{
    if (!width || !height)
        return error_set(err, "it has no pixels");
    r->too_large = !take_memory(r, width, height, err);
    return !r->too_large;
}

size_t take_bytes(slice *rest, void *out, size_t wanted)
{
    size_t count = MIN(wanted, rest->length);
    memcpy(out, rest->data, count);
    rest->data += count;
    rest->length -= count;
    return count;
}

/* A number in a TIFF structure, whose first byte tells the order. 0 if it lies outside. */
static uint32_t tiff_number(const uint8_t *tiff, size_t bytes, uint64_t at, unsigned size)
{
    uint32_t value = 0;
    for (unsigned i = 0; at + size <= bytes && i < size; i++)
        value = value << 8 | tiff[at + (*tiff == 'M' ? i : size - 1 - i)];
    return value;
}

void raster_read_exif(raster *r, const uint8_t *exif, size_t bytes)
{
    enum { PREFIX = 6, TIFF_MAGIC = 42, ENTRY_BYTES = 12, ORIENTATION = 0x0112 };
    if (bytes >= PREFIX && !memcmp(exif, "Exif\0", PREFIX)) {
        exif += PREFIX;
        bytes -= PREFIX;
    }
    if (tiff_number(exif, bytes, 2, 2) != TIFF_MAGIC)
        return;
    uint64_t directory = tiff_number(exif, bytes, 4, 4);
    uint32_t entries = tiff_number(exif, bytes, directory, 2);
    for (uint64_t entry = directory + 2; entries--; entry += ENTRY_BYTES) {
        uint32_t value = tiff_number(exif, bytes, entry + 8, 2);
        if (tiff_number(exif, bytes, entry, 2) == ORIENTATION && value <= 8)
            r->orientation = (int)value;
    }
}

/* png.c - PNG through libpng's classic interface, since the simplified one applies gamma. */
#include <png.h>

#include "image/raster.h"

typedef struct {
    slice rest;
    error *err;
    bool has_pixels; /* all of them, so that a fault in what follows is no matter */
} png_reader;

static void fail(png_structp png, const char *why)
{
    error_write(((png_reader *)png_get_error_ptr(png))->err, "%s", why);
    png_longjmp(png, 1);
}

static void ignore_warning(png_structp png, const char *text)
{
    (void)png, (void)text;
}

static void read_bytes(png_structp png, png_bytep out, size_t count)
{
    if (take_bytes(&((png_reader *)png_get_io_ptr(png))->rest, out, count) < count)
        png_error(png, "it ends too soon");
}

static void read_picture(png_structp png, png_infop info, png_reader *reader, raster *r)
{
    /* Text and profiles may be compressed, and so of any size. They are skipped. */
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_AS_DEFAULT, (png_const_bytep) "eXIf", 1);
    png_set_read_fn(png, reader, read_bytes);
    png_read_info(png, info);
    if (!raster_start(r, png_get_image_width(png, info), png_get_image_height(png, info),
                      reader->err))
        return;
    png_set_expand(png);
    png_set_strip_16(png);
    png_set_gray_to_rgb(png);
    png_set_add_alpha(png, 255, PNG_FILLER_AFTER);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    while (passes--)
        for (size_t y = 0; y < (size_t)r->size.height; y++)
            png_read_row(png, raster_row(r, y), NULL);
    reader->has_pixels = true;
    png_read_end(png, info);
}

static void read_until_fault(png_structp png, png_infop info, png_reader *reader, raster *r)
{
    if (!setjmp(png_jmpbuf(png)))
        read_picture(png, info, reader, r);
}

bool decode_png(slice file, raster *r, error *err)
{
    png_reader reader = {.rest = file, .err = err};
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, &reader, fail, ignore_warning);
    png_infop info = png_create_info_struct(png);
    png_bytep exif;
    png_uint_32 exif_bytes;
    if (info)
        read_until_fault(png, info, &reader, r);
    else
        error_write(err, "out of memory");
    if (png_get_eXIf_1(png, info, &exif_bytes, &exif))
        raster_read_exif(r, exif, exif_bytes);
    png_destroy_read_struct(&png, &info, NULL);
    return reader.has_pixels;
}

/* jpeg.c - JPEG through libjpeg-turbo, which leaves CMYK and the orientation to its caller. */
#include <setjmp.h>
#include <stdio.h>

#include <jpeglib.h>

#include <jerror.h>

#include "image/raster.h"

/* A scan of a few bytes can cost a pass over the whole picture. Encoders write about ten. */
enum { MAX_SCANS = 100, EXIF_MARKER = JPEG_APP0 + 1 };

typedef struct {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr faults;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    error *err;
} jpeg_reader;

static void fail(j_common_ptr jpeg)
{
    jpeg_reader *reader = (jpeg_reader *)jpeg;
    char why[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, why);
    error_write(reader->err, "%s", why);
    longjmp(reader->escape, 1);
}

/* The library would make up the rest of a file that is cut short. Its other warnings are about
 * flaws that sound pictures often have. */
static void hear_warning(j_common_ptr jpeg, int level)
{
    if (level < 0 && jpeg->err->msg_code == JWRN_JPEG_EOF)
        fail(jpeg);
}

static void limit_scans(j_common_ptr jpeg)
{
    jpeg_reader *reader = (jpeg_reader *)jpeg;
    if (reader->jpeg.input_scan_number <= MAX_SCANS)
        return;
    error_write(reader->err, "it has more than %d scans", MAX_SCANS);
    longjmp(reader->escape, 1);
}

/* The inks are stored inverted, as Adobe's programs do it. */
static void inks_to_rgba(uint8_t *pixel, size_t count)
{
    for (; count--; pixel += 4) {
        for (int c = 0; c < 3; c++)
            pixel[c] = (uint8_t)((pixel[c] * pixel[3] + 127) / 255);
        pixel[3] = 255;
    }
}

static bool read_picture(jpeg_reader *reader, slice file, raster *r)
{
    j_decompress_ptr jpeg = &reader->jpeg;
    jpeg_create_decompress(jpeg);
    jpeg->progress = &reader->progress;
    jpeg_mem_src(jpeg, (const unsigned char *)file.data, (uint32_t)file.length);
    jpeg_save_markers(jpeg, EXIF_MARKER, UINT16_MAX);
    jpeg_read_header(jpeg, TRUE);
    if (!raster_start(r, jpeg->image_width, jpeg->image_height, reader->err))
        return false;
    for (jpeg_saved_marker_ptr marker = jpeg->marker_list; marker; marker = marker->next)
        raster_read_exif(r, marker->data, marker->data_length);
    bool inks = jpeg->out_color_space == JCS_CMYK;
    if (!inks)
        jpeg->out_color_space = JCS_EXT_RGBA;
    jpeg_start_decompress(jpeg);
    while (jpeg->output_scanline < jpeg->output_height)
        jpeg_read_scanlines(jpeg, &(JSAMPROW){raster_row(r, jpeg->output_scanline)}, 1);
    if (inks)
        inks_to_rgba(r->rgba, (size_t)r->size.width * (size_t)r->size.height);
    return true;
}

static bool read_until_fault(jpeg_reader *reader, slice file, raster *r)
{
    if (setjmp(reader->escape))
        return false;
    return read_picture(reader, file, r);
}

bool decode_jpeg(slice file, raster *r, error *err)
{
    jpeg_reader reader = {.progress.progress_monitor = limit_scans, .err = err};
    reader.jpeg.err = jpeg_std_error(&reader.faults);
    reader.faults.error_exit = fail;
    reader.faults.emit_message = hear_warning;
    bool ok = read_until_fault(&reader, file, r);
    jpeg_destroy_decompress(&reader.jpeg);
    return ok;
}

/* gif.c - the first frame of a GIF, through giflib. */
#include <gif_lib.h>
#include <string.h>

#include "image/raster.h"

static int read_bytes(GifFileType *gif, GifByteType *out, int count)
{
    return (int)take_bytes(gif->UserData, out, (size_t)count);
}

static bool fault(int code, error *err)
{
    const char *why = GifErrorString(code);
    return error_set(err, "%s", why ? why : "it has no frame");
}

static bool read_extension(GifFileType *gif, GraphicsControlBlock *control)
{
    int kind;
    GifByteType *block;
    if (!DGifGetExtension(gif, &kind, &block))
        return false;
    if (block && kind == GRAPHICS_EXT_FUNC_CODE)
        DGifExtensionToGCB(block[0], block + 1, control);
    while (block)
        if (!DGifGetExtensionNext(gif, &block))
            return false;
    return true;
}

static bool find_frame(GifFileType *gif, GraphicsControlBlock *control)
{
    GifRecordType record;
    while (DGifGetRecordType(gif, &record)) {
        if (record == IMAGE_DESC_RECORD_TYPE)
            return DGifGetImageDesc(gif);
        if (record != EXTENSION_RECORD_TYPE || !read_extension(gif, control))
            break;
    }
    return false;
}

/* The indices are read into the start of their own pixels, and so are widened from the end. */
static bool read_row(GifFileType *gif, const ColorMapObject *palette, int clear, uint8_t *pixels)
{
    if (!DGifGetLine(gif, pixels, gif->Image.Width))
        return false;
    for (int x = gif->Image.Width; x--;) {
        int index = pixels[x];
        GifColorType c = index < palette->ColorCount ? palette->Colors[index] : (GifColorType){0};
        memcpy(pixels + 4 * x, (uint8_t[]){c.Red, c.Green, c.Blue, index == clear ? 0 : 255}, 4);
    }
    return true;
}

static bool read_frame(GifFileType *gif, raster *r, error *err)
{
    static const struct {
        int first, step;
    } passes[] = {{0, 8}, {4, 8}, {2, 4}, {1, 2}, {0, 1}}; /* interlaced, and then plain */
    GraphicsControlBlock control = {.TransparentColor = NO_TRANSPARENT_COLOR};
    if (!find_frame(gif, &control))
        return fault(gif->Error, err);
    const GifImageDesc *frame = &gif->Image;
    const ColorMapObject *palette = frame->ColorMap ? frame->ColorMap : gif->SColorMap;
    if (!palette)
        return error_set(err, "it has no palette");
    if (!raster_start(r, (uint32_t)MAX(gif->SWidth, frame->Left + frame->Width),
                      (uint32_t)MAX(gif->SHeight, frame->Top + frame->Height), err))
        return false;
    for (int pass = frame->Interlace ? 0 : 4; pass < (frame->Interlace ? 4 : 5); pass++)
        for (int y = passes[pass].first; y < frame->Height; y += passes[pass].step)
            if (!read_row(gif, palette, control.TransparentColor,
                          raster_row(r, (size_t)frame->Top + (size_t)y) + 4 * frame->Left))
                return fault(gif->Error, err);
    return true;
}

bool decode_gif(slice file, raster *r, error *err)
{
    int code = 0;
    GifFileType *gif = DGifOpen(&file, read_bytes, &code);
    if (!gif)
        return fault(code, err);
    bool ok = read_frame(gif, r, err);
    DGifCloseFile(gif, &code);
    return ok;
}

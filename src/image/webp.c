/* webp.c - WebP through libwebp's decoder of animations, to which a still picture is one frame. */
#include <string.h>
#include <webp/demux.h>

#include "image/raster.h"

static bool read_first_frame(const WebPData *data, raster *r)
{
    WebPAnimDecoder *decoder = WebPAnimDecoderNew(data, NULL);
    uint8_t *canvas;
    bool ok = decoder && WebPAnimDecoderGetNext(decoder, &canvas, &(int){0});
    if (ok)
        memcpy(r->rgba, canvas, 4 * (size_t)r->size.width * (size_t)r->size.height);
    WebPAnimDecoderDelete(decoder);
    return ok;
}

bool decode_webp(slice file, raster *r, error *err)
{
    WebPData data = {.bytes = (const uint8_t *)file.data, .size = file.length};
    WebPDemuxer *chunks = WebPDemux(&data);
    WebPChunkIterator exif;
    if (!chunks)
        return error_set(err, "its chunks do not add up");
    uint32_t width = WebPDemuxGetI(chunks, WEBP_FF_CANVAS_WIDTH);
    uint32_t height = WebPDemuxGetI(chunks, WEBP_FF_CANVAS_HEIGHT);
    if (WebPDemuxGetChunk(chunks, "EXIF", 1, &exif))
        raster_read_exif(r, exif.chunk.bytes, exif.chunk.size);
    WebPDemuxReleaseChunkIterator(&exif);
    WebPDemuxDelete(chunks);
    return raster_start(r, width, height, err) &&
           (read_first_frame(&data, r) || error_set(err, "its first frame does not decode"));
}

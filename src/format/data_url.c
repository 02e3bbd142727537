#include "format/data_url.h"

#include <stdlib.h>
#include <string.h>

#include "base/crypto.h"

void data_url_write(slice file, buffer *out)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    buffer_text(out, "data:;base64,");
    for (size_t at = 0; at < file.length; at += 3) {
        size_t count = MIN(file.length - at, 3);
        uint32_t bits = 0;
        char four[] = "====";
        for (size_t i = 0; i < count; i++)
            bits |= (uint32_t)(uint8_t)file.data[at + i] << (16 - 8 * i);
        for (size_t i = 0; i <= count; i++)
            four[i] = digits[bits >> (18 - 6 * i) & 63];
        buffer_append(out, four, 4);
    }
}

bool data_url_read(slice text, buffer *out)
{
    const char *comma = memchr(text.data, ',', text.length);
    if (comma)
        text = (slice){.data = comma + 1, .length = text.length - (size_t)(comma + 1 - text.data)};
    uint8_t *bytes = malloc(text.length + 1);
    size_t length;
    bool ok = bytes && base64_decode(text, bytes, &length);
    if (ok)
        buffer_append(out, bytes, length);
    free(bytes);
    return ok && !out->failed;
}

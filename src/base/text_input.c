#include "base/text_input.h"

#include <errno.h>
#include <string.h>
#include <utf8proc.h>

#include "base/file.h"

enum { BYTE_ORDER_MARK = 0xfeff };

bool text_tidy(buffer *text, size_t first_line, error *err)
{
    size_t kept = 0, line = first_line;
    for (size_t at = 0; at < text->length;) {
        const char *next = text->data + at;
        int32_t code;
        utf8proc_ssize_t bytes =
            utf8proc_iterate((const uint8_t *)next, (utf8proc_ssize_t)(text->length - at), &code);
        if (bytes <= 0 || !code)
            return error_set(err, "line %zu is not UTF-8 text; save it as UTF-8", line);
        if ((at || code != BYTE_ORDER_MARK) && (code != '\r' || next[1] != '\n')) {
            memmove(text->data + kept, next, (size_t)bytes);
            kept += (size_t)bytes;
        }
        line += code == '\n';
        at += (size_t)bytes;
    }
    buffer_truncate(text, kept);
    return buffer_ok(text, err);
}

bool text_read_file(const char *path, size_t limit, buffer *text, error *err)
{
    return file_read_text(path, limit, text, err) &&
           (text_tidy(text, 1, err) || error_prefix(err, "%s", path));
}

bool text_read_stream(FILE *in, int last, size_t limit, size_t first_line, buffer *text, error *err)
{
    for (int c = 0; !text->failed && (c = getc(in)) != EOF;) {
        if (text->length == limit)
            return error_set(err, "larger than the limit of %zu bytes", limit);
        buffer_append(text, &(char){(char)c}, 1);
        if (c == last)
            break;
    }
    return ferror(in) ? error_set(err, "%s", strerror(errno)) : text_tidy(text, first_line, err);
}

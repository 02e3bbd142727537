/* file.c - the part of reading files that is the same on every system. */
#include "base/file.h"

#include <errno.h>
#include <string.h>

bool path_format(char path[PATH_BYTES], error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    int length = vsnprintf(path, PATH_BYTES, format, args);
    va_end(args);
    return length < PATH_BYTES ||
           error_set(err, "%.200s...: longer than the limit of %d bytes", path, PATH_BYTES - 1);
}

const char *path_name(const char *path)
{
    const char *name = path + strlen(path);
    while (name > path && !strchr(PATH_SEPARATORS, name[-1]))
        name--;
    return name;
}

bool file_read_text(const char *path, size_t limit, buffer *out, error *err)
{
    FILE *file = stream_open(path, STREAM_READ);
    if (!file)
        return error_set(err, "%s: %s", path, strerror(errno));
    char piece[1 << 14];
    size_t total = 0, got;
    while (total <= limit && (got = fread(piece, 1, sizeof piece, file))) {
        size_t mark = !total && got >= 3 && !memcmp(piece, "\xef\xbb\xbf", 3) ? 3 : 0;
        buffer_append(out, piece + mark, got - mark);
        total += got;
    }
    int cause = ferror(file) ? errno : 0;
    fclose(file);
    if (cause)
        return error_set(err, "%s: %s", path, strerror(cause));
    if (total > limit)
        return error_set(err, "%s: larger than the limit of %zu bytes", path, limit);
    return buffer_ok(out, err);
}

bool file_starts_with(const char *path, slice start)
{
    mapping m = {0};
    error unused;
    bool starts = file_map(&m, path, &unused) && m.bytes >= start.length &&
                  !memcmp(m.data, start.data, start.length);
    file_unmap(&m);
    return starts;
}

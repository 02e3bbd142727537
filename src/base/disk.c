/* disk.c - the part of writing files, private ones too, that is the same on every system. */
#include "base/disk.h"

#include <errno.h>
#include <string.h>

#include "base/private.h"

bool file_may_replace(const char *path, file_kind kind, error *err)
{
    file_facts old;
    if (!file_exists(path) ||
        (file_inspect(path, &old) && (!old.bytes || file_starts_with(path, slice_of(kind.start)))))
        return true;
    return error_set(err, "%s exists and is not %s, so it is left alone", path, kind.name);
}

FILE *file_create(const char *path, file_kind kind, error *err)
{
    if (file_inspect(path, &(file_facts){0}) && !file_may_replace(path, kind, err))
        return NULL;
    FILE *file = stream_open(path, STREAM_WRITE);
    if (!file)
        error_write(err, "cannot write %s: %s", path, strerror(errno));
    return file;
}

bool folder_create_for(const char *file, error *err)
{
    char folder[PATH_BYTES];
    return path_format(folder, err, "%.*s", (int)(path_name(file) - file), file) &&
           folder_create(folder, err);
}

bool private_write(const char *path, const slice *pieces, int count, error *err)
{
    char working[PATH_BYTES];
    temp_file f = {0};
    bool ok = path_format(working, err, "%s" UNFINISHED_SUFFIX, path) &&
              temp_file_open(&f, working, err) && temp_file_empty(&f, err) &&
              temp_file_make_private(&f, err);
    for (int i = 0; ok && i < count; i++)
        ok = temp_file_append(&f, pieces[i].data, pieces[i].length, err);
    ok = ok && temp_file_commit(&f, path, err);
    temp_file_discard(&f);
    return ok;
}

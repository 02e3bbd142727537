/* disk.c - the part of writing files, private ones too, that is the same on every system. */
#include "base/disk.h"

#include <errno.h>
#include <string.h>

#include "base/os/disk.h"
#include "base/private.h"
#include "base/system.h"
#include "base/user_folder.h"

void file_remove(const char *path)
{
    file_delete(path, &(error){0});
}

static void release(temp_file *f)
{
    file_close(f->descriptor);
    f->is_open = false;
}

bool temp_file_commit(temp_file *f, const char *path, error *err)
{
    if (!temp_file_flush(f, err) || !file_move(f->path, path, err))
        return false;
    release(f);
    return true;
}

void temp_file_close(temp_file *f)
{
    if (f->is_open && f->bytes)
        release(f);
    else
        temp_file_discard(f);
}

void temp_file_discard(temp_file *f)
{
    if (!f->is_open)
        return;
    file_remove(f->path);
    release(f);
}

bool disk_has_room(const char *path, uint64_t bytes, error *err)
{
    uint64_t room = 0;
    if (!disk_free_bytes(path, &room, err))
        return false;
    return bytes <= room || error_set(err, "%s needs %.2f GB of disk space, but %.2f GB are free",
                                      path, (double)bytes / 1e9, (double)room / 1e9);
}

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

bool folder_create(const char *path, error *err)
{
    char parent[PATH_BYTES];
    for (size_t end = path_root_length(path) + 1; end <= strlen(path); end++)
        if ((!path[end] || strchr(PATH_SEPARATORS, path[end])) &&
            (!path_format(parent, err, "%.*s", (int)end, path) || !folder_create_one(parent, err)))
            return false;
    return true;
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

int folder_claim(const char *path, error *err)
{
    return folder_create(path, err) ? folder_lock(path, err) : -1;
}

void folder_release(int claim)
{
    if (claim >= 0)
        file_close(claim);
}

/* The XDG variables count on every system, as they do for the Hugging Face libraries. */
bool user_path(user_folder kind, const char *name, char path[PATH_BYTES], error *err)
{
    static const char *const variables[] = {[USER_DATA] = "XDG_DATA_HOME",
                                            [USER_CACHE] = "XDG_CACHE_HOME",
                                            [USER_CONFIG] = "XDG_CONFIG_HOME"};
    usual_folder place = {.variable = variables[kind], .below = "hearth"};
    const char *chosen = environment(place.variable);
    if (!chosen || !path_root_length(chosen)) /* a relative path counts as none */
        place = usual_folders[kind];
    if (!environment(place.variable))
        return error_set(err, "set %s or %s, to say where hearth's files go", place.variable,
                         variables[kind]);
    if (!path_format(path, err, "%s/%s/%s", environment(place.variable), place.below, name))
        return false;
    for (char *c = path; (c = strpbrk(c, PATH_SEPARATORS)); c++)
        *c = '/';
    return true;
}

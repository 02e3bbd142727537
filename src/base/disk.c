#include "base/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

static bool failed(error *err, const char *verb, const char *path)
{
    return error_set(err, "cannot %s %s: %s", verb, path, strerror(errno));
}

bool path_format(char path[PATH_BYTES], error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    int length = vsnprintf(path, PATH_BYTES, format, args);
    va_end(args);
    return length < PATH_BYTES ||
           error_set(err, "%.200s...: longer than the limit of %d bytes", path, PATH_BYTES - 1);
}

bool temp_file_open(temp_file *f, const char *working_path, error *err)
{
    *f = (temp_file){0};
    if (!path_format(f->path, err, "%s", working_path))
        return false;
    f->descriptor = open(f->path, O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0666);
    if (f->descriptor < 0)
        return failed(err, "create", f->path);
    /* The lock's last holder may have committed the file since we opened it. */
    struct stat held, named;
    bool is_taken = flock(f->descriptor, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK;
    if (is_taken || fstat(f->descriptor, &held) || stat(f->path, &named) ||
        held.st_ino != named.st_ino) {
        close(f->descriptor);
        return error_set(err, "another process is writing %s", f->path);
    }
    f->bytes = (uint64_t)held.st_size;
    f->is_open = true;
    return true;
}

bool temp_file_append(temp_file *f, const void *data, size_t bytes, error *err)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t written = write(f->descriptor, (const char *)data + done, bytes - done);
        if (written < 0)
            return failed(err, "write", f->path);
        done += (size_t)written;
        f->bytes += (size_t)written;
    }
    return true;
}

bool temp_file_empty(temp_file *f, error *err)
{
    f->bytes = 0;
    return !ftruncate(f->descriptor, 0) || failed(err, "empty", f->path);
}

static void release(temp_file *f)
{
    close(f->descriptor);
    f->is_open = false;
}

bool temp_file_commit(temp_file *f, const char *path, error *err)
{
    if (fsync(f->descriptor))
        return failed(err, "write", f->path);
    if (rename(f->path, path))
        return failed(err, "write", path);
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
    FILE *file = fopen(path, "we");
    if (!file)
        failed(err, "write", path);
    return file;
}

bool disk_has_room(const char *path, uint64_t bytes, error *err)
{
    struct statvfs disk;
    if (statvfs(path, &disk))
        return failed(err, "measure the disk of", path);
    uint64_t room = (uint64_t)disk.f_bavail * disk.f_frsize;
    return bytes <= room || error_set(err, "%s needs %.2f GB of disk space, but %.2f GB are free",
                                      path, (double)bytes / 1e9, (double)room / 1e9);
}

bool folder_create(const char *path, error *err)
{
    char parent[PATH_BYTES];
    for (size_t end = 1; end <= strlen(path); end++) {
        if (path[end] && path[end] != '/')
            continue;
        if (!path_format(parent, err, "%.*s", (int)end, path))
            return false;
        if (mkdir(parent, 0777) && errno != EEXIST)
            return failed(err, "create", parent);
    }
    return true;
}

bool folder_create_for(const char *file, error *err)
{
    char folder[PATH_BYTES];
    return path_format(folder, err, "%.*s", (int)(path_name(file) - file), file) &&
           folder_create(folder, err);
}

void file_touch(const char *path)
{
    utimensat(AT_FDCWD, path, NULL, 0);
}

void file_remove(const char *path)
{
    (void)remove(path);
}

bool file_share(const char *target, const char *name)
{
    file_remove(name);
    return !linkat(AT_FDCWD, target, AT_FDCWD, name, AT_SYMLINK_FOLLOW) || file_point(target, name);
}

bool file_point(const char *target, const char *name)
{
    char resolved[PATH_BYTES];
    if (!realpath(target, resolved))
        return false;
    file_remove(name);
    return !symlink(resolved, name);
}

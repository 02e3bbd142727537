/* disk.c - writing files, claiming folders, and the user's folders by the XDG conventions. */
#include "base/os/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/user_folder.h"

static bool failed(error *err, const char *verb, const char *path)
{
    return error_set(err, "cannot %s %s: %s", verb, path, strerror(errno));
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

bool temp_file_make_private(temp_file *f, error *err)
{
    return !fchmod(f->descriptor, 0600) ||
           error_set(err, "cannot make %s private: %s", f->path, strerror(errno));
}

bool temp_file_flush(temp_file *f, error *err)
{
    return !fsync(f->descriptor) || failed(err, "write", f->path);
}

bool file_move(const char *from, const char *to, error *err)
{
    return !rename(from, to) || failed(err, "write", to);
}

bool disk_free_bytes(const char *path, uint64_t *bytes, error *err)
{
    struct statvfs disk;
    if (statvfs(path, &disk))
        return failed(err, "measure the disk of", path);
    *bytes = (uint64_t)disk.f_bavail * disk.f_frsize;
    return true;
}

void disk_survive_size_limit(void)
{
    sigset_t too_large;
    sigemptyset(&too_large);
    sigaddset(&too_large, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &too_large, NULL);
}

bool folder_create_one(const char *path, error *err)
{
    return !mkdir(path, 0777) || errno == EEXIST || failed(err, "create", path);
}

void file_touch(const char *path)
{
    utimensat(AT_FDCWD, path, NULL, 0);
}

bool file_delete(const char *path, error *err)
{
    return !remove(path) || failed(err, "remove", path);
}

void folder_remove(const char *path)
{
    (void)rmdir(path);
}

bool file_share(const char *target, const char *name)
{
    file_delete(name, &(error){0});
    return !linkat(AT_FDCWD, target, AT_FDCWD, name, AT_SYMLINK_FOLLOW) || file_point(target, name);
}

bool file_point(const char *target, const char *name)
{
    char resolved[PATH_BYTES];
    if (!realpath(target, resolved))
        return false;
    file_delete(name, &(error){0});
    return !symlink(resolved, name);
}

bool file_follow(const char *name, char target[PATH_BYTES])
{
    return realpath(name, target);
}

int folder_lock(const char *path, error *err)
{
    int claim = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (claim < 0 || fchmod(claim, 0700))
        error_write(err, "cannot make %s private: %s", path, strerror(errno));
    else if (flock(claim, LOCK_EX | LOCK_NB))
        error_write(err, "another process is using %s", path);
    else
        return claim;
    if (claim >= 0)
        close(claim);
    return -1;
}

const char HOME_VARIABLE[] = "HOME";

const usual_folder usual_folders[] = {[USER_DATA] = {"HOME", ".local/share/hearth"},
                                      [USER_CACHE] = {"HOME", ".cache/hearth"},
                                      [USER_CONFIG] = {"HOME", ".config/hearth"}};

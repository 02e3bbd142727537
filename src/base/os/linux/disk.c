/* disk.c - writing files, claiming folders, and the user's folders by the XDG conventions. */
#include "base/disk.h"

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

#include "base/private.h"
#include "base/system.h"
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

bool disk_has_room(const char *path, uint64_t bytes, error *err)
{
    struct statvfs disk;
    if (statvfs(path, &disk))
        return failed(err, "measure the disk of", path);
    uint64_t room = (uint64_t)disk.f_bavail * disk.f_frsize;
    return bytes <= room || error_set(err, "%s needs %.2f GB of disk space, but %.2f GB are free",
                                      path, (double)bytes / 1e9, (double)room / 1e9);
}

void disk_survive_size_limit(void)
{
    sigset_t too_large;
    sigemptyset(&too_large);
    sigaddset(&too_large, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &too_large, NULL);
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

void file_touch(const char *path)
{
    utimensat(AT_FDCWD, path, NULL, 0);
}

void file_remove(const char *path)
{
    (void)remove(path);
}

void folder_remove(const char *path)
{
    (void)rmdir(path);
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

int folder_claim(const char *path, error *err)
{
    if (!folder_create(path, err))
        return -1;
    int claim = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (claim < 0 || fchmod(claim, 0700))
        error_write(err, "cannot make %s private: %s", path, strerror(errno));
    else if (flock(claim, LOCK_EX | LOCK_NB))
        error_write(err, "another process is using %s", path);
    else
        return claim;
    folder_release(claim);
    return -1;
}

void folder_release(int claim)
{
    if (claim >= 0)
        close(claim);
}

bool user_path(user_folder kind, const char *name, char path[PATH_BYTES], error *err)
{
    static const struct {
        const char *variable, *in_home;
    } folders[] = {[USER_DATA] = {"XDG_DATA_HOME", ".local/share"},
                   [USER_CACHE] = {"XDG_CACHE_HOME", ".cache"},
                   [USER_CONFIG] = {"XDG_CONFIG_HOME", ".config"}};
    const char *chosen = environment(folders[kind].variable), *home = environment("HOME");
    if (chosen && chosen[0] == '/') /* a relative path counts as none */
        return path_format(path, err, "%s/hearth/%s", chosen, name);
    if (!home)
        return error_set(err, "set HOME or %s, to say where hearth's files go",
                         folders[kind].variable);
    return path_format(path, err, "%s/%s/hearth/%s", home, folders[kind].in_home, name);
}

#include "base/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

static file_facts facts_of(const struct stat *info)
{
    return (file_facts){.bytes = (size_t)info->st_size,
                        .written = info->st_mtime,
                        .written_ns = info->st_mtime * INT64_C(1000000000) + info->st_mtim.tv_nsec};
}

bool file_measure(int descriptor, file_facts *facts, error *err)
{
    struct stat info;
    if (descriptor < 0 || fstat(descriptor, &info))
        return error_set(err, "%s", strerror(errno));
    *facts = facts_of(&info);
    return S_ISREG(info.st_mode) || error_set(err, "not a regular file");
}

void file_close(int descriptor)
{
    close(descriptor);
}

static bool map_descriptor(mapping *m, int fd, error *err)
{
    file_facts facts;
    if (!file_measure(fd, &facts, err))
        return false;
    if (!facts.bytes)
        return error_set(err, "the file is empty");
    void *data = mmap(NULL, facts.bytes, PROT_READ, MAP_SHARED, fd, 0);
    if (data == MAP_FAILED)
        return error_set(err, "cannot map %zu bytes: %s", facts.bytes, strerror(errno));
    *m = (mapping){.data = data, .bytes = facts.bytes};
    return true;
}

bool file_map_open(mapping *m, int *descriptor, const char *path, error *err)
{
    *descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (map_descriptor(m, *descriptor, err))
        return true;
    if (*descriptor >= 0)
        close(*descriptor);
    return error_prefix(err, "%s", path);
}

bool file_map(mapping *m, const char *path, error *err)
{
    int descriptor;
    if (!file_map_open(m, &descriptor, path, err))
        return false;
    close(descriptor);
    return true;
}

void file_unmap(mapping *m)
{
    if (m->data)
        munmap((void *)m->data, m->bytes);
    *m = (mapping){0};
}

void mapping_hint(const void *data, size_t bytes, access_hint hint)
{
    static const int advice[] = {[ACCESS_SCATTERED] = MADV_RANDOM,
                                 [ACCESS_SOON] = MADV_WILLNEED,
                                 [ACCESS_NOW] = MADV_POPULATE_READ,
                                 [ACCESS_WRITE] = MADV_POPULATE_WRITE,
                                 [ACCESS_DONE] = MADV_DONTNEED};
    size_t into_page = (uintptr_t)data % (size_t)getpagesize();
    madvise((char *)data - into_page, bytes + into_page, advice[hint]);
}

bool mapping_is_in_ram(const void *byte)
{
    unsigned char state = 1;
    mincore((char *)byte - (uintptr_t)byte % (size_t)getpagesize(), 1, &state);
    return state & 1;
}

FILE *stream_open(const char *path, stream_mode mode)
{
    return fopen(path, mode == STREAM_READ ? "re" : "we");
}

bool file_inspect(const char *path, file_facts *facts)
{
    struct stat info;
    if (stat(path, &info) || !S_ISREG(info.st_mode))
        return false;
    *facts = facts_of(&info);
    return true;
}

uint64_t file_stamp(int descriptor)
{
    struct stat info = {0};
    fstat(descriptor, &info);
    const int64_t facts[] = {info.st_size, info.st_mtim.tv_sec, info.st_mtim.tv_nsec,
                             info.st_ctim.tv_sec, info.st_ctim.tv_nsec};
    return XXH3_64bits(facts, sizeof facts);
}

bool file_exists(const char *path)
{
    return !access(path, F_OK);
}

bool file_is_folder(const char *path)
{
    struct stat info;
    return !stat(path, &info) && S_ISDIR(info.st_mode);
}

bool folder_list(const char *folder, const char *suffix, arena *a, char ***paths, int *count,
                 error *err)
{
    struct dirent **entries;
    int n = scandir(folder, &entries, NULL, alphasort);
    if (n < 0)
        return error_set(err, "%s: %s", folder, strerror(errno));
    *paths = ARENA_NEW(a, char *, (size_t)n, err);
    *count = 0;
    bool ok = *paths;
    for (int i = 0; i < n; i++) {
        const char *name = entries[i]->d_name;
        size_t length = strlen(name), tail = strlen(suffix), bytes = strlen(folder) + length + 2;
        if (ok && name[0] != '.' && length >= tail && !strcmp(name + length - tail, suffix)) {
            char *path = (*paths)[(*count)++] = ARENA_NEW(a, char, bytes, err);
            ok = path && snprintf(path, bytes, "%s/%s", folder, name) > 0;
        }
        free(entries[i]);
    }
    free(entries);
    return ok;
}

const char PATH_SEPARATORS[] = "/";

size_t path_root_length(const char *path)
{
    return strspn(path, PATH_SEPARATORS);
}

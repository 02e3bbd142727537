#include "base/file.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/os/windows/win32.h"

static bool is_regular(HANDLE file, BY_HANDLE_FILE_INFORMATION *info)
{
    return GetFileType(file) == FILE_TYPE_DISK && GetFileInformationByHandle(file, info) &&
           !(info->dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY);
}

/* Windows counts steps of 100 ns from the year 1601. */
static int64_t unix_ns(FILETIME t)
{
    const uint64_t YEAR_1970 = 116444736000000000;
    return (int64_t)((((uint64_t)t.dwHighDateTime << 32 | t.dwLowDateTime) - YEAR_1970) * 100);
}

bool file_measure(int descriptor, file_facts *facts, error *err)
{
    BY_HANDLE_FILE_INFORMATION info;
    if (!is_regular(handle_of(descriptor), &info))
        return error_set(err, "not a regular file");
    int64_t written_ns = unix_ns(info.ftLastWriteTime);
    *facts = (file_facts){.bytes = (size_t)info.nFileSizeHigh << 32 | info.nFileSizeLow,
                          .written = written_ns / 1000000000,
                          .written_ns = written_ns};
    return true;
}

void file_close(int descriptor)
{
    CloseHandle(handle_of(descriptor));
}

static bool map_handle(mapping *m, HANDLE file, error *err)
{
    file_facts facts;
    if (!file_measure(HandleToLong(file), &facts, err))
        return false;
    if (!facts.bytes)
        return error_set(err, "the file is empty");
    HANDLE section = CreateFileMappingW(file, NULL, PAGE_READONLY, 0, 0, NULL);
    void *data = section ? MapViewOfFile(section, FILE_MAP_READ, 0, 0, facts.bytes) : NULL;
    if (data)
        *m = (mapping){.data = data, .bytes = facts.bytes};
    else
        error_write(err, "cannot map %zu bytes: %s", facts.bytes, last_failure());
    if (section)
        CloseHandle(section);
    return data;
}

/* Reads through a handle that is not overlapped would wait for each other. */
bool file_map_open(mapping *m, int *descriptor, const char *path, error *err)
{
    HANDLE file = open_existing(path, GENERIC_READ, FILE_FLAG_OVERLAPPED);
    if (file == INVALID_HANDLE_VALUE)
        return error_set(err, "%s: %s", path, last_failure());
    *descriptor = HandleToLong(file);
    if (map_handle(m, file, err))
        return true;
    CloseHandle(file);
    return error_prefix(err, "%s", path);
}

bool file_map(mapping *m, const char *path, error *err)
{
    int descriptor;
    bool ok = file_map_open(m, &descriptor, path, err);
    if (ok)
        file_close(descriptor);
    return ok;
}

void file_unmap(mapping *m)
{
    if (m->data && !UnmapViewOfFile(m->data))
        VirtualFree((void *)m->data, 0, MEM_RELEASE); /* watch.c has put zeros in its place */
    *m = (mapping){0};
}

FILE *stream_open(const char *path, stream_mode mode)
{
    FILE *file = _wfopen(widen(path).text, mode == STREAM_READ ? L"rbN" : L"wbN");
    int cause = errno;
    errno = !file && file_is_folder(path) ? EISDIR : cause;
    return file;
}

bool file_inspect(const char *path, file_facts *facts)
{
    HANDLE file = open_existing(path, FILE_READ_ATTRIBUTES, 0);
    if (file == INVALID_HANDLE_VALUE)
        return false;
    bool ok = file_measure(HandleToLong(file), facts, &(error){0});
    CloseHandle(file);
    return ok;
}

uint64_t file_stamp(int descriptor)
{
    FILE_BASIC_INFO info = {0};
    LARGE_INTEGER bytes = {0};
    GetFileInformationByHandleEx(handle_of(descriptor), FileBasicInfo, &info, sizeof info);
    GetFileSizeEx(handle_of(descriptor), &bytes);
    const int64_t facts[] = {bytes.QuadPart, info.LastWriteTime.QuadPart, info.ChangeTime.QuadPart};
    return XXH3_64bits(facts, sizeof facts);
}

bool file_exists(const char *path)
{
    DWORD kind = GetFileAttributesW(widen(path).text);
    bool may_be_link = kind & FILE_ATTRIBUTE_REPARSE_POINT; /* whose target may be gone */
    return kind != INVALID_FILE_ATTRIBUTES &&
           (!may_be_link || file_is_folder(path) || file_inspect(path, &(file_facts){0}));
}

bool file_is_folder(const char *path)
{
    DWORD kind = GetFileAttributesW(widen(path).text);
    return kind != INVALID_FILE_ATTRIBUTES && kind & FILE_ATTRIBUTE_DIRECTORY;
}

/* ---- Folders */

/* Appends the wanted entries' paths, each with its NUL, and counts them. */
static bool read_folder(const char *folder, const char *suffix, buffer *found, int *count,
                        error *err)
{
    char name[PATH_BYTES];
    WIN32_FIND_DATAW entry;
    if (snprintf(name, sizeof name, "%s/*", folder) >= PATH_BYTES)
        return error_set(err, "%.200s...: the path is too long", folder);
    HANDLE search = FindFirstFileW(widen(name).text, &entry);
    if (search == INVALID_HANDLE_VALUE)
        return error_set(err, "%s: %s", folder, last_failure());
    do {
        if (narrow(entry.cFileName, name) && name[0] != '.' && text_ends_with(name, suffix)) {
            buffer_printf(found, "%s/%s%c", folder, name, 0);
            ++*count;
        }
    } while (FindNextFileW(search, &entry));
    FindClose(search);
    return buffer_ok(found, err);
}

static int by_text(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

bool folder_list(const char *folder, const char *suffix, arena *a, char ***paths, int *count,
                 error *err)
{
    buffer found = {0};
    int n = 0;
    bool ok = read_folder(folder, suffix, &found, &n, err);
    char *text = ok ? arena_text(a, found.data, found.length, err) : NULL;
    buffer_free(&found);
    *count = 0;
    if (!text || !(*paths = ARENA_NEW(a, char *, (size_t)n, err)))
        return false;
    for (; *count < n; text += strlen(text) + 1)
        (*paths)[(*count)++] = text;
    qsort(*paths, (size_t)n, sizeof **paths, by_text);
    return true;
}

/* ---- Paths */

const char PATH_SEPARATORS[] = "/\\";

size_t path_root_length(const char *path)
{
    if (isalpha((unsigned char)path[0]) && path[1] == ':')
        return 2 + strspn(path + 2, PATH_SEPARATORS);
    size_t length = strspn(path, PATH_SEPARATORS);
    for (int names = length == 2 ? 2 : 0; names; names--) { /* \\server\share\ */
        length += strcspn(path + length, PATH_SEPARATORS);
        length += strspn(path + length, PATH_SEPARATORS);
    }
    return length;
}

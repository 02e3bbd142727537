/* disk.c - writing files, claiming folders, and the user's folders under %LOCALAPPDATA%. */
#include "base/os/disk.h"

#include "base/os/windows/win32.h"

#include <sddl.h>
#include <string.h>

#include "base/user_folder.h"

static bool failed(error *err, const char *verb, const char *path)
{
    return error_set(err, "cannot %s %s: %s", verb, path, last_failure());
}

/* Writing is not shared, and that is the lock. */
bool temp_file_open(temp_file *f, const char *working_path, error *err)
{
    *f = (temp_file){0};
    if (!path_format(f->path, err, "%s", working_path))
        return false;
    HANDLE file = CreateFileW(widen(f->path).text, GENERIC_WRITE, SHARE_ALL & ~FILE_SHARE_WRITE,
                              NULL, OPEN_ALWAYS, FILE_FLAG_OPEN_REPARSE_POINT, NULL);
    if (file == INVALID_HANDLE_VALUE)
        return GetLastError() == ERROR_SHARING_VIOLATION
                   ? error_set(err, "another process is writing %s", f->path)
                   : failed(err, "create", f->path);
    LARGE_INTEGER end = {0};
    SetFilePointerEx(file, end, &end, FILE_END);
    f->descriptor = HandleToLong(file);
    f->bytes = (uint64_t)end.QuadPart;
    f->is_open = true;
    return true;
}

bool temp_file_append(temp_file *f, const void *data, size_t bytes, error *err)
{
    for (size_t done = 0; done < bytes;) {
        DWORD written;
        if (!WriteFile(handle_of(f->descriptor), (const char *)data + done,
                       (DWORD)MIN(bytes - done, GIB), &written, NULL))
            return failed(err, "write", f->path);
        done += written;
        f->bytes += written;
    }
    return true;
}

bool temp_file_empty(temp_file *f, error *err)
{
    HANDLE file = handle_of(f->descriptor);
    f->bytes = 0;
    return (SetFilePointerEx(file, (LARGE_INTEGER){0}, NULL, FILE_BEGIN) && SetEndOfFile(file)) ||
           failed(err, "empty", f->path);
}

/* Its access list gets one entry, for this user, and inherits none. */
static bool make_private(const char *path, error *err)
{
    struct {
        TOKEN_USER token;
        uint8_t id[SECURITY_MAX_SID_SIZE];
    } user;
    char *name = NULL, rules[256];
    PSECURITY_DESCRIPTOR security = NULL;
    bool ok =
        GetTokenInformation(GetCurrentProcessToken(), TokenUser, &user, sizeof user, &(DWORD){0}) &&
        ConvertSidToStringSidA(user.token.User.Sid, &name) &&
        snprintf(rules, sizeof rules, "D:P(A;OICI;FA;;;%s)", name) > 0 &&
        ConvertStringSecurityDescriptorToSecurityDescriptorA(rules, SDDL_REVISION_1, &security,
                                                             NULL) &&
        SetFileSecurityW(widen(path).text, DACL_SECURITY_INFORMATION, security);
    if (!ok)
        error_write(err, "cannot make %s private: %s", path, last_failure());
    LocalFree(security);
    LocalFree(name);
    return ok;
}

bool temp_file_make_private(temp_file *f, error *err)
{
    return make_private(f->path, err);
}

bool temp_file_flush(temp_file *f, error *err)
{
    return FlushFileBuffers(handle_of(f->descriptor)) || failed(err, "write", f->path);
}

/* A virus scanner may hold a new file for a moment. A running model holds its own for good. */
bool file_move(const char *from, const char *to, error *err)
{
    enum { TRIES = 20, PAUSE_MS = 100 };
    for (int i = 0; i < TRIES; i++) {
        if (MoveFileExW(widen(from).text, widen(to).text, MOVEFILE_REPLACE_EXISTING))
            return true;
        if (GetLastError() != ERROR_ACCESS_DENIED && GetLastError() != ERROR_SHARING_VIOLATION)
            return failed(err, "write", to);
        Sleep(PAUSE_MS);
    }
    return error_set(err, "cannot write %s: it is protected, or a program has it open", to);
}

bool disk_free_bytes(const char *path, uint64_t *bytes, error *err)
{
    wide_path drive;
    ULARGE_INTEGER room;
    if (!GetVolumePathNameW(widen(path).text, drive.text, PATH_BYTES) ||
        !GetDiskFreeSpaceExW(drive.text, &room, NULL, NULL))
        return failed(err, "measure the disk of", path);
    *bytes = room.QuadPart;
    return true;
}

void disk_survive_size_limit(void) /* Windows has none */
{
}

bool folder_create_one(const char *path, error *err)
{
    return file_exists(path) || CreateDirectoryW(widen(path).text, NULL) ||
           GetLastError() == ERROR_ALREADY_EXISTS || failed(err, "create", path);
}

void file_touch(const char *path)
{
    FILETIME now;
    GetSystemTimeAsFileTime(&now);
    HANDLE file = open_existing(path, FILE_WRITE_ATTRIBUTES, 0);
    if (file == INVALID_HANDLE_VALUE)
        return;
    SetFileTime(file, NULL, &now, &now);
    CloseHandle(file);
}

bool file_delete(const char *path, error *err)
{
    return (file_is_folder(path) ? RemoveDirectoryW : DeleteFileW)(widen(path).text) ||
           failed(err, "remove", path);
}

/* RemoveDirectory would remove a junction, however full its target. */
void folder_remove(const char *path)
{
    if (!(GetFileAttributesW(widen(path).text) & FILE_ATTRIBUTE_REPARSE_POINT))
        RemoveDirectoryW(widen(path).text);
}

/* ---- Links */

static bool resolve(const char *path, wide_path *resolved)
{
    HANDLE file = open_existing(path, FILE_READ_ATTRIBUTES, 0);
    if (file == INVALID_HANDLE_VALUE)
        return false;
    DWORD length = GetFinalPathNameByHandleW(file, resolved->text, PATH_BYTES, 0);
    CloseHandle(file);
    return length && length < PATH_BYTES;
}

/* Windows allows a symbolic link only in its developer mode. */
bool file_share(const char *target, const char *name)
{
    wide_path resolved, link = widen(name);
    DeleteFileW(link.text);
    return resolve(target, &resolved) &&
           (CreateHardLinkW(link.text, resolved.text, NULL) ||
            CreateSymbolicLinkW(link.text, resolved.text,
                                SYMBOLIC_LINK_FLAG_ALLOW_UNPRIVILEGED_CREATE)) &&
           file_exists(name);
}

/* So a pointer is a file that holds the full path. */
bool file_point(const char *target, const char *name)
{
    char full[PATH_BYTES];
    FILE *file = narrow(widen(target).text, full) ? stream_open(name, STREAM_WRITE) : NULL;
    if (!file)
        return false;
    fputs(full, file);
    return !fclose(file);
}

bool file_follow(const char *name, char target[PATH_BYTES])
{
    FILE *file = stream_open(name, STREAM_READ);
    if (!file)
        return false;
    bool ok = fgets(target, PATH_BYTES, file);
    fclose(file);
    return ok;
}

/* ---- The user's folders */

/* A folder cannot be locked, so the claim is an object that is named after it. */
int folder_lock(const char *path, error *err)
{
    if (!make_private(path, err))
        return -1;
    BY_HANDLE_FILE_INFORMATION id = {0};
    HANDLE folder = open_existing(path, FILE_READ_ATTRIBUTES, 0);
    GetFileInformationByHandle(folder, &id);
    CloseHandle(folder);
    char name[64];
    snprintf(name, sizeof name, "Global\\hearth-%lx-%lx-%lx", id.dwVolumeSerialNumber,
             id.nFileIndexHigh, id.nFileIndexLow);
    HANDLE claim = CreateEventA(NULL, false, false, name);
    if (claim && GetLastError() != ERROR_ALREADY_EXISTS)
        return HandleToLong(claim);
    if (claim)
        CloseHandle(claim);
    error_write(err, "another process is using %s", path);
    return -1;
}

const char HOME_VARIABLE[] = "USERPROFILE";

const usual_folder usual_folders[] = {[USER_DATA] = {"LOCALAPPDATA", "hearth"},
                                      [USER_CACHE] = {"LOCALAPPDATA", "hearth/cache"},
                                      [USER_CONFIG] = {"LOCALAPPDATA", "hearth/config"}};

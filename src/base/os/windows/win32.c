#include "base/os/windows/win32.h"

#include <string.h>
#include <wchar.h>

/* Only the prefix \\?\ lifts the limit of MAX_PATH on every PC. It needs a full path. */
wide_path widen(const char *path)
{
    enum { LONGEST_FOLDER = MAX_PATH - 12 };
    wchar_t given[PATH_BYTES], full[PATH_BYTES];
    wide_path wide = {0};
    DWORD length = MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path, -1, given, PATH_BYTES)
                       ? GetFullPathNameW(given, PATH_BYTES, full, NULL)
                       : 0;
    if (!length || length >= PATH_BYTES)
        return wide;
    bool is_remote = full[0] == L'\\';
    if (length < LONGEST_FOLDER || (is_remote && (full[2] == L'?' || full[2] == L'.')))
        wcscpy(wide.text, full);
    else
        wcscat(wcscpy(wide.text, is_remote ? L"\\\\?\\UNC" : L"\\\\?\\"), full + is_remote);
    return wide;
}

bool narrow(const wchar_t *wide, char path[PATH_BYTES])
{
    if (!WideCharToMultiByte(CP_UTF8, 0, wide, -1, path, PATH_BYTES, NULL, NULL))
        return false;
    for (char *c = strchr(path, '\\'); c; c = strchr(c, '\\'))
        *c = '/';
    return true;
}

HANDLE open_existing(const char *path, DWORD access, DWORD flags)
{
    return CreateFileW(widen(path).text, access, SHARE_ALL, NULL, OPEN_EXISTING,
                       flags | FILE_FLAG_BACKUP_SEMANTICS, NULL);
}

const char *failure_text(DWORD code)
{
    static const struct {
        DWORD code;
        const char *text;
    } known[] = {{ERROR_FILE_NOT_FOUND, "No such file or directory"},
                 {ERROR_PATH_NOT_FOUND, "No such file or directory"},
                 {ERROR_ACCESS_DENIED, "Permission denied"},
                 {ERROR_DISK_FULL, "No space left on device"},
                 {WSAEADDRINUSE, "Address already in use"}};
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (known[i].code == code)
            return known[i].text;
    static _Thread_local char text[256];
    DWORD length = FormatMessageA(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS, NULL,
                                  code, 0, text, sizeof text, NULL);
    while (length && strchr(". \r\n", text[length - 1]))
        text[--length] = 0;
    if (!length)
        snprintf(text, sizeof text, "Windows' error %lu", code);
    return text;
}

void *system_function(const wchar_t *library, const char *name)
{
    HMODULE module = LoadLibraryExW(library, NULL, LOAD_LIBRARY_SEARCH_SYSTEM32);
    return module ? (void *)GetProcAddress(module, name) : NULL;
}

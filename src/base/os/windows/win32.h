/* win32.h - what the files of this folder share: Windows' headers, its paths and its errors. */
#pragma once
#define WIN32_LEAN_AND_MEAN
#include <windows.h>

#include "base/file.h"

enum { SHARE_ALL = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, PAGE_BYTES = 4096 };

typedef struct {
    wchar_t text[PATH_BYTES + 8];
} wide_path;

/* A path as the W calls take it, at any length. It is empty if there can be no such path. */
wide_path widen(const char *path);

/* To UTF-8, with / between folders. */
bool narrow(const wchar_t *wide, char path[PATH_BYTES]);

/* Opens a file or a folder that exists, and hinders no other program. */
HANDLE open_existing(const char *path, DWORD access, DWORD flags);

/* A descriptor is a handle: Windows keeps those within 32 bits. */
static inline HANDLE handle_of(int descriptor)
{
    return LongToHandle(descriptor);
}

/* In the words that Linux has for it, if any. The text lasts until this thread's next call. */
const char *failure_text(DWORD code);

static inline const char *last_failure(void)
{
    return failure_text(GetLastError());
}

/* A function of a DLL in System32, or NULL. The DLL stays loaded. */
void *system_function(const wchar_t *library, const char *name);

void terminal_start(void); /* its part of process_start */

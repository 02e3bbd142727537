/* watch.c - Windows' part of watching a file.
 *
 * While a file is mapped, reads of it that bypass the cache run one at a time. So only a file that
 * is never mapped is read that way. */
#include "base/os/watch.h"

#include "base/os/windows/win32.h"

static watch_finder *_Atomic find_file;

/* A part of a view cannot be replaced, so all of it goes, and zeros come as they are touched. A
 * thread that touches it in between faults too, and waits here. */
static bool put_zeros(watched_file *w, void *byte)
{
    static SRWLOCK lock = SRWLOCK_INIT;
    AcquireSRWLockExclusive(&lock);
    if (!atomic_exchange(&w->unreadable, true) && UnmapViewOfFile(w->map.data))
        VirtualAlloc((void *)w->map.data, w->map.bytes, MEM_RESERVE, PAGE_READONLY);
    bool ok = VirtualAlloc(byte, 1, MEM_COMMIT, PAGE_READONLY);
    ReleaseSRWLockExclusive(&lock);
    return ok;
}

static LONG WINAPI on_exception(EXCEPTION_POINTERS *exception)
{
    const EXCEPTION_RECORD *e = exception->ExceptionRecord;
    bool is_read = (e->ExceptionCode == EXCEPTION_IN_PAGE_ERROR ||
                    e->ExceptionCode == EXCEPTION_ACCESS_VIOLATION) &&
                   e->ExceptionInformation[0] == EXCEPTION_READ_FAULT;
    void *byte = (void *)e->ExceptionInformation[1]; /* NOLINT(performance-no-int-to-ptr) */
    watched_file *w = is_read ? find_file(byte) : NULL;
    return w && put_zeros(w, byte) ? EXCEPTION_CONTINUE_EXECUTION : EXCEPTION_CONTINUE_SEARCH;
}

void watch_begin(const watched_file *w, watch_finder *find)
{
    (void)w;
    if (!atomic_exchange(&find_file, find))
        AddVectoredExceptionHandler(true, on_exception);
}

bool file_open_direct(int *descriptor, const char *path, error *err)
{
    HANDLE file = open_existing(path, GENERIC_READ, FILE_FLAG_OVERLAPPED | FILE_FLAG_NO_BUFFERING);
    *descriptor = HandleToLong(file);
    return file != INVALID_HANDLE_VALUE || error_set(err, "%s", last_failure());
}

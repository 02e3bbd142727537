/* memory.c - pages of RAM and of mapped files.
 *
 * Windows does not overcommit: a page that may be touched counts against RAM and the page file
 * together, the commit limit, from the start. */
#include "base/os/windows/win32.h"

#include <psapi.h>

#include "base/system.h"

static void *new_pages(size_t bytes, DWORD kind, DWORD protection, const char *what, error *err)
{
    void *pages = VirtualAlloc(NULL, MAX(bytes, 1), kind, protection);
    if (!pages)
        error_write(err,
                    "cannot have %zu MiB of RAM for %s: Windows grants %zu MiB more; close other "
                    "programs, or enlarge the page file",
                    DIV_UP(bytes, MIB), what, commit_available() / MIB);
    return pages;
}

void *pages_alloc(size_t bytes, const char *what, error *err)
{
    return new_pages(bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE, what, err);
}

void *pages_reserve(size_t bytes, const char *what, error *err)
{
    return new_pages(bytes, MEM_RESERVE, PAGE_NOACCESS, what, err);
}

bool pages_forbid(void *pages, size_t bytes)
{
    return VirtualProtect(pages, bytes, PAGE_NOACCESS, &(DWORD){0});
}

void pages_free(void *pages, size_t bytes)
{
    (void)bytes;
    if (pages)
        VirtualFree(pages, 0, MEM_RELEASE);
}

/* ---- Hints */

static void read_soon(uint8_t *pages, size_t bytes)
{
    PrefetchVirtualMemory(GetCurrentProcess(), 1, &(WIN32_MEMORY_RANGE_ENTRY){pages, bytes}, 0);
}

static void read_now(uint8_t *pages, size_t bytes)
{
    const size_t STEP = 64 * MIB;
    for (size_t at = 0; at < bytes; at += PAGE_BYTES) {
        if (at % STEP == 0)
            read_soon(pages + at, MIN(bytes - at, STEP));
        (void)((volatile uint8_t *)pages)[at];
    }
}

static void give_ram(uint8_t *pages, size_t bytes)
{
    volatile uint8_t *touched = VirtualAlloc(pages, bytes, MEM_COMMIT, PAGE_READWRITE);
    for (size_t at = 0; touched && at < bytes; at += PAGE_BYTES)
        touched[at] = touched[at];
}

/* Unlocking pages that are not locked takes them out of the working set. */
static void let_go(uint8_t *pages, size_t bytes)
{
    MEMORY_BASIC_INFORMATION range = {0};
    VirtualQuery(pages, &range, sizeof range);
    if (range.Type == MEM_PRIVATE && range.AllocationProtect == PAGE_NOACCESS) {
        VirtualFree(pages, bytes, MEM_DECOMMIT); /* they are pages_reserve's */
        return;
    }
    if (range.Type == MEM_PRIVATE)
        VirtualAlloc(pages, bytes, MEM_RESET, PAGE_READWRITE);
    VirtualUnlock(pages, bytes);
}

void mapping_hint(const void *data, size_t bytes, access_hint hint)
{
    static void (*const follow[])(uint8_t *, size_t) = {[ACCESS_SOON] = read_soon,
                                                        [ACCESS_NOW] = read_now,
                                                        [ACCESS_WRITE] = give_ram,
                                                        [ACCESS_DONE] = let_go};
    size_t into_page = (uintptr_t)data % PAGE_BYTES;
    if (bytes && follow[hint])
        follow[hint]((uint8_t *)data - into_page, bytes + into_page);
}

/* Windows tells only of this process's working set, and not of what else it has cached. */
bool mapping_is_in_ram(const void *byte)
{
    PSAPI_WORKING_SET_EX_INFORMATION page = {.VirtualAddress = (void *)byte};
    return !QueryWorkingSetEx(GetCurrentProcess(), &page, sizeof page) ||
           page.VirtualAttributes.Valid;
}

/* ---- Limits and use */

static MEMORYSTATUSEX memory_status(void)
{
    MEMORYSTATUSEX status = {.dwLength = sizeof status};
    GlobalMemoryStatusEx(&status);
    return status;
}

size_t ram_installed(void)
{
    return memory_status().ullTotalPhys;
}

size_t ram_available(void)
{
    MEMORYSTATUSEX status = memory_status();
    return MIN(status.ullAvailPhys, status.ullAvailPageFile);
}

size_t commit_available(void)
{
    return memory_status().ullAvailPageFile;
}

size_t ram_lock_limit(void)
{
    return SIZE_MAX;
}

static PROCESS_MEMORY_COUNTERS own_counters(void)
{
    PROCESS_MEMORY_COUNTERS counters = {0};
    GetProcessMemoryInfo(GetCurrentProcess(), &counters, sizeof counters);
    return counters;
}

size_t ram_peak(void)
{
    return own_counters().PeakWorkingSetSize;
}

/* Faults that need no disk count too. */
uint64_t disk_activity(void)
{
    return own_counters().PageFaultCount;
}

/* machine.c - what Linux says about this computer, and about this process's share of it. */
#include "base/machine.h"

#include <ctype.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/system.h"

#define CGROUP_ROOT "/sys/fs/cgroup"

const char *system_name(void)
{
    struct utsname names;
    return !uname(&names) && strcasestr(names.release, "microsoft") ? "WSL" : "Linux";
}

void kernel_describe(char *text, size_t size)
{
    struct utsname names = {0};
    uname(&names);
    snprintf(text, size, "%s, %s", names.release, names.machine);
}

/* WSL hides the connectors, and its card is usually Windows' own. */
bool card_drives_screen(const char *pci_address)
{
    char address[32] = "", pattern[128];
    for (size_t i = 0; pci_address[i] && i + 1 < sizeof address; i++)
        address[i] = (char)tolower(pci_address[i]);
    snprintf(pattern, sizeof pattern, "/sys/bus/pci/devices/%s/drm/card*/card*-*/status", address);
    glob_t connectors = {0};
    bool drives = !strcmp(system_name(), "WSL");
    if (!glob(pattern, 0, NULL, &connectors))
        for (size_t i = 0; !drives && i < connectors.gl_pathc; i++) {
            buffer status = {0};
            drives = file_read_text(connectors.gl_pathv[i], MIB, &status, &(error){0}) &&
                     !strcmp(buffer_slice(&status).data, "connected\n");
            buffer_free(&status);
        }
    globfree(&connectors);
    return drives;
}

card_allowance card_allowance_of(const char *pci_address)
{
    (void)pci_address;
    return (card_allowance){.vram_left = SIZE_MAX, .pinned = SIZE_MAX, .pins_files = true};
}

/* ---- Limits and use */

/* The number after `label` in one of the kernel's small text files, or SIZE_MAX. */
static size_t kernel_number(const char *folder, const char *name, const char *label)
{
    char path[PATH_BYTES];
    buffer text = {0};
    error unused;
    size_t number = SIZE_MAX;
    const char *at = NULL;
    if (path_format(path, &unused, "%s/%s", folder, name) &&
        file_read_text(path, MIB, &text, &unused))
        at = strstr(buffer_slice(&text).data, label);
    if (at) {
        char *end;
        size_t found = strtoull(at + strlen(label), &end, 10);
        number = end > at + strlen(label) ? found : SIZE_MAX;
    }
    buffer_free(&text);
    return number;
}

/* Every group from the process's own up to the root may set a limit, and the least counts. Only
 * version 2 of the cgroup files is read. SIZE_MAX stands for no limit. */
static size_t least_of_all_groups(size_t (*limit_of)(const char *folder))
{
    char folder[PATH_BYTES] = CGROUP_ROOT;
    buffer groups = {0};
    buffer_text(&groups, "\n");
    file_read_text("/proc/self/cgroup", MIB, &groups, &(error){0});
    const char *own = strstr(buffer_slice(&groups).data, "\n0::");
    if (own)
        snprintf(folder, sizeof folder, CGROUP_ROOT "%.*s", (int)strcspn(own + 4, "\n"), own + 4);
    buffer_free(&groups);

    size_t least = SIZE_MAX;
    for (; strlen(folder) >= strlen(CGROUP_ROOT); *strrchr(folder, '/') = 0) {
        size_t limit = limit_of(folder);
        least = MIN(least, limit);
    }
    return least;
}

/* Pages of files count as free, since the kernel can drop them. */
static size_t ram_left_in(const char *folder)
{
    size_t limit = kernel_number(folder, "memory.max", "");
    size_t held = kernel_number(folder, "memory.stat", "anon ");
    return limit == SIZE_MAX || held == SIZE_MAX ? limit : limit - MIN(held, limit);
}

static size_t processors_in(const char *folder)
{
    size_t granted = kernel_number(folder, "cpu.max", "");
    size_t period = kernel_number(folder, "cpu.max", " ");
    return granted == SIZE_MAX || !period ? SIZE_MAX : granted / period;
}

size_t processors_granted(void)
{
    return least_of_all_groups(processors_in);
}

size_t ram_installed(void)
{
    return (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)getpagesize();
}

size_t commit_available(void)
{
    return SIZE_MAX;
}

size_t ram_available(void)
{
    size_t kib = kernel_number("/proc", "meminfo", "MemAvailable:");
    size_t limit = least_of_all_groups(ram_left_in);
    return kib == SIZE_MAX ? limit : MIN(kib << 10, limit);
}

size_t ram_lock_limit(void)
{
    struct rlimit limit;
    bool limited = !getrlimit(RLIMIT_MEMLOCK, &limit) && limit.rlim_cur != RLIM_INFINITY;
    return limited ? (size_t)limit.rlim_cur : SIZE_MAX;
}

size_t ram_peak(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return (size_t)usage.ru_maxrss << 10;
}

uint64_t disk_activity(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return (uint64_t)(usage.ru_inblock + usage.ru_majflt);
}

#include "base/cgroup.h"

#include <stdio.h>
#include <string.h>

#include "base/disk.h"
#include "base/system.h"

#define ROOT "/sys/fs/cgroup"

static size_t least_of_all_groups(size_t (*limit_of)(const char *folder))
{
    char folder[PATH_BYTES] = ROOT;
    buffer groups = {0};
    buffer_text(&groups, "\n");
    file_read_text("/proc/self/cgroup", MIB, &groups, &(error){0});
    const char *own = strstr(buffer_slice(&groups).data, "\n0::");
    if (own)
        snprintf(folder, sizeof folder, ROOT "%.*s", (int)strcspn(own + 4, "\n"), own + 4);
    buffer_free(&groups);

    size_t least = SIZE_MAX;
    for (; strlen(folder) >= strlen(ROOT); *strrchr(folder, '/') = 0) {
        size_t limit = limit_of(folder);
        least = MIN(least, limit);
    }
    return least;
}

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

size_t cgroup_ram_left(void)
{
    return least_of_all_groups(ram_left_in);
}

size_t cgroup_processors(void)
{
    return least_of_all_groups(processors_in);
}

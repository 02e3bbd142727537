/* cgroup.h - what a container or a systemd unit grants this process.
 *
 * Every group from the process's own up to the root may set a limit, and the least counts. Only
 * version 2 of the cgroup files is read. Both give SIZE_MAX where there is no limit. */
#pragma once
#include <stddef.h>

size_t cgroup_ram_left(void);   /* pages of files count as free, since the kernel can drop them */
size_t cgroup_processors(void); /* whole processors' worth of time */

/* watch.h - a mapped file that is in use for a long time, and may be changed or fail meanwhile.
 *
 * Touching a page that can no longer be read would kill the process. In a watched file it gives
 * zeros instead, so work must pass watch_check before its result is believed. */
#pragma once
#include <stdatomic.h>

#include "base/file.h"

typedef struct {
    mapping map;
    const char *path;
    int descriptor; /* for reader.h. It bypasses the page cache, unless that is refused or slow */
    file_facts opened;
    bool is_open;
    atomic_bool unreadable;
} watched_file;

/* Borrows the path. `w` must not move while it is open. */
bool watch_open(watched_file *w, const char *path, error *err);
bool watch_open_unmapped(watched_file *w, const char *path, error *err); /* only for reads */
void watch_close(watched_file *w);                                       /* accepts a zeroed one */
bool watch_check(const watched_file *w, error *err);

static inline bool watch_holds(const watched_file *w, const void *byte)
{
    return (uintptr_t)byte - (uintptr_t)w->map.data < w->map.bytes;
}

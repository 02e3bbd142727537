#include "base/os/watch.h"

enum { MAX_WATCHED = 2048 };

/* The handler of a fault has no argument to find these by. */
static watched_file *_Atomic watched[MAX_WATCHED];

static watched_file *find(const void *byte)
{
    for (int i = 0; i < MAX_WATCHED; i++) {
        watched_file *w = watched[i];
        if (w && watch_holds(w, byte))
            return w;
    }
    return NULL;
}

static bool note_opening(watched_file *w, error *err)
{
    w->is_open = true;
    if (file_measure(w->descriptor, &w->opened, err))
        return true;
    watch_close(w);
    return error_prefix(err, "%s", w->path);
}

bool watch_open(watched_file *w, const char *path, error *err)
{
    *w = (watched_file){.path = path};
    if (!file_map_open(&w->map, &w->descriptor, path, err) || !note_opening(w, err))
        return false;
    watch_begin(w, find);
    for (int i = 0; i < MAX_WATCHED; i++)
        if (atomic_compare_exchange_strong(&watched[i], &(watched_file *){NULL}, w))
            return true;
    watch_close(w);
    return error_set(err, "%s: more than %d model files are open", path, MAX_WATCHED);
}

bool watch_open_unmapped(watched_file *w, const char *path, error *err)
{
    *w = (watched_file){.path = path};
    return (file_open_direct(&w->descriptor, path, err) || error_prefix(err, "%s", path)) &&
           note_opening(w, err);
}

void watch_close(watched_file *w)
{
    if (!w->is_open)
        return;
    for (int i = 0; i < MAX_WATCHED; i++)
        if (watched[i] == w)
            watched[i] = NULL;
    file_close(w->descriptor);
    file_unmap(&w->map);
    w->is_open = false;
}

bool watch_check(const watched_file *w, error *err)
{
    file_facts now;
    if (!file_measure(w->descriptor, &now, err))
        return error_prefix(err, "%s", w->path);
    if (now.bytes < w->opened.bytes)
        return error_set(err, "%s was cut short while in use, from %zu to %zu bytes", w->path,
                         w->opened.bytes, now.bytes);
    if (now.written_ns != w->opened.written_ns)
        return error_set(err, "%s was written to while in use", w->path);
    return !w->unreadable || error_set(err, "%s: the disk failed to deliver a page", w->path);
}

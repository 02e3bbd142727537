#include "base/watch.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_WATCHED = 2048 };

/* A signal handler has no argument to find these by. */
static watched_file *_Atomic watched[MAX_WATCHED];
static struct sigaction earlier_handler;
static size_t page_bytes;

static void on_bus_error(int number, siginfo_t *info, void *context)
{
    (void)context;
    char *page = (char *)info->si_addr - (uintptr_t)info->si_addr % page_bytes;
    for (int i = 0; i < MAX_WATCHED; i++) {
        watched_file *w = watched[i];
        if (w && watch_holds(w, page) &&
            mmap(page, (size_t)((const char *)w->map.data + w->map.bytes - page), PROT_READ,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED) {
            w->unreadable = true;
            return;
        }
    }
    sigaction(number, &earlier_handler, NULL); /* not ours: the access is tried again, for it */
}

static void handle_bus_errors(void)
{
    page_bytes = (size_t)getpagesize();
    sigaction(SIGBUS, &(struct sigaction){.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO},
              &earlier_handler);
}

static bool read_facts(const watched_file *w, struct stat *facts, error *err)
{
    return !fstat(w->descriptor, facts) || error_set(err, "%s: %s", w->path, strerror(errno));
}

static int64_t written_ns(struct stat facts)
{
    return facts.st_mtim.tv_sec * INT64_C(1000000000) + facts.st_mtim.tv_nsec;
}

bool watch_open(watched_file *w, const char *path, error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, handle_bus_errors);
    *w = (watched_file){.path = path};
    if (!file_map_open(&w->map, &w->descriptor, path, err))
        return false;
    if (fcntl(w->descriptor, F_SETFL, O_DIRECT))
        fcntl(w->descriptor, F_SETFL, 0); /* a ring must be allowed to wait */
    struct stat facts;
    if (!read_facts(w, &facts, err)) {
        watch_close(w);
        return false;
    }
    w->written_ns = written_ns(facts);
    for (int i = 0; i < MAX_WATCHED; i++)
        if (atomic_compare_exchange_strong(&watched[i], &(watched_file *){NULL}, w))
            return true;
    watch_close(w);
    return error_set(err, "%s: more than %d model files are open", path, MAX_WATCHED);
}

void watch_close(watched_file *w)
{
    if (!w->map.data)
        return;
    for (int i = 0; i < MAX_WATCHED; i++)
        if (watched[i] == w)
            watched[i] = NULL;
    close(w->descriptor);
    file_unmap(&w->map);
}

bool watch_check(const watched_file *w, error *err)
{
    struct stat facts;
    if (!read_facts(w, &facts, err))
        return false;
    if ((size_t)facts.st_size < w->map.bytes)
        return error_set(err, "%s was cut short while in use, from %zu to %zu bytes", w->path,
                         w->map.bytes, (size_t)facts.st_size);
    if (written_ns(facts) != w->written_ns)
        return error_set(err, "%s was written to while in use", w->path);
    return !w->unreadable || error_set(err, "%s: the disk failed to deliver a page", w->path);
}

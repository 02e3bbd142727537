#include "base/os/watch.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static watch_finder *_Atomic find_file;
static struct sigaction earlier_handler;
static size_t page_bytes;

static void on_bus_error(int number, siginfo_t *info, void *context)
{
    (void)context;
    char *page = (char *)info->si_addr - (uintptr_t)info->si_addr % page_bytes;
    watched_file *w = find_file(page);
    if (w && mmap(page, (size_t)((const char *)w->map.data + w->map.bytes - page), PROT_READ,
                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED)
        w->unreadable = true;
    else /* not ours: the access is tried again, for that handler */
        sigaction(number, &earlier_handler, NULL);
}

static void bypass_cache(int descriptor)
{
    if (fcntl(descriptor, F_SETFL, O_DIRECT))
        fcntl(descriptor, F_SETFL, 0); /* a ring must be allowed to wait */
}

void watch_begin(const watched_file *w, watch_finder *find)
{
    bypass_cache(w->descriptor);
    if (atomic_exchange(&find_file, find))
        return;
    page_bytes = (size_t)getpagesize();
    sigaction(SIGBUS, &(struct sigaction){.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO},
              &earlier_handler);
}

bool file_open_direct(int *descriptor, const char *path, error *err)
{
    *descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (*descriptor < 0)
        return error_set(err, "%s", strerror(errno));
    bypass_cache(*descriptor);
    return true;
}

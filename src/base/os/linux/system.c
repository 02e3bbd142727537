#include "base/system.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "base/calendar.h"
#include "base/os/installed.h"

double clock_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

size_t calendar_format(char *out, size_t size, const char *format)
{
    time_t now = time(NULL);
    struct tm local;
    return localtime_r(&now, &local) ? strftime(out, size, format, &local) : 0;
}

size_t calendar_format_utc(char *out, size_t size, const char *format, time_t when)
{
    struct tm utc;
    return gmtime_r(&when, &utc) ? strftime(out, size, format, &utc) : 0;
}

uint64_t random_seed(void)
{
    uint64_t seed;
    return getentropy(&seed, sizeof seed) ? (uint64_t)(clock_seconds() * 1e9) : seed;
}

const char *environment(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

char *const *environment_entries(void)
{
    return environ;
}

bool environment_set(const char *name, const char *value, error *err)
{
    return !(value ? setenv(name, value, 1) : unsetenv(name)) ||
           error_set(err, "cannot set \"%s\": %s", name, strerror(errno));
}

void *pages_alloc(size_t bytes, const char *what, error *err)
{
    void *pages = mmap(NULL, MAX(bytes, 1), PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED) {
        error_write(err, "cannot have %zu MiB of RAM for %s: %s", DIV_UP(bytes, MIB), what,
                    strerror(errno));
        return NULL;
    }
    madvise(pages, bytes, MADV_HUGEPAGE);
    return pages;
}

void *pages_reserve(size_t bytes, const char *what, error *err)
{
    return pages_alloc(bytes, what, err);
}

bool pages_forbid(void *pages, size_t bytes)
{
    return !mprotect(pages, bytes, PROT_NONE);
}

void pages_free(void *pages, size_t bytes)
{
    if (pages)
        munmap(pages, MAX(bytes, 1));
}

/* The program or the shared library that holds this code. The loader has no name for a program. */
static const char *own_file(void)
{
    static const char here = 0;
    Dl_info unused;
    struct link_map *object;
    bool is_library = dladdr1(&here, &unused, (void **)&object, RTLD_DL_LINKMAP) && *object->l_name;
    return is_library ? object->l_name : "/proc/self/exe";
}

bool installed_path(const char *name, char path[PATH_BYTES], error *err)
{
    char program[PATH_BYTES] = "";
    if (!realpath(own_file(), program))
        return error_set(err, "cannot find the program's folder: %s", strerror(errno));
    return path_near_program(program, name, path, err);
}

const char MODULE_SUFFIX[] = ".so", PROGRAM_SUFFIX[] = "";

const void *module_symbol(const char *name, const char *symbol, error *err)
{
    char file[PATH_BYTES], path[PATH_BYTES];
    if (!path_format(file, err, "%s%s", name, MODULE_SUFFIX) || !installed_path(file, path, err))
        return NULL;
    void *module = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    const void *found = module ? dlsym(module, symbol) : NULL;
    if (!found)
        error_write(err, "%s", dlerror());
    return found;
}

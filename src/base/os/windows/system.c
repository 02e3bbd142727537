#include "base/system.h"

#include "base/os/windows/win32.h"

#include <bcrypt.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/calendar.h"
#include "base/os/installed.h"

double clock_seconds(void)
{
    LARGE_INTEGER ticks, rate;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&rate);
    return (double)ticks.QuadPart / (double)rate.QuadPart;
}

/* Chat templates write %-d for a number without padding, where Microsoft has %#d. */
static size_t format_time(char *out, size_t size, const char *format, const struct tm *when)
{
    char own[1024];
    if (snprintf(own, sizeof own, "%s", format) >= (int)sizeof own)
        return 0;
    for (char *c = strchr(own, '%'); c && c[1]; c = strchr(c + 2, '%'))
        c[1] = c[1] == '-' ? '#' : c[1];
    return strftime(out, size, own, when);
}

size_t calendar_format(char *out, size_t size, const char *format)
{
    time_t now = time(NULL);
    struct tm local;
    return localtime_s(&local, &now) ? 0 : format_time(out, size, format, &local);
}

size_t calendar_format_utc(char *out, size_t size, const char *format, time_t when)
{
    struct tm utc;
    return gmtime_s(&utc, &when) ? 0 : format_time(out, size, format, &utc);
}

uint64_t random_seed(void)
{
    uint64_t seed;
    return BCryptGenRandom(NULL, (UCHAR *)&seed, sizeof seed, BCRYPT_USE_SYSTEM_PREFERRED_RNG)
               ? (uint64_t)(clock_seconds() * 1e9)
               : seed;
}

/* The program's manifest makes these UTF-8, and its arguments too. */
char *const *environment_entries(void)
{
    return _environ;
}

const char *environment(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

bool environment_set(const char *name, const char *value, error *err)
{
    int failure = *name && !strchr(name, '=') ? _putenv_s(name, value ? value : "") : EINVAL;
    return !failure || error_set(err, "cannot set \"%s\": %s", name, strerror(failure));
}

/* ---- hearth's own files */

/* The program or the DLL that holds this code. */
static bool own_file(char path[PATH_BYTES])
{
    static const wchar_t here = 0;
    HMODULE module;
    wide_path wide;
    DWORD how =
        GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
    return GetModuleHandleExW(how, &here, &module) &&
           GetModuleFileNameW(module, wide.text, PATH_BYTES) && narrow(wide.text, path);
}

bool installed_path(const char *name, char path[PATH_BYTES], error *err)
{
    char program[PATH_BYTES];
    return own_file(program)
               ? path_near_program(program, name, path, err)
               : error_set(err, "cannot find the program's folder: %s", last_failure());
}

const char MODULE_SUFFIX[] = ".dll", PROGRAM_SUFFIX[] = ".exe";

const void *module_symbol(const char *name, const char *symbol, error *err)
{
    char file[PATH_BYTES], path[PATH_BYTES];
    if (!path_format(file, err, "%s%s", name, MODULE_SUFFIX) || !installed_path(file, path, err))
        return NULL;
    HMODULE module = LoadLibraryExW(widen(path).text, NULL, LOAD_LIBRARY_SEARCH_SYSTEM32);
    const void *found = module ? (const void *)GetProcAddress(module, symbol) : NULL;
    if (!found)
        error_write(err, "%s: %s", path, last_failure());
    return found;
}

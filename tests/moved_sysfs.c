/* moved_sysfs.c - in `hearth-scripted` on Linux, the folder TEST_SYSFS stands for /sys where a
 * card's connectors are looked for. */
#include <glob.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "wrap.h"

WRAP(int, glob, const char *pattern, int flags, int (*on_error)(const char *, int), glob_t *found)
{
    char moved[PATH_BYTES];
    const char *sysfs = getenv("TEST_SYSFS");
    snprintf(moved, sizeof moved, "%s%s", sysfs ? sysfs : "",
             pattern + (sysfs ? strlen("/sys") : 0));
    return __real_glob(moved, flags, on_error, found);
}

#include <dlfcn.h>

#include "base/system.h"

void *driver_library(driver_kind kind)
{
    static const char *const names[][4] = {
        [DRIVER_CUDA] = {"libcuda.so.1"},
        [DRIVER_HIP] = {"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so"},
    };
    void *library = NULL;
    for (const char *const *name = names[kind]; *name && !library; name++)
        library = dlopen(*name, RTLD_NOW | RTLD_LOCAL);
    return library;
}

void *driver_symbol(void *library, const char *name)
{
    return dlsym(library, name);
}

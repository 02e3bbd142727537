#include "base/os/windows/win32.h"
#include "base/system.h"

/* Both come with the card's driver, so no other folder is searched. */
void *driver_library(driver_kind kind)
{
    static const wchar_t *const names[][3] = {
        [DRIVER_CUDA] = {L"nvcuda.dll"},
        [DRIVER_HIP] = {L"amdhip64_7.dll", L"amdhip64_6.dll"},
    };
    HMODULE library = NULL;
    for (const wchar_t *const *name = names[kind]; *name && !library; name++)
        library = LoadLibraryExW(*name, NULL, LOAD_LIBRARY_SEARCH_SYSTEM32);
    return library;
}

void *driver_symbol(void *library, const char *name)
{
    return (void *)GetProcAddress(library, name);
}

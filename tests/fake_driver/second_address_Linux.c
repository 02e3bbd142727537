/* Private pages cannot be mapped twice, so shared ones take their place while they are pinned. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "fake.h"

static uint8_t *map(uint8_t *at, size_t bytes, int file)
{
    int flags = (at ? MAP_FIXED : 0) | (file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED);
    uint8_t *pages = mmap(at, bytes, PROT_READ | PROT_WRITE, flags, file, 0);
    require(pages != MAP_FAILED, "pinning what is not whole pages");
    return pages;
}

uint8_t *second_address_open(uint8_t *pages, size_t bytes, bool writable)
{
    int file = memfd_create("pinned", MFD_CLOEXEC);
    require(file >= 0 && !ftruncate(file, (off_t)bytes), "out of memory");
    uint8_t *second = memcpy(map(NULL, bytes, file), pages, bytes);
    if (writable)
        map(pages, bytes, file);
    close(file);
    return second;
}

void second_address_close(uint8_t *second, uint8_t *pages, size_t bytes, bool writable)
{
    if (writable)
        memcpy(map(pages, bytes, -1), second, bytes);
    munmap(second, bytes);
}

/* Windows cannot replace part of an allocation, so only pages that never change get a second
 * address, which is that of a copy. */
#include <stdlib.h>
#include <string.h>

#include "fake.h"

uint8_t *second_address_open(uint8_t *pages, size_t bytes, bool writable)
{
    if (writable)
        return pages;
    uint8_t *copy = malloc(bytes);
    require(copy, "out of memory");
    return memcpy(copy, pages, bytes);
}

void second_address_close(uint8_t *second, uint8_t *pages, size_t bytes, bool writable)
{
    (void)pages, (void)bytes;
    if (!writable)
        free(second);
}

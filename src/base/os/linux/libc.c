#include "base/libc.h"

#include <locale.h>
#include <malloc.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

const char *slice_find(slice text, slice part)
{
    return memmem(text.data, text.length, part.data, part.length);
}

double number_parse(const char *text, char **end)
{
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    double number = strtod_l(text, end, plain);
    freelocale(plain);
    return number;
}

void sin_cos(float angle, float *sine, float *cosine)
{
    sincosf(angle, sine, cosine);
}

void stream_flush_each_line(FILE *stream)
{
    setlinebuf(stream);
}

void *heap_alloc_aligned(size_t bytes, size_t alignment)
{
    void *memory;
    return posix_memalign(&memory, alignment, bytes) ? NULL : memory;
}

void heap_free_aligned(void *memory)
{
    free(memory);
}

void heap_trim(void)
{
    malloc_trim(0);
}

#include "base/libc.h"

#include <locale.h>
#include <malloc.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The start of the greatest suffix of `part`, in one order of bytes or the reverse. */
static size_t greatest_suffix(slice part, bool reversed, size_t *period)
{
    size_t best = 0, rival = 1, equal = 0;
    for (*period = 1; rival + equal < part.length;) {
        char ours = part.data[best + equal], theirs = part.data[rival + equal];
        if (ours == theirs && ++equal < *period)
            continue;
        if (ours == theirs) {
            rival += *period;
        } else if ((theirs < ours) != reversed) {
            rival += equal + 1;
            *period = rival - best;
        } else {
            best = rival++;
            *period = 1;
        }
        equal = 0;
    }
    return best;
}

/* Crochemore and Perrin's two-way search: the part is cut in two, and its right half is compared
 * first. Microsoft's library has no memmem. */
const char *slice_find(slice text, slice part)
{
    if (!part.length)
        return text.data;
    size_t periods[2];
    size_t cuts[] = {greatest_suffix(part, false, periods),
                     greatest_suffix(part, true, periods + 1)};
    size_t cut = MAX(cuts[0], cuts[1]), period = periods[cuts[1] > cuts[0]];
    bool repeats = !memcmp(part.data, part.data + period, cut);
    period = repeats ? period : MAX(cut, part.length - cut) + 1;
    for (size_t at = 0, known = 0; at + part.length <= text.length;) {
        size_t right = MAX(cut, known), left = MIN(cut, known);
        while (right < part.length && part.data[right] == text.data[at + right])
            right++;
        if (right == part.length && !memcmp(part.data + left, text.data + at + left, cut - left))
            return text.data + at;
        at += right < part.length ? right - cut + 1 : period;
        known = right == part.length && repeats ? part.length - period : 0;
    }
    return NULL;
}

double number_parse(const char *text, char **end)
{
    _locale_t plain = _create_locale(LC_ALL, "C");
    double number = _strtod_l(text, end, plain);
    _free_locale(plain);
    return number;
}

void sin_cos(float angle, float *sine, float *cosine)
{
    *sine = sinf(angle);
    *cosine = cosf(angle);
}

void stream_flush_each_line(FILE *stream)
{
    setvbuf(stream, NULL, _IONBF, 0); /* Microsoft's _IOLBF buffers fully */
}

void *heap_alloc_aligned(size_t bytes, size_t alignment)
{
    return _aligned_malloc(bytes, alignment);
}

void heap_free_aligned(void *memory)
{
    _aligned_free(memory);
}

void heap_trim(void)
{
    _heapmin();
}

#include "text/repetition.h"

#include <string.h>

#include "base/error.h"

bool repetition_step(repetition_watch *w, int32_t token)
{
    int stuck = 0, count = w->count;
    for (int i = 0; i < count; i++) {
        w->runs[i] = w->recent[i] == token ? w->runs[i] + 1 : 0;
        stuck |= w->runs[i] >= MAX(REPETITION_TOKENS, 2 * (i + 1));
    }
    w->count = MIN(count + 1, LONGEST_PASSAGE);
    memmove(w->recent + 1, w->recent, (size_t)(w->count - 1) * sizeof *w->recent);
    w->recent[0] = token;
    return stuck;
}

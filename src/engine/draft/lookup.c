#include "engine/draft/lookup.h"

#include <string.h>

enum { MOST_TRIES = 32, LONGEST = 48 };

bool lookup_start(lookup *l, int capacity, arena *memory, error *err)
{
    *l = (lookup){.newest = ARENA_NEW(memory, int32_t, LOOKUP_BUCKETS, err),
                  .older = ARENA_NEW(memory, int32_t, (size_t)capacity + 1, err)};
    return l->newest && l->older;
}

void lookup_forget(lookup *l)
{
    if (l->indexed)
        memset(l->newest, 0, LOOKUP_BUCKETS * sizeof *l->newest);
    l->indexed = 0;
}

static int32_t *chain(lookup *l, const int32_t *end)
{
    uint32_t hash = 0;
    for (int i = 1; i <= LOOKUP_LEAST; i++)
        hash = (hash + (uint32_t)end[-i]) * 0x9e3779b1;
    return &l->newest[(hash >> 16) % LOOKUP_BUCKETS];
}

lookup_match lookup_find(lookup *l, const int32_t *tokens, int count)
{
    lookup_match best = {0};
    if (count <= LOOKUP_LEAST)
        return best;
    for (l->indexed = MAX(l->indexed, LOOKUP_LEAST); l->indexed < count; l->indexed++) {
        int32_t *newest = chain(l, tokens + l->indexed);
        l->older[l->indexed] = *newest;
        *newest = l->indexed;
    }
    int end = *chain(l, tokens + count);
    for (int tries = 0; end && tries < MOST_TRIES; tries++, end = l->older[end]) {
        int length = 0;
        while (length < MIN(end, LONGEST) && tokens[end - 1 - length] == tokens[count - 1 - length])
            length++;
        if (length >= LOOKUP_LEAST && length > best.length)
            best = (lookup_match){.next = end, .length = length};
    }
    return best;
}

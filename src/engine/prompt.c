#include "engine/prompt.h"

#include <string.h>
#include <xxhash.h>

#include "base/common.h"

enum { KEYS_AT_ONCE = 256 };

static int32_t span_key(const media_span *span, int position)
{
    int32_t place[] = {position - span->start, span->length};
    return -1 - (int32_t)(XXH3_64bits_withSeed(place, sizeof place, span->hash) >> 33);
}

void prompt_write_keys(engine_prompt p, int from, int to, int32_t *keys)
{
    memcpy(keys, p.tokens + from, (size_t)(to - from) * sizeof *keys);
    for (int i = 0; i < p.n_spans; i++) {
        const media_span *span = &p.spans[i];
        int end = MIN(to, span->start + span->length);
        for (int position = MAX(from, span->start); position < end; position++)
            keys[position - from] = span_key(span, position);
    }
}

int prompt_match(engine_prompt p, int from, int to, const int32_t *keys)
{
    int32_t own[KEYS_AT_ONCE];
    for (int first = from; first < to; first += KEYS_AT_ONCE) {
        int end = MIN(to, first + KEYS_AT_ONCE);
        prompt_write_keys(p, first, end, own);
        for (int position = first; position < end; position++)
            if (own[position - first] != keys[position - from])
                return position;
    }
    return to;
}

bool prompts_start_alike(engine_prompt a, engine_prompt b, int length)
{
    int32_t keys[KEYS_AT_ONCE];
    if (length > MIN(a.length, b.length))
        return false;
    for (int first = 0; first < length; first += KEYS_AT_ONCE) {
        int end = MIN(length, first + KEYS_AT_ONCE);
        prompt_write_keys(a, first, end, keys);
        if (prompt_match(b, first, end, keys) != end)
            return false;
    }
    return true;
}

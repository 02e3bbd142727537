#include "model/keys.h"

#include <inttypes.h>
#include <stdio.h>

const gguf_value *key_find(const key_reader *r, const char *key)
{
    char name[128];
    snprintf(name, sizeof name, "%s.%s", r->prefix, key);
    return gguf_find(r->file, name);
}

int64_t key_item(key_reader *r, const char *key, int index, int64_t low, int64_t high)
{
    int64_t value = low;
    if (!gguf_integer(key_find(r, key), (size_t)index, &value))
        KEY_FAIL(r, "key %s.%s is missing, too short or not an integer", r->prefix, key);
    else if (value < low || value > high)
        KEY_FAIL(r, "key %s.%s is %" PRId64 "; hearth takes %" PRId64 " to %" PRId64, r->prefix,
                 key, value, low, high);
    return r->failed ? low : value;
}

int key_integer(key_reader *r, const char *key, int absent, int low, int high)
{
    return absent != KEY_REQUIRED && !key_find(r, key) ? absent
                                                       : (int)key_item(r, key, 0, low, high);
}

int key_multiple(key_reader *r, const char *key, int absent, int step, int high)
{
    int value = key_integer(r, key, absent, step, high);
    if (value % step || value > high)
        KEY_FAIL(r, "key %s.%s is %d; hearth takes multiples of %d up to %d", r->prefix, key, value,
                 step, high);
    return r->failed ? step : value;
}

float key_positive(key_reader *r, const char *key, float absent)
{
    double value = absent;
    const gguf_value *found = key_find(r, key);
    if ((found && !gguf_number(found, 0, &value)) || !(value > 1e-30 && value < 1e30))
        KEY_FAIL(r, "key %s.%s is missing or not a positive number", r->prefix, key);
    return r->failed ? 1 : (float)value;
}

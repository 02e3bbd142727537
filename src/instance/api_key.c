#include "instance/api_key.h"

#include <string.h>
#include <utf8proc.h>

#include "base/listen.h"
#include "base/system.h"

/* $(cat key.txt) keeps a byte order mark, a CR and spaces, none of which the user sees. */
static slice visible_part(slice key)
{
    size_t mark = slice_starts_with(key, "\xef\xbb\xbf") ? 3 : 0;
    return slice_trim((slice){key.data + mark, key.length - mark});
}

static bool check_key(slice key, const char *source, error *err)
{
    for (size_t at = 0; at < key.length;) {
        int32_t code;
        utf8proc_ssize_t bytes = utf8proc_iterate((const uint8_t *)key.data + at,
                                                  (utf8proc_ssize_t)(key.length - at), &code);
        if (bytes <= 0)
            return error_set(err, "%s is not UTF-8 text; save the key as UTF-8", source);
        utf8proc_category_t kind = utf8proc_category(code);
        if (code != ' ' && kind >= UTF8PROC_CATEGORY_ZS && kind <= UTF8PROC_CATEGORY_CF)
            return error_set(err, "%s has the invisible character U+%04X in its key; take it out",
                             source, (unsigned)code);
        at += (size_t)bytes;
    }
    return key.length || error_set(err, "%s is empty, or has an empty key", source);
}

static bool take_keys(options *o, const char *text, const char *separators, error *err)
{
    api_keys *keys = &o->keys;
    for (const char *at = text; at;) {
        size_t length = strcspn(at, separators);
        slice key = visible_part((slice){at, length});
        if (keys->count == MAX_API_KEYS)
            return error_set(err, "%s has more than %d keys", keys->source, MAX_API_KEYS);
        if (!check_key(key, keys->source, err) ||
            !(keys->at[keys->count++] = arena_text(&o->memory, key.data, key.length, err)))
            return false;
        at = at[length] ? at + length + 1 : NULL;
    }
    return true;
}

static bool check_server(const options *o, error *err)
{
    if (o->keys.count && o->no_api_key)
        return error_set(err, "%s gives a key, but --no-api-key asks for none; leave one out",
                         o->keys.source);
    if (!o->keys.count && !o->no_api_key && !host_is_loopback(o->host))
        return error_set(err,
                         "--host %s is not a loopback address, so anyone who reaches it could use "
                         "the server; set HEARTH_API_KEY or --api-key, or give --no-api-key",
                         o->host);
    return true;
}

bool api_keys_gather(options *o, const char *in_config, error *err)
{
    const struct {
        const char *name, *text;
        const char *separators; /* Strata's users may list several keys */
    } sources[] = {
        {.name = "--api-key", .text = o->api_key, .separators = ""},
        {.name = "HEARTH_API_KEY", .text = environment("HEARTH_API_KEY"), .separators = ""},
        {.name = "STRATA_API_KEY", .text = environment("STRATA_API_KEY"), .separators = ","},
        {.name = "the config's api_key", .text = in_config, .separators = ","},
    };
    if (o->help || !(o->command & HAS_ADDRESS))
        return true;
    for (size_t i = 0; i < COUNT_OF(sources) && !o->keys.count; i++) {
        if (!sources[i].text)
            continue;
        o->keys.source = sources[i].name;
        if (!take_keys(o, sources[i].text, sources[i].separators, err))
            return false;
    }
    return o->command != CMD_SERVE || check_server(o, err);
}

/* guard.c - who may use the server.
 *
 * With a key, the key decides. Without one, any program on this machine may, but not a web page
 * that the user happens to have open: that gives itself away by its Origin or, if it has pointed
 * its own name at this machine, by the Host. */
#include <string.h>

#include "server/internal.h"

static bool is_listed(slice word, const char *list)
{
    for (size_t n; list && *(list += strspn(list, ", ")); list += n) {
        n = strcspn(list, ", ");
        if ((n == 1 && *list == '*') ||
            (n == word.length && !evutil_ascii_strncasecmp(list, word.data, n)))
            return true;
    }
    return false;
}

static slice name_in(const char *host)
{
    if (*host == '[')
        return (slice){host + 1, strcspn(host + 1, "]")};
    return (slice){host, strcspn(host, ":")};
}

static bool is_our_host(const server_config *c, const char *host)
{
    slice name = name_in(host);
    return is_listed(name, "localhost,127.0.0.1,::1") || is_listed(name, c->host) ||
           is_listed(name, c->allowed_hosts);
}

static bool is_same_origin(const char *origin, const char *host)
{
    const char *scheme_end = strstr(origin, "://");
    return host && scheme_end && text_is_nocase(scheme_end + 3, host);
}

/* It takes as long wherever the two differ, so its time gives no letter away. */
static bool is_key(const char *given, const char *key)
{
    if (!given || strlen(given) != strlen(key))
        return false;
    volatile unsigned char difference = 0;
    for (size_t i = 0; key[i]; i++)
        difference |= given[i] ^ key[i];
    return !difference;
}

static bool has_key(http_request *q, const server_config *c)
{
    const char *bearer = http_header(q, "Authorization");
    bearer = bearer && slice_starts_with_nocase(slice_of(bearer), "Bearer ") ? bearer + 7 : NULL;
    for (int i = 0; i < c->n_keys; i++)
        if (is_key(bearer, c->keys[i]) || is_key(http_header(q, "x-api-key"), c->keys[i]))
            return true;
    return false;
}

static void allow_origin(http_request *q, const char *origin)
{
    const char *headers = http_header(q, "Access-Control-Request-Headers");
    http_add_header(q, "Access-Control-Allow-Origin", origin);
    http_add_header(q, "Vary", "Origin");
    if (headers)
        http_add_header(q, "Access-Control-Allow-Headers", headers);
}

refusal guard_request(const server *s, http_request *q, bool is_public)
{
    const server_config *c = &s->config;
    const char *host = http_header(q, "Host"), *origin = http_header(q, "Origin");
    bool is_invited = origin && is_listed(slice_of(origin), c->allowed_origins);
    if (is_invited)
        allow_origin(q, origin);
    if (c->n_keys && !is_public && !has_key(q, c))
        return refusal_of(401, "the API key is missing or wrong");
    if (!c->n_keys && host && !is_our_host(c, host))
        return refusal_of(403, "the host %.100s is not allowed; see --allow-host and --api-key",
                          host);
    if (!c->n_keys && origin && !is_invited && !is_same_origin(origin, host))
        return refusal_of(403, "the origin %.100s is not allowed; see --allow-origin", origin);
    return (refusal){0};
}

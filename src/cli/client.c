#include "cli/client.h"

#include <curl/curl.h>
#include <string.h>

enum { ANSWER_LIMIT = 1 << 20, TIMEOUT_SECONDS = 10 };

bool client_address(const options *o, char url[PATH_BYTES], error *err)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.:_-";
    const char *colon = strchr(o->host, ':');
    if (!*o->host || o->host[strspn(o->host, plain)] || (colon && !strchr(colon + 1, ':')))
        return error_set(err, "--host takes a name or an address alone, not \"%s\"", o->host);
    return path_format(url, err, colon ? "http://[%s]:%d" : "http://%s:%d", o->host, o->port);
}

bool client_met_stranger(const options *o, error *err)
{
    char server[PATH_BYTES];
    return client_address(o, server, err) &&
           error_set(err, "%s does not answer as hearth does; check --host and --port", server);
}

static size_t on_body(char *data, size_t size, size_t count, void *context)
{
    buffer *body = context;
    buffer_append(body, data, size * count);
    return body->length > ANSWER_LIMIT ? 0 : size * count;
}

typedef struct {
    char server[PATH_BYTES];
    long status;
    buffer body;
} server_reply;

static bool transfer(const options *o, const char *route, bool posts, server_reply *r, error *err)
{
    char url[PATH_BYTES];
    if (!client_address(o, r->server, err) || !path_format(url, err, "%s%s", r->server, route))
        return false;
    CURL *h = curl_easy_init();
    if (!h)
        return error_set(err, "cannot start libcurl");
    curl_easy_setopt(h, CURLOPT_URL, url);
    curl_easy_setopt(h, CURLOPT_PROXY, "");
    curl_easy_setopt(h, posts ? CURLOPT_CONNECTTIMEOUT : CURLOPT_TIMEOUT, (long)TIMEOUT_SECONDS);
    curl_easy_setopt(h, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(h, CURLOPT_WRITEDATA, &r->body);
    if (posts)
        curl_easy_setopt(h, CURLOPT_POSTFIELDS, "");
    if (o->keys.count) {
        curl_easy_setopt(h, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl_easy_setopt(h, CURLOPT_XOAUTH2_BEARER, o->keys.at[0]);
    }
    CURLcode result = curl_easy_perform(h);
    curl_easy_getinfo(h, CURLINFO_RESPONSE_CODE, &r->status);
    curl_easy_cleanup(h);
    return !result ||
           error_set(err, "%s: %s; start `hearth serve` first, or check --host and --port",
                     r->server, curl_easy_strerror(result));
}

static json_object *read_reply(const options *o, const server_reply *r, error *err)
{
    json_object *answer = document_parse(buffer_slice(&r->body), err);
    const char *message = member_text(member_of(answer, "error"), "message");
    if (answer && r->status == 200)
        return answer;
    if (r->status == 401)
        error_write(err, "%s wants its key; set HEARTH_API_KEY", r->server);
    else if (r->status == 403)
        error_write(err, "%s refuses that name; give the server --allow-host", r->server);
    else if (*message && r->status != 404)
        error_write(err, "%s: %s", r->server, message);
    else
        client_met_stranger(o, err);
    json_object_put(answer);
    return NULL;
}

static json_object *ask(const options *o, const char *route, bool posts, error *err)
{
    server_reply r = {0};
    json_object *answer = transfer(o, route, posts, &r, err) ? read_reply(o, &r, err) : NULL;
    buffer_free(&r.body);
    return answer;
}

json_object *client_get(const options *o, const char *route, error *err)
{
    return ask(o, route, false, err);
}

json_object *client_post(const options *o, const char *route, error *err)
{
    return ask(o, route, true, err);
}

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

typedef struct {
    char server[PATH_BYTES];
    long status;
    buffer body;     /* of a stream, the line in hand */
    event_reader to; /* zeroed unless it is to be a stream */
} server_reply;

/* Stops at a line that is no event, or at an error. Either stays in the body. */
static void pass_events(server_reply *r)
{
    static const char field[] = "data: ";
    for (const char *end; r->body.length && (end = memchr(r->body.data, '\n', r->body.length));) {
        slice line = {r->body.data, (size_t)(end - r->body.data)};
        bool is_data = slice_starts_with(line, field);
        if (!is_data && line.length && *line.data != ':')
            return;
        size_t skipped = is_data ? strlen(field) : line.length;
        json_object *event =
            document_parse((slice){line.data + skipped, line.length - skipped}, &(error){0});
        bool is_error = member_of(event, "error");
        if (event && !is_error)
            r->to.take(r->to.context, event);
        json_object_put(event);
        size_t used = is_error ? skipped : line.length + 1;
        memmove(r->body.data, r->body.data + used, r->body.length - used);
        buffer_truncate(&r->body, r->body.length - used);
    }
}

static size_t on_body(char *data, size_t size, size_t count, void *context)
{
    server_reply *r = context;
    buffer_append(&r->body, data, size * count);
    if (r->to.take)
        pass_events(r);
    return r->body.failed || r->body.length > ANSWER_LIMIT ? 0 : size * count;
}

static int on_progress(void *context, curl_off_t a, curl_off_t b, curl_off_t c, curl_off_t d)
{
    (void)a, (void)b, (void)c, (void)d;
    const event_reader *to = context;
    return !to->goes_on(to->context);
}

/* `posted` is NULL for a GET. */
static bool transfer(const options *o, const char *route, const char *posted, server_reply *r,
                     error *err)
{
    char url[PATH_BYTES];
    if (!client_address(o, r->server, err) || !path_format(url, err, "%s%s", r->server, route))
        return false;
    CURL *h = curl_easy_init();
    if (!h)
        return error_set(err, "cannot start libcurl");
    curl_easy_setopt(h, CURLOPT_URL, url);
    curl_easy_setopt(h, CURLOPT_PROXY, "");
    curl_easy_setopt(h, posted ? CURLOPT_CONNECTTIMEOUT : CURLOPT_TIMEOUT, (long)TIMEOUT_SECONDS);
    curl_easy_setopt(h, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(h, CURLOPT_WRITEDATA, r);
    if (posted)
        curl_easy_setopt(h, CURLOPT_POSTFIELDS, posted);
    if (r->to.goes_on) {
        curl_easy_setopt(h, CURLOPT_XFERINFOFUNCTION, on_progress);
        curl_easy_setopt(h, CURLOPT_XFERINFODATA, &r->to);
        curl_easy_setopt(h, CURLOPT_NOPROGRESS, 0L);
    }
    if (o->keys.count) {
        curl_easy_setopt(h, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl_easy_setopt(h, CURLOPT_XOAUTH2_BEARER, o->keys.at[0]);
    }
    CURLcode result = curl_easy_perform(h);
    curl_easy_getinfo(h, CURLINFO_RESPONSE_CODE, &r->status);
    curl_easy_cleanup(h);
    return !result || result == CURLE_ABORTED_BY_CALLBACK ||
           error_set(err, "%s: %s; start `hearth serve` first, or check --host and --port",
                     r->server, curl_easy_strerror(result));
}

static json_object *read_reply(const options *o, const server_reply *r, error *err)
{
    json_object *answer = document_parse(buffer_slice(&r->body), err);
    const char *message = member_text(member_of(answer, "error"), "message");
    if (answer && r->status == 200 && !*message)
        return answer;
    if (answer && r->to.take)
        r->to.take(r->to.context, answer);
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

static json_object *ask(const options *o, const char *route, const char *posted, bool *answered,
                        error *err)
{
    server_reply r = {0};
    json_object *answer = transfer(o, route, posted, &r, err) ? read_reply(o, &r, err) : NULL;
    *answered = r.status;
    buffer_free(&r.body);
    return answer;
}

json_object *client_probe(const options *o, const char *route, bool *answered, error *err)
{
    return ask(o, route, NULL, answered, err);
}

json_object *client_get(const options *o, const char *route, error *err)
{
    return ask(o, route, NULL, &(bool){0}, err);
}

json_object *client_post(const options *o, const char *route, error *err)
{
    return ask(o, route, "", &(bool){0}, err);
}

bool client_stream(const options *o, const char *route, const char *body, event_reader to,
                   error *err)
{
    server_reply r = {.to = to};
    bool ok = transfer(o, route, body, &r, err);
    if (ok && to.goes_on(to.context) && (r.status != 200 || r.body.length)) {
        buffer_truncate(&r.body, strcspn(buffer_slice(&r.body).data, "\n"));
        json_object *whole = read_reply(o, &r, err);
        ok = whole && client_met_stranger(o, err);
        json_object_put(whole);
    }
    buffer_free(&r.body);
    return ok;
}

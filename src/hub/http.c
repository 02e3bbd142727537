#include "hub/http.h"

#define CURL_DISABLE_DEPRECATION /* libcurl 7.81 has only the old way to limit redirects */
#include <curl/curl.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/libc.h"
#include "base/system.h"
#include "base/user_folder.h"

enum {
    PARALLEL = 4,
    PAGE_TRIES = 4, /* a listing fails soon, as when the machine is offline */
    FILE_TRIES = 9, /* in a row with no new byte: about a minute */
    STALL_SECONDS = 60,
    LONGEST_WAIT_SECONDS = 301, /* the hub counts requests over five minutes */
    PAGE_LIMIT = 32 << 20,
    TOKEN_BYTES = 4096,
};

static const double FIRST_WAIT_SECONDS = 0.25;

/* One request on its way. */
typedef struct {
    http_request *request; /* NULL while the slot is free */
    CURL *handle;          /* NULL between tries */
    double not_before;
    double quota_seconds; /* until the hub's rate limit starts anew; 0 if it has not said */
    int failures;
    uint64_t most_bytes;
    bool has_body, is_too_long, cannot_store;
    error *err;
    char message[CURL_ERROR_SIZE];
} transfer;

typedef struct {
    CURLM *multi;
    slice endpoint;
    char token[TOKEN_BYTES], token_source[PATH_BYTES];
    transfer slots[PARALLEL];
    error *err;
} client;

void http_escape(buffer *route, const char *path)
{
    while (*path) {
        size_t length = strcspn(path, "/");
        char *escaped = length ? curl_easy_escape(NULL, path, (int)length) : NULL;
        buffer_text(route, escaped ? escaped : "/");
        curl_free(escaped);
        path += MAX(length, 1);
    }
}

bool http_unescape(slice escaped, char path[PATH_BYTES], error *err)
{
    char *plain =
        curl_easy_unescape(NULL, escaped.length ? escaped.data : "", (int)escaped.length, NULL);
    bool ok = plain ? path_format(path, err, "%s", plain) : error_set(err, "out of memory");
    curl_free(plain);
    return ok;
}

/* ---- Settings */

bool hub_home_path(const char *variable, const char *name, char path[PATH_BYTES])
{
    static const struct {
        const char *variable, *below;
    } homes[] = {{"HF_HOME", ""},
                 {"XDG_CACHE_HOME", "/huggingface"},
                 {HOME_VARIABLE, "/.cache/huggingface"}};
    error unused;
    if (environment(variable))
        return path_format(path, &unused, "%s", environment(variable));
    for (size_t i = 0; i < COUNT_OF(homes); i++)
        if (environment(homes[i].variable))
            return path_format(path, &unused, "%s%s/%s", environment(homes[i].variable),
                               homes[i].below, name);
    return false;
}

/* A variable's value, less the spaces and line ends that a settings file leaves around it. */
static slice trimmed_setting(const char *name, const char *absent)
{
    return slice_trim(slice_of(environment(name) ? environment(name) : absent));
}

static bool keep_token(client *c, slice token)
{
    for (size_t i = 0; i < token.length; i++) {
        if (i + 1 == TOKEN_BYTES || token.data[i] <= ' ')
            return error_set(c->err, "the token in %s must be one word of under %d bytes",
                             c->token_source, TOKEN_BYTES);
        c->token[i] = token.data[i];
    }
    return true;
}

static bool read_token(client *c)
{
    slice given = trimmed_setting("HF_TOKEN", "");
    if (given.length)
        return path_format(c->token_source, c->err, "HF_TOKEN") && keep_token(c, given);
    if (!hub_home_path("HF_TOKEN_PATH", "token", c->token_source) || !file_exists(c->token_source))
        return true;
    buffer saved = {0};
    bool ok = file_read_text(c->token_source, TOKEN_BYTES, &saved, c->err) &&
              keep_token(c, slice_trim(buffer_slice(&saved)));
    buffer_free(&saved);
    return ok;
}

static bool read_settings(client *c)
{
    c->endpoint = trimmed_setting("HF_ENDPOINT", "https://huggingface.co");
    if (strncmp(c->endpoint.data, "https://", 8) != 0 &&
        strncmp(c->endpoint.data, "http://", 7) != 0)
        return error_set(c->err, "HF_ENDPOINT must begin with https:// or http://");
    c->endpoint.length -= c->endpoint.data[c->endpoint.length - 1] == '/';
    return read_token(c);
}

/* ---- One try */

static long status_of(const transfer *t)
{
    long status = 0;
    curl_easy_getinfo(t->handle, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

static bool store(transfer *t, const char *data, size_t bytes)
{
    http_request *r = t->request;
    if (!r->file && r->bytes) { /* a server that ignores the range is cut off */
        t->is_too_long = bytes > r->bytes - r->body.length;
        buffer_append(&r->body, data, MIN(bytes, r->bytes - r->body.length));
        return buffer_ok(&r->body, t->err);
    }
    if (!r->file) {
        buffer_append(&r->body, data, bytes);
        return buffer_ok(&r->body, t->err) &&
               (r->body.length <= PAGE_LIMIT ||
                error_set(t->err, "%s: the hub's answer exceeds %d bytes", r->label, PAGE_LIMIT));
    }
    /* A server that ignores the range starts from the top. */
    if (!t->has_body && status_of(t) == 200 && !temp_file_empty(r->file, t->err))
        return false;
    t->has_body = true;
    t->is_too_long = bytes > r->bytes - r->file->bytes;
    return t->is_too_long || temp_file_append(r->file, data, bytes, t->err);
}

static size_t on_body(char *data, size_t size, size_t count, void *context)
{
    transfer *t = context;
    if (status_of(t) != 200 && status_of(t) != 206)
        return 0;
    t->cannot_store = !store(t, data, size * count);
    return t->cannot_store || t->is_too_long ? 0 : size * count;
}

/* Only a link's query is kept, so the next page comes from our hub whatever host it names. */
static void read_link(slice header, buffer *next_page)
{
    const char *query = memchr(header.data, '?', header.length);
    const char *end =
        query ? memchr(query, '>', header.length - (size_t)(query - header.data)) : NULL;
    if (end && slice_find(header, slice_of("rel=\"next\""))) {
        buffer_truncate(next_page, 0);
        buffer_append(next_page, query, (size_t)(end - query));
    }
}

/* The form is `RateLimit: "api";r=REQUESTS_LEFT;t=SECONDS`, whose seconds are rounded down. */
static double read_rate_limit(slice header)
{
    char text[128];
    snprintf(text, sizeof text, "%.*s", (int)MIN(header.length, sizeof text), header.data);
    for (const char *part = strchr(text, ';'); part; part = strchr(part + 1, ';')) {
        const char *name = part + 1 + strspn(part + 1, " ");
        if (!strncmp(name, "t=", 2))
            return number_parse(name + 2, NULL) + 1;
    }
    return 0;
}

static size_t on_header(char *line, size_t size, size_t count, void *context)
{
    transfer *t = context;
    slice header = {.data = line, .length = size * count};
    if (slice_starts_with_nocase(header, "Link:"))
        read_link(header, &t->request->next_page);
    if (slice_starts_with_nocase(header, "RateLimit:"))
        t->quota_seconds = read_rate_limit(header);
    return header.length;
}

static bool start(client *c, transfer *t)
{
    http_request *r = t->request;
    char url[PATH_BYTES], range[32];
    if (!path_format(url, c->err, "%.*s/%s", (int)c->endpoint.length, c->endpoint.data, r->route))
        return false;
    CURL *h = t->handle = curl_easy_init();
    if (!h)
        return error_set(c->err, "cannot start libcurl");
    t->has_body = false;
    t->quota_seconds = 0;
    t->message[0] = 0;
    buffer_truncate(&r->body, 0);
    buffer_truncate(&r->next_page, 0);
    long protocols = CURLPROTO_HTTPS | (strncmp(url, "https:", 6) ? CURLPROTO_HTTP : 0);
    curl_easy_setopt(h, CURLOPT_URL, url);
    curl_easy_setopt(h, CURLOPT_USERAGENT, "hearth");
    curl_easy_setopt(h, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(h, CURLOPT_MAXREDIRS, 10L);
    curl_easy_setopt(h, CURLOPT_REDIR_PROTOCOLS, protocols);
    curl_easy_setopt(h, CURLOPT_CONNECTTIMEOUT, 20L);
    curl_easy_setopt(h, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(h, CURLOPT_LOW_SPEED_TIME, (long)STALL_SECONDS);
    curl_easy_setopt(h, CURLOPT_BUFFERSIZE, 512L << 10);
    curl_easy_setopt(h, CURLOPT_ERRORBUFFER, t->message);
    curl_easy_setopt(h, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(h, CURLOPT_WRITEDATA, t);
    curl_easy_setopt(h, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(h, CURLOPT_HEADERDATA, t);
    curl_easy_setopt(h, CURLOPT_PRIVATE, t);
    if (*c->token) { /* libcurl keeps credentials from every other host, port and scheme */
        curl_easy_setopt(h, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl_easy_setopt(h, CURLOPT_XOAUTH2_BEARER, c->token);
    }
    if (r->file && r->file->bytes) {
        snprintf(range, sizeof range, "%" PRIu64 "-", r->file->bytes);
        curl_easy_setopt(h, CURLOPT_RANGE, range);
    } else if (!r->file && r->bytes) {
        snprintf(range, sizeof range, "0-%" PRIu64, r->bytes - 1);
        curl_easy_setopt(h, CURLOPT_RANGE, range);
    }
    return !curl_multi_add_handle(c->multi, h) || error_set(c->err, "cannot start libcurl");
}

static void stop(client *c, transfer *t)
{
    curl_multi_remove_handle(c->multi, t->handle);
    curl_easy_cleanup(t->handle);
    t->handle = NULL;
}

static bool is_complete(const transfer *t, CURLcode result)
{
    const http_request *r = t->request;
    if (!r->file)
        return r->bytes ? r->body.length == r->bytes : !result && status_of(t) == 200;
    return r->file->bytes == r->bytes || t->is_too_long || status_of(t) == 416;
}

/* Puts the fault in `err`, and says whether another try might do better. */
static bool describe_fault(const client *c, const transfer *t, CURLcode result)
{
    error *err = c->err;
    long status = status_of(t);
    const char *label = t->request->label;
    if ((status == 401 || status == 403) && *c->token)
        error_write(err,
                    "%s: the hub refuses (HTTP %ld); check the name and the token in %s, and for a "
                    "gated model accept its terms",
                    label, status, c->token_source);
    else if (status == 401 || status == 403)
        error_write(err,
                    "%s: the hub refuses (HTTP %ld); check the name, and for a gated or private "
                    "model accept its terms and set HF_TOKEN or run `hf auth login`",
                    label, status);
    else if (status == 404)
        error_write(err, "%s: the hub has no such thing (HTTP 404)", label);
    else if (status >= 400)
        error_write(err, "%s: the hub answers HTTP %ld", label, status);
    else if (result)
        error_write(err, "%s: %s", label, *t->message ? t->message : curl_easy_strerror(result));
    else
        error_write(err, "%s: the hub's answer (HTTP %ld) is incomplete", label, status);
    if (status >= 400)
        return status == 408 || status == 429 || status >= 500;
    return result != CURLE_UNSUPPORTED_PROTOCOL && result != CURLE_TOO_MANY_REDIRECTS &&
           result != CURLE_PEER_FAILED_VERIFICATION && result != CURLE_URL_MALFORMAT;
}

static bool plan_retry(const client *c, transfer *t, CURLcode result)
{
    const temp_file *file = t->request->file;
    if (file && file->bytes > t->most_bytes) {
        t->most_bytes = file->bytes;
        t->failures = 0;
    }
    curl_off_t retry_after = 0;
    curl_easy_getinfo(t->handle, CURLINFO_RETRY_AFTER, &retry_after);
    double asked = fmax((double)retry_after, status_of(t) == 429 ? t->quota_seconds : 0);
    double wait = MAX(asked, FIRST_WAIT_SECONDS * (1 << t->failures));
    t->not_before = clock_seconds() + wait;
    if (!describe_fault(c, t, result) || ++t->failures >= (file ? FILE_TRIES : PAGE_TRIES) ||
        wait > LONGEST_WAIT_SECONDS)
        return false;
    if (asked > 0) {
        error line;
        error_write(&line, "note     %s, and asks for a pause of %.0f s", c->err->text, asked);
        t->request->log(line.text);
    }
    return true;
}

static bool finish_try(client *c, transfer *t, CURLcode result)
{
    if (t->cannot_store)
        return false;
    if (is_complete(t, result))
        t->request = NULL;
    else if (!plan_retry(c, t, result))
        return false;
    stop(c, t);
    return true;
}

/* ---- All requests */

/* Moves the transfers on, and waits a little if none has ended. */
static bool advance(client *c)
{
    int running, queued;
    CURLMcode fault = curl_multi_perform(c->multi, &running);
    CURLMsg *ended = curl_multi_info_read(c->multi, &queued);
    if (ended) {
        char *slot;
        curl_easy_getinfo(ended->easy_handle, CURLINFO_PRIVATE, &slot);
        return finish_try(c, (transfer *)slot, ended->data.result);
    }
    if (!fault)
        fault = curl_multi_poll(c->multi, NULL, 0, 100, NULL);
    return !fault || error_set(c->err, "libcurl: %s", curl_multi_strerror(fault));
}

static void report(const http_request *requests, size_t count, progress_report *progress)
{
    uint64_t done = 0, total = 0;
    for (size_t i = 0; i < count; i++) {
        done += requests[i].file ? requests[i].file->bytes : 0;
        total += requests[i].bytes;
    }
    progress("downloading", done, total);
}

static bool run(client *c, http_request *requests, size_t count, progress_report *progress)
{
    for (size_t next = 0;;) {
        bool is_busy = false;
        for (transfer *t = c->slots; t < c->slots + PARALLEL; t++) {
            if (!t->request && next < count)
                *t = (transfer){.request = &requests[next++], .err = c->err};
            if (t->request && !t->handle && clock_seconds() >= t->not_before && !start(c, t))
                return false;
            is_busy |= t->request != NULL;
        }
        if (!is_busy)
            return true;
        if (!advance(c))
            return false;
        if (progress)
            report(requests, count, progress);
    }
}

bool http_fetch(http_request *requests, size_t count, progress_report *progress, error *err)
{
    if (curl_global_init(CURL_GLOBAL_DEFAULT))
        return error_set(err, "cannot start libcurl");
    client c = {.multi = curl_multi_init(), .err = err};
    /* A connection each, since the limit on speed is usually per connection. */
    curl_multi_setopt(c.multi, CURLMOPT_PIPELINING, (long)CURLPIPE_NOTHING);
    bool ok = read_settings(&c) && run(&c, requests, count, progress);
    for (transfer *t = c.slots; t < c.slots + PARALLEL; t++)
        if (t->handle)
            stop(&c, t);
    curl_multi_cleanup(c.multi);
    curl_global_cleanup();
    return ok;
}

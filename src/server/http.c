/* http.c - a request as its handler sees it, and the reply: whole, or as a stream of events. */
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/calendar.h"
#include "base/system.h"
#include "server/connection.h"

enum { MOST_LINES_A_SECOND = 100, MOST_UNSENT = 256 << 10 };

/* ---- The request */

const char *http_method(const http_request *q)
{
    return q->head.length ? http_method_str(q->parser.method) : "";
}

const char *http_path(const http_request *q)
{
    return buffer_slice(&q->path).data;
}

bool http_is_1_1(const http_request *q)
{
    return q->parser.http_major == 1 && q->parser.http_minor >= 1;
}

const char *http_header(const http_request *q, const char *name)
{
    if (q->part != PAST_HEAD || q->head.failed)
        return NULL;
    const char *end = q->head.data + q->head.length;
    for (const char *at = q->head.data + strlen(q->head.data) + 1; at < end;) {
        const char *value = at + strlen(at) + 1;
        if (value >= end)
            break;
        if (!strcasecmp(at, name))
            return value;
        at = value + strlen(value) + 1;
    }
    return NULL;
}

buffer http_take_body(http_request *q)
{
    buffer body = q->body;
    q->body = (buffer){0};
    return body;
}

/* ---- The log */

/* Anyone who reaches the port can cause these lines, so they must not be able to fill a disk. */
static bool may_log(server *s)
{
    if (clock_seconds() > s->log_second + 1) {
        s->log_second = clock_seconds();
        s->log_lines = 0;
    }
    if (s->log_lines++ == MOST_LINES_A_SECOND)
        s->config.log("note     further refusals in this second are not logged");
    return s->log_lines <= MOST_LINES_A_SECOND;
}

/* The line is printable ASCII, whatever the client sent, and has no query, where keys may be. */
void http_log(const http_request *q, const char *outcome, const char *why)
{
    server *s = q->connection->server;
    char time[32] = "", line[1024];
    if (!may_log(s))
        return;
    calendar_format(time, sizeof time, "%Y-%m-%dT%H:%M:%S%z");
    snprintf(line, sizeof line, "%-8s %s %s %s %.100s: %s", outcome, time, q->connection->peer,
             *http_method(q) ? http_method(q) : "-", *http_path(q) ? http_path(q) : "-", why);
    for (char *c = line; *c; c++)
        if (*c < ' ' || *c > '~')
            *c = '?';
    s->config.log(line);
}

/* The message about a field may quote the prompt, which stays out of the log. */
static void log_refusal(const http_request *q, const refusal *why)
{
    error line;
    if (why->prompt_tokens)
        error_write(&line, "%d the prompt has %d tokens, and the context %d", why->status,
                    why->prompt_tokens, why->context);
    else if (*why->param)
        error_write(&line, "%d for the field %s", why->status, why->param);
    else
        error_write(&line, "%d %s", why->status, why->why.text);
    http_log(q, "refused", line.text);
}

/* ---- Replies */

void http_add_header(http_request *q, const char *name, const char *value)
{
    buffer_printf(&q->reply_headers, "%s: %s\r\n", name, value);
}

/* After a reply to half a request, nothing on the connection can be trusted to start another. */
static void send_head(server *s, http_request *q, int status, const char *type)
{
    char date[32], line[64];
    evutil_date_rfc1123(date, sizeof date, NULL);
    s->replies[status / 100]++;
    q->is_last |= !q->whole;
    http_add_header(q, "Date", date);
    http_add_header(q, "Content-Type", type);
    http_add_header(q, "Cache-Control", "no-store");
    http_add_header(q, "X-Content-Type-Options", "nosniff");
    if (status == 429 || status == 503)
        http_add_header(q, "Retry-After", "2");
    if (q->is_last)
        http_add_header(q, "Connection", "close");
    buffer_text(&q->reply_headers, "\r\n");
    snprintf(line, sizeof line, "HTTP/1.1 %d %s\r\n", status, http_status_str(status));
    connection_write(q->connection, slice_of(line));
    connection_write(q->connection, buffer_slice(&q->reply_headers));
    if (q->reply_headers.failed)
        connection_break(q->connection);
    buffer_free(&q->reply_headers);
}

void http_send(server *s, http_request *q, int status, const char *type, slice body)
{
    if (status != 204)
        buffer_printf(&q->reply_headers, "Content-Length: %zu\r\n", body.length);
    send_head(s, q, status, type);
    if (strcmp(http_method(q), "HEAD") != 0)
        connection_write(q->connection, body);
    connection_end_reply(q->connection);
}

void http_send_json(server *s, http_request *q, int status, buffer *json)
{
    static const char no_memory[] =
        "{\"type\":\"error\",\"error\":{\"type\":\"api_error\",\"message\":\"out of memory\"}}";
    http_send(s, q, json->failed ? 500 : status, "application/json",
              json->failed ? slice_of(no_memory) : buffer_slice(json));
    buffer_free(json);
}

refusal refusal_of(int status, const char *format, ...)
{
    refusal r = {.status = status};
    va_list args;
    va_start(args, format);
    error_write_list(&r.why, format, args);
    va_end(args);
    return r;
}

void http_refuse(server *s, http_request *q, const dialect *d, const refusal *why)
{
    buffer json = {0};
    log_refusal(q, why);
    d->write_refusal(&json, why);
    http_send_json(s, q, why->status, &json);
}

/* ---- Calls */

void call_hold(http_call *c)
{
    c->request->call = c;
}

http_request *call_release(http_call *c)
{
    http_request *q = c->request;
    q->call = NULL;
    c->request = NULL;
    return q;
}

bool call_is_behind(const http_call *c)
{
    return c->request && connection_unsent(c->request->connection) > MOST_UNSENT;
}

/* HTTP/1.0 has no chunks; its stream ends with the connection. */
static void send_chunk(http_request *q, slice bytes)
{
    char size[24];
    snprintf(size, sizeof size, "%zx\r\n", bytes.length);
    connection_write(q->connection, slice_of(http_is_1_1(q) ? size : ""));
    connection_write(q->connection, bytes);
    connection_write(q->connection, slice_of(http_is_1_1(q) ? "\r\n" : ""));
}

void call_stream(http_call *c, buffer *events)
{
    http_request *q = c->request;
    if (!c->streaming) {
        http_add_header(q, "X-Accel-Buffering", "no");
        if (http_is_1_1(q))
            http_add_header(q, "Transfer-Encoding", "chunked");
        send_head(c->server, q, 200, "text/event-stream");
        c->streaming = true;
    }
    if (events->failed)
        connection_break(q->connection);
    else if (events->length)
        send_chunk(q, buffer_slice(events));
    buffer_free(events);
}

void call_end_stream(http_call *c)
{
    http_request *q = call_release(c);
    send_chunk(q, slice_of(""));
    connection_end_reply(q->connection);
}

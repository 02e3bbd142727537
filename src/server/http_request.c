/* http_request.c - a request as its handler sees it, and its line in the log. */
#include <stdio.h>
#include <string.h>

#include "base/calendar.h"
#include "base/system.h"
#include "server/connection.h"

enum { MOST_LINES_A_SECOND = 100 };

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
        if (text_is_nocase(at, name))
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

refusal refusal_of(int status, const char *format, ...)
{
    refusal r = {.status = status};
    va_list args;
    va_start(args, format);
    error_write_list(&r.why, format, args);
    va_end(args);
    return r;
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

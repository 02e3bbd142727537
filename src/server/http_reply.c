/* http_reply.c - the reply to a request: whole, or as a stream of events. */
#include <stdio.h>
#include <string.h>

#include "server/connection.h"

enum { MOST_UNSENT = 256 << 10 };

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
        send_head(c->server, q, 200, c->stream_type ? c->stream_type : "text/event-stream");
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

/* http.c - replies through libevent, whole or as a stream of events. */
#include <event2/bufferevent.h>
#include <stdio.h>

#include "server/internal.h"

const char *http_header(http_request *q, const char *name)
{
    return evhttp_find_header(evhttp_request_get_input_headers(q), name);
}

void http_add_header(http_request *q, const char *name, const char *value)
{
    evhttp_add_header(evhttp_request_get_output_headers(q), name, value);
}

static void describe(server *s, http_request *q, int status, const char *type)
{
    s->replies[status / 100]++;
    http_add_header(q, "Content-Type", type);
    http_add_header(q, "Cache-Control", "no-store");
    http_add_header(q, "X-Content-Type-Options", "nosniff");
    if (status == 429 || status == 503)
        http_add_header(q, "Retry-After", "2");
}

void http_send(server *s, http_request *q, int status, const char *type, slice body)
{
    describe(s, q, status, type);
    if (evhttp_request_get_command(q) != EVHTTP_REQ_HEAD)
        evbuffer_add(evhttp_request_get_output_buffer(q), body.data, body.length);
    evhttp_send_reply(q, status, status == 429 ? "Too Many Requests" : NULL, NULL);
}

void http_send_json(server *s, http_request *q, int status, buffer *json)
{
    if (json->failed)
        http_send(s, q, 500, "text/plain", slice_of("out of memory\n"));
    else
        http_send(s, q, status, "application/json", buffer_slice(json));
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
    d->write_refusal(&json, why);
    http_send_json(s, q, why->status, &json);
}

/* ---- Calls */

/* When a connection fails, libevent leaves an unanswered request to its handler. */
static void on_close(struct evhttp_connection *connection, void *context)
{
    (void)connection;
    http_call *c = context;
    if (!evhttp_request_get_connection(c->request))
        evhttp_request_free(c->request);
    c->request = NULL;
    c->on_gone(c->context);
}

/* libevent stops reading while a request is with its handler, and so would not see the client go.
 * Reading goes on here without a time limit; a request that is sent ahead waits in the buffer. */
void call_hold(http_call *c)
{
    struct evhttp_connection *connection = evhttp_request_get_connection(c->request);
    struct bufferevent *channel = evhttp_connection_get_bufferevent(connection);
    bufferevent_data_cb on_write;
    bufferevent_event_cb on_event;
    void *context;
    bufferevent_getcb(channel, NULL, &on_write, &on_event, &context);
    bufferevent_setcb(channel, NULL, on_write, on_event, context);
    bufferevent_setwatermark(channel, EV_READ, 0, MAX_HEADER_BYTES);
    bufferevent_set_timeouts(channel, NULL, &(struct timeval){.tv_sec = c->server->config.timeout});
    bufferevent_enable(channel, EV_READ);
    evhttp_connection_set_closecb(connection, on_close, c);
}

http_request *call_release(http_call *c)
{
    http_request *q = c->request;
    struct evhttp_connection *connection = evhttp_request_get_connection(q);
    struct bufferevent *channel = evhttp_connection_get_bufferevent(connection);
    evhttp_connection_set_closecb(connection, NULL, NULL);
    bufferevent_disable(channel, EV_READ);
    bufferevent_setwatermark(channel, EV_READ, 0, 0);
    evhttp_connection_set_timeout(connection, c->server->config.timeout);
    c->request = NULL;
    return q;
}

void call_stream(http_call *c, buffer *events)
{
    if (!c->streaming) {
        describe(c->server, c->request, 200, "text/event-stream");
        http_add_header(c->request, "X-Accel-Buffering", "no");
        evhttp_send_reply_start(c->request, 200, NULL);
        c->streaming = true;
    }
    struct evbuffer *chunk = events->failed ? NULL : evbuffer_new();
    events->failed = !chunk || evbuffer_add(chunk, events->data, events->length);
    if (chunk) {
        evhttp_send_reply_chunk(c->request, chunk);
        evbuffer_free(chunk);
    }
    buffer_truncate(events, 0);
}

void call_end_stream(http_call *c)
{
    evhttp_send_reply_end(call_release(c));
}

/* connection.c - takes connections, and reads requests from them within limits.
 *
 * libevent moves the bytes and http-parser frames them. The server sees a request's head before any
 * of its body is kept. The limits are on connections, on the time for a request to arrive, and on
 * the bytes of all bodies together. */
#include "server/connection.h"

#include <ctype.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/listener.h>
#include <stdlib.h>
#include <string.h>

#include "base/listen.h"
#include "base/system.h"

enum {
    SPARE_CONNECTIONS = 256, /* beyond one for each request that may run or wait */
    SPARE_DESCRIPTORS = 32,  /* left for the cache's files */
};

/* Large bodies leave a share to small ones, so that a few cannot shut out everyone else. */
static const size_t SMALL_BODY = MIB, ROOM_FOR_LARGE = 192 * MIB, LEAST_FOR_SMALL = 64 * MIB;

static const struct timeval MOMENT = {.tv_usec = 100000};

static bool is_post(const http_request *q)
{
    return q->parser.method == HTTP_POST;
}

static void drop_body(http_request *q)
{
    q->connection->server->body_bytes -= q->body.length;
    buffer_free(&q->body);
}

static void reset_request(connection *c)
{
    http_request *q = &c->request;
    q->connection = c;
    drop_body(q);
    buffer_free(&q->head);
    buffer_free(&q->path);
    buffer_free(&q->reply_headers);
    *q = (http_request){.connection = c};
    http_parser_init(&q->parser, HTTP_REQUEST);
    q->parser.data = q;
}

/* While the server has the turn there is no deadline, but writes have a timeout of their own. */
static void enter(connection *c, connection_state state)
{
    c->state = state;
    c->since = clock_seconds();
    if (state == ANSWERING || state == SENDING)
        event_del(c->deadline);
    else
        event_add(c->deadline, &(struct timeval){.tv_sec = c->server->config.timeout});
}

/* libevent would close the socket only later, after a whole burst of others has been accepted. */
static void connection_free(connection *c)
{
    server *s = c->server;
    http_call *call = c->request.call;
    *(c->previous ? &c->previous->next : &s->connections) = c->next;
    if (c->next)
        c->next->previous = c->previous;
    s->n_connections--;
    evutil_socket_t socket = bufferevent_getfd(c->channel);
    bufferevent_disable(c->channel, EV_READ | EV_WRITE);
    bufferevent_free(c->channel);
    evutil_closesocket(socket);
    event_free(c->deadline);
    reset_request(c);
    free(c);
    if (call) {
        call->request = NULL;
        call->on_change(call->context);
    }
}

/* ---- Writing */

void connection_break(connection *c)
{
    bufferevent_disable(c->channel, EV_READ | EV_WRITE);
    bufferevent_trigger_event(c->channel, BEV_EVENT_ERROR, BEV_TRIG_DEFER_CALLBACKS);
}

void connection_write(connection *c, slice bytes)
{
    if (bytes.length && bufferevent_write(c->channel, bytes.data, bytes.length))
        connection_break(c);
}

size_t connection_unsent(const connection *c)
{
    return evbuffer_get_length(bufferevent_get_output(c->channel));
}

void connection_end_reply(connection *c)
{
    drop_body(&c->request);
    enter(c, SENDING);
    if (!connection_unsent(c))
        bufferevent_trigger(c->channel, EV_WRITE, BEV_TRIG_DEFER_CALLBACKS);
}

/* ---- Room for bodies */

static size_t unsent_replies(const server *s)
{
    size_t bytes = 0;
    for (const connection *c = s->connections; c; c = c->next)
        bytes += c->request.admitted && is_post(&c->request) ? connection_unsent(c) : 0;
    return bytes;
}

/* Whether the body may grow by `more`, while the server holds `besides` bytes apart from bodies. */
static refusal check_room(const http_request *q, uint64_t more, size_t besides)
{
    const server *s = q->connection->server;
    if (more > MAX_BODY_BYTES - q->body.length)
        return refusal_of(413, "the body is larger than %d MiB", MAX_BODY_BYTES >> 20);
    size_t room = ROOM_FOR_LARGE;
    if (q->body.length + more <= SMALL_BODY)
        room += MAX(LEAST_FOR_SMALL, (size_t)s->config.queue * SMALL_BODY);
    if (s->body_bytes + besides + more > room)
        return refusal_of(429, "the requests under way fill the %zu MiB that they may hold",
                          room / MIB);
    return (refusal){0};
}

/* ---- http-parser's callbacks. Each stops the parser, by returning -1, once it has refused. */

static int stop_if(http_request *q, refusal why)
{
    if (why.status)
        q->connection->server->router.refuse(q->connection->server, q, &why);
    return why.status ? -1 : 0;
}

static refusal head_too_large(void)
{
    return refusal_of(431, "the headers are larger than %d KiB", MAX_HEADER_BYTES >> 10);
}

static int on_begin(http_parser *parser)
{
    enter(((http_request *)parser->data)->connection, RECEIVING);
    return 0;
}

static void end_part(http_request *q, head_part next)
{
    buffer *head = &q->head;
    struct http_parser_url url = {0};
    if (q->part == IN_TARGET && head->length &&
        !http_parser_parse_url(head->data, head->length, false, &url))
        buffer_append(&q->path, head->data + url.field_data[UF_PATH].off,
                      url.field_data[UF_PATH].len);
    while (q->part == IN_VALUE && head->length && isblank((uint8_t)head->data[head->length - 1]))
        buffer_truncate(head, head->length - 1);
    buffer_append(head, "", 1);
    q->part = next;
}

/* Each part may come in pieces. Trailers count for nothing. */
static int add_to_head(http_request *q, head_part part, const char *bytes, size_t length)
{
    if (q->part == PAST_HEAD)
        return 0;
    if (q->part != part)
        end_part(q, part);
    for (size_t i = 0; i < length; i++)
        if ((uint8_t)bytes[i] <= ' ' && !(part == IN_VALUE && isblank((uint8_t)bytes[i])))
            return stop_if(q, refusal_of(400, "a header has a character that HTTP forbids there"));
    buffer_append(&q->head, bytes, length);
    return q->head.length > MAX_HEADER_BYTES ? stop_if(q, head_too_large()) : 0;
}

static int on_target(http_parser *parser, const char *bytes, size_t length)
{
    return add_to_head(parser->data, IN_TARGET, bytes, length);
}

static int on_name(http_parser *parser, const char *bytes, size_t length)
{
    return add_to_head(parser->data, IN_NAME, bytes, length);
}

static int on_value(http_parser *parser, const char *bytes, size_t length)
{
    return add_to_head(parser->data, IN_VALUE, bytes, length);
}

static int on_head(http_parser *parser)
{
    http_request *q = parser->data;
    server *s = q->connection->server;
    end_part(q, PAST_HEAD);
    if (q->head.failed || q->path.failed)
        return stop_if(q, refusal_of(500, "out of memory"));
    const char *coding = http_header(q, "Transfer-Encoding"), *expect = http_header(q, "Expect");
    uint64_t length = http_header(q, "Content-Length") ? parser->content_length : 0;
    if (coding && !text_is_nocase(coding, "chunked"))
        return stop_if(q, refusal_of(400, "the only Transfer-Encoding that is read is chunked"));
    q->is_last = !http_is_1_1(q) || !http_should_keep_alive(parser);
    if (!coding && !length)
        return 0;
    if (stop_if(q, s->router.admit(s, q)) ||
        (is_post(q) && stop_if(q, check_room(q, length, unsent_replies(s)))))
        return -1;
    q->admitted = true;
    if (expect && text_is_nocase(expect, "100-continue") && http_is_1_1(q))
        connection_write(q->connection, slice_of("HTTP/1.1 100 Continue\r\n\r\n"));
    return 0;
}

/* Only routes that take POST read a body, and none of them is public. */
static int on_body(http_parser *parser, const char *bytes, size_t length)
{
    http_request *q = parser->data;
    if (!is_post(q))
        return 0;
    if (stop_if(q, check_room(q, length, 0)))
        return -1;
    buffer_append(&q->body, bytes, length);
    if (q->body.failed)
        return stop_if(q, refusal_of(500, "out of memory"));
    q->connection->server->body_bytes += length;
    return 0;
}

static int on_end(http_parser *parser)
{
    ((http_request *)parser->data)->whole = true;
    http_parser_pause(parser, true);
    return 0;
}

/* ---- A connection's events */

static void hand_over(http_request *q)
{
    server *s = q->connection->server;
    enter(q->connection, ANSWERING);
    if (q->admitted || !stop_if(q, s->router.admit(s, q)))
        s->router.answer(s, q);
}

static void parse(connection *c, struct evbuffer *input)
{
    static const http_parser_settings callbacks = {.on_message_begin = on_begin,
                                                   .on_url = on_target,
                                                   .on_header_field = on_name,
                                                   .on_header_value = on_value,
                                                   .on_headers_complete = on_head,
                                                   .on_body = on_body,
                                                   .on_message_complete = on_end};
    http_request *q = &c->request;
    const char *bytes = (const char *)evbuffer_pullup(input, -1);
    if (!bytes)
        return;
    evbuffer_drain(input,
                   http_parser_execute(&q->parser, &callbacks, bytes, evbuffer_get_length(input)));
    enum http_errno fault = HTTP_PARSER_ERRNO(&q->parser);
    if (q->whole)
        hand_over(q);
    else if (fault == HPE_HEADER_OVERFLOW)
        stop_if(q, head_too_large());
    else if (fault && c->state != SENDING)
        stop_if(q, refusal_of(400, "this is not valid HTTP: %s", http_errno_description(fault)));
}

/* Reading goes on during a reply, to see the client go. A request that is sent ahead waits. */
static void on_readable(struct bufferevent *channel, void *context)
{
    connection *c = context;
    struct evbuffer *input = bufferevent_get_input(channel);
    if (c->state == IDLE || c->state == RECEIVING)
        parse(c, input);
    if (c->state == CLOSING)
        evbuffer_drain(input, evbuffer_get_length(input));
    if (evbuffer_get_length(input) >= MAX_HEADER_BYTES)
        bufferevent_disable(channel, EV_READ);
}

static void on_sent(struct bufferevent *channel, void *context)
{
    connection *c = context;
    http_call *call = c->request.call;
    if (call)
        call->on_change(call->context);
    if (c->state != SENDING || connection_unsent(c))
        return;
    if (c->request.is_last)
        socket_end_output(bufferevent_getfd(channel));
    enter(c, c->request.is_last ? CLOSING : IDLE);
    reset_request(c);
    bufferevent_enable(channel, EV_READ);
    on_readable(channel, c);
}

/* A client that has closed only its sending side still gets a reply that is already whole. */
static void on_trouble(struct bufferevent *channel, short what, void *context)
{
    (void)channel;
    connection *c = context;
    if (what == (BEV_EVENT_READING | BEV_EVENT_EOF) && c->state == SENDING)
        return;
    if (what & BEV_EVENT_TIMEOUT)
        http_log(&c->request, "dropped", "the reply went unread for --client-timeout seconds");
    connection_free(c);
}

static void on_deadline(evutil_socket_t unused, short what, void *context)
{
    (void)unused, (void)what;
    connection *c = context;
    if (c->state == RECEIVING)
        http_log(&c->request, "dropped",
                 "the request took over --client-timeout seconds to arrive");
    connection_free(c);
}

/* ---- The listener */

/* The connection that has waited longest among those with no admitted request, so that clients
 * without the key cannot keep out one that has it. `newest` is such a connection. */
static connection *least_needed(connection *newest)
{
    connection *least = newest;
    for (connection *c = newest->server->connections; c; c = c->next)
        if (!(c->request.admitted && is_post(&c->request)) && c->since <= least->since)
            least = c;
    return least;
}

static void evict(connection *c)
{
    if (c->state == IDLE || c->state == RECEIVING) {
        struct evbuffer *output = bufferevent_get_output(c->channel);
        stop_if(&c->request, refusal_of(503, "the server has too many connections"));
        evbuffer_unfreeze(output, true);
        evbuffer_write(output, bufferevent_getfd(c->channel));
    }
    connection_free(c);
}

/* The system gives out the lowest free descriptor, so a socket's number shows how many are in use
 * for other things. */
static bool is_crowded(server *s, evutil_socket_t newest)
{
    s->other_descriptors = MAX(s->other_descriptors, (int)newest + 1 - s->n_connections);
    int wanted = s->n_connections + s->other_descriptors + SPARE_DESCRIPTORS;
    return s->n_connections > s->config.parallel + s->config.queue + SPARE_CONNECTIONS ||
           (size_t)wanted > descriptor_limit();
}

static void on_accept(struct evconnlistener *listener, evutil_socket_t socket,
                      struct sockaddr *address, int length, void *context)
{
    (void)listener;
    server *s = context;
    connection *c = calloc(1, sizeof *c);
    struct event *deadline = c ? evtimer_new(s->events, on_deadline, c) : NULL;
    struct bufferevent *channel = deadline ? bufferevent_socket_new(s->events, socket, 0) : NULL;
    if (!channel) {
        if (deadline)
            event_free(deadline);
        free(c);
        evutil_closesocket(socket);
        return;
    }
    *c =
        (connection){.server = s, .next = s->connections, .channel = channel, .deadline = deadline};
    if (c->next)
        c->next->previous = c;
    s->connections = c;
    s->n_connections++;
    address_text(address, length, c->peer, sizeof c->peer);
    reset_request(c);
    enter(c, IDLE);
    bufferevent_setcb(channel, on_readable, on_sent, on_trouble, c);
    bufferevent_set_timeouts(channel, NULL, &(struct timeval){.tv_sec = s->config.timeout});
    bufferevent_enable(channel, EV_READ);
    if (is_crowded(s, socket))
        evict(least_needed(c));
}

static void resume_accepting(evutil_socket_t unused, short what, void *listener)
{
    (void)unused, (void)what;
    evconnlistener_enable(listener);
}

/* With no descriptor left, the listener would spin until one is closed. */
static void on_accept_error(struct evconnlistener *listener, void *unused)
{
    (void)unused;
    if (!event_base_once(evconnlistener_get_base(listener), -1, EV_TIMEOUT, resume_accepting,
                         listener, &MOMENT))
        evconnlistener_disable(listener);
}

bool connections_start(server *s, error *err)
{
    socket_handle socket = listen_on(s->config.host, &s->config.port, err);
    if (socket < 0)
        return error_prefix(err, "choose another --port or --host");
    s->listener = evconnlistener_new(s->events, on_accept, s,
                                     LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0, socket);
    if (!s->listener) {
        evutil_closesocket(socket);
        return error_set(err, "out of memory");
    }
    evconnlistener_set_error_cb(s->listener, on_accept_error);
    return true;
}

void connections_nudge(server *s)
{
    for (const connection *c = s->connections; c; c = c->next)
        if (c->request.call)
            c->request.call->on_change(c->request.call->context);
}

void connections_end(server *s)
{
    if (s->listener)
        evconnlistener_free(s->listener);
    for (connection *c = s->connections, *next; c; c = next) {
        next = c->next;
        connection_free(c);
    }
}

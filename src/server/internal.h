/* internal.h - what the files of the HTTP thread share. */
#pragma once
#include <event2/event.h>

#include "server/answer.h"
#include "server/roster.h"
#include "server/server.h"

enum {
    MAX_BODY_BYTES = 64 << 20,
    MAX_HEADER_BYTES = 64 << 10,
    MAX_QUERIES = 32,
    MAX_SWITCHING = 32
};

typedef struct connection connection;
typedef struct http_request http_request;

typedef enum { SERVER_LOADING, SERVER_OPEN, SERVER_STOPPING } server_state;

/* What a connection does with a request. */
typedef struct {
    refusal (*admit)(server *s, http_request *q); /* by its head; status 0 lets its body be taken */
    void (*answer)(server *s, http_request *q);   /* once it is admitted and whole */
    void (*refuse)(server *s, http_request *q, const refusal *why); /* in its route's dialect */
} router;

struct server {
    server_config config;
    roster roster;
    router router;

    _Atomic server_state state; /* the held model has a scheduler once this has left loading */
    work_queue *preparers, *looper;
    queued_task loop;

    struct event_base *events;
    struct evconnlistener *listener;
    struct event *signals[2], *closer;

    /* Only the HTTP thread uses these. */
    connection *connections;
    int n_connections, other_descriptors;
    size_t body_bytes; /* of all requests, from their first byte to the end of their exchange */
    size_t rule_bytes; /* of the grammars of all requests that wait or run */
    double log_second; /* when the second began in which log_lines were due */
    int log_lines;
    int generating, querying; /* exchanges under way */
    int switching;            /* requests for sleep or waking under way */
    uint64_t replies[6];      /* by the first digit of their status */
};

/* ---- connection.c */

bool connections_start(server *s, error *err);
void connections_nudge(server *s); /* calls every call's on_change */
void connections_end(server *s);   /* once the loop has ended */

/* ---- http_request.c. A request is good until it has had its reply. */

const char *http_method(const http_request *q);
const char *http_path(const http_request *q);
const char *http_header(const http_request *q, const char *name); /* or NULL */
bool http_is_1_1(const http_request *q);
buffer http_take_body(http_request *q); /* the caller takes its length off body_bytes in the end */
void http_log(const http_request *q, const char *outcome, const char *why);
refusal refusal_of(int status, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* ---- http_reply.c */

void http_add_header(http_request *q, const char *name, const char *value);
void http_send(server *s, http_request *q, int status, const char *type, slice body);
void http_send_json(server *s, http_request *q, int status, buffer *json); /* and frees it */
void http_refuse(server *s, http_request *q, const dialect *d, const refusal *why);

/* A request whose reply takes a while. `request` becomes NULL if the client goes away. */
typedef struct {
    server *server;
    http_request *request;
    const char *stream_type;
    bool streaming;
    void (*on_change)(void *context); /* the client has gone, or has taken all that was sent */
    void *context;
} http_call;

void call_hold(http_call *c);                   /* `c` must not move until one of the last two */
void call_stream(http_call *c, buffer *events); /* sends them, and empties the buffer */
bool call_is_behind(const http_call *c);        /* the client has yet to take much of the stream */
void call_end_stream(http_call *c);
http_request *call_release(http_call *c); /* for a plain reply */

/* ---- guard.c */

/* Checks the Host, the Origin and, unless the route is public, the key. Adds the CORS
 * headers that are due. The status is 0 if the request may pass. */
refusal guard_request(const server *s, http_request *q, bool is_public);

/* ---- exchange.c: a request for a reply, or a query, such as for a count of tokens */

refusal refusal_for_outcome(const engine_request *t); /* any but REQUEST_DONE */
refusal exchange_check_room(const server *s, const dialect *d);
void exchange_start(server *s, http_request *q, const dialect *d);

/* ---- sleep.c. Each answers once it has happened. */

void serve_sleep(server *s, http_request *q);
void serve_wake(server *s, http_request *q);

/* ---- status.c */

void serve_health(server *s, http_request *q);
void serve_models(server *s, http_request *q);
void serve_model(server *s, http_request *q);
void serve_metrics(server *s, http_request *q);
void serve_status(server *s, http_request *q);
void serve_props(server *s, http_request *q);

/* ---- api/ollama_models.c */

void serve_ollama_tags(server *s, http_request *q);
void serve_ollama_ps(server *s, http_request *q);
void serve_ollama_version(server *s, http_request *q);

/* ---- page.c */

void serve_page(server *s, http_request *q);

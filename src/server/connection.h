/* connection.h - a client's connection and the request under way on it. connection.c reads the
 * request, http_request.c shows it and http_reply.c writes the reply; no other file looks inside.
 *
 * Only a connection's own events and the listener free it, so writing to one never does. */
#pragma once
#include <http_parser.h>

#include "server/internal.h"

typedef enum {
    IDLE,      /* between requests */
    RECEIVING, /* the head, then the body */
    ANSWERING, /* the request is with its handler */
    SENDING,   /* the reply is whole; the next request waits until the client has taken it */
    CLOSING,   /* input is thrown away until the client hangs up, lest a reset wipe out the reply */
} connection_state;

typedef enum { IN_TARGET, IN_NAME, IN_VALUE, PAST_HEAD } head_part;

struct http_request {
    connection *connection;
    http_parser parser;
    buffer head; /* the target, then each header's name and value, all ended by NUL */
    head_part part;
    buffer path, body;
    bool admitted, whole;
    bool is_last; /* on its connection */

    buffer reply_headers;
    http_call *call; /* or NULL */
};

struct connection {
    server *server;
    connection *previous, *next;
    char peer[48];
    struct bufferevent *channel;
    struct event *deadline;
    connection_state state;
    double since; /* when it entered that state */
    http_request request;
};

void connection_write(connection *c, slice bytes);
size_t connection_unsent(const connection *c);
void connection_end_reply(connection *c);
void connection_break(connection *c); /* closes it once the event under way has been handled */

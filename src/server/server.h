/* server.h - the HTTP server.
 *
 * libevent runs on a thread of the server's own. Two more parse requests and make their prompts, so
 * that a large one holds up no stream. The thread that calls server_run runs the engine. */
#pragma once
#include "instance/instance.h"
#include "scheduler/scheduler.h"

/* The strings are borrowed. */
typedef struct {
    const char *host;
    int port;                /* 0 for any */
    const char *const *keys; /* a client needs one of them, if there are any */
    int n_keys;
    const char *allowed_hosts, *allowed_origins; /* separated by commas, or NULL */
    int parallel, queue;                         /* requests on the engine, and waiting for it */
    int timeout;                   /* seconds for a request to arrive, or a reply to go unread */
    prefix_cache_config cache;     /* each model sets its own limit on RAM */
    void (*log)(const char *line); /* called from any thread */
} server_config;

typedef struct server server;

/* Opens the model that the options name, starts to listen, and answers 503 until server_open has
 * loaded it. It borrows the options. */
server *server_new(const server_config *config, const options *o, error *err);
int server_port(const server *s);

/* For the thread that runs the engine: the model that is open now, or NULL. */
instance *server_instance(server *s);

/* The first loads the model. The second serves until SIGINT or SIGTERM. */
bool server_open(server *s, error *err);
bool server_run(server *s, error *err);

/* Sends what is left to send, and stops listening. Accepts NULL. */
void server_free(server *s);

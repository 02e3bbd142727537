/* server.h - the HTTP server.
 *
 * libevent runs on a thread of the server's own. Two more parse requests and make their prompts, so
 * that a large one holds up no stream. The thread that calls server_run runs the engine. */
#pragma once
#include "scheduler/scheduler.h"

/* The strings are borrowed. */
typedef struct {
    const char *host;
    int port;                /* 0 for any */
    const char *const *keys; /* a client needs one of them, if there are any */
    int n_keys;
    const char *allowed_hosts, *allowed_origins; /* separated by commas, or NULL */
    int parallel, queue;                         /* requests on the engine, and waiting for it */
    int timeout; /* seconds for a request to arrive, or a reply to go unread */
    prefix_cache_config cache;
    reply_settings defaults;

    /* Both are called from any thread. */
    double (*progress)(void); /* of loading, from 0 to 1 */
    void (*log)(const char *line);
} server_config;

typedef struct server server;

/* Starts to listen, and answers 503 while the engine is being loaded. Borrows all three. */
server *server_new(const server_config *config, const model *m, const tokenizer *t, engine *e,
                   error *err);
int server_port(const server *s);

/* Call the first once the engine is loaded. The second serves until SIGINT or SIGTERM. */
bool server_open(server *s, error *err);
bool server_run(server *s, error *err);

/* Sends what is left to send, stops listening and saves the cache. Accepts NULL. */
void server_free(server *s);

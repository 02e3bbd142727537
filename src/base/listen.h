/* listen.h - a TCP socket that waits for connections. */
#pragma once
#include "base/error.h"

typedef intptr_t socket_handle;

/* Lets several threads use libevent. Call it before making an event base. */
bool events_use_threads(void);

/* Returns a non-blocking socket, or -1. A `port` of 0 becomes the one that the system chose. Its
 * connections send small writes at once, and a write to a closed one is an error, not a signal. */
socket_handle listen_on(const char *host, int *port, error *err);

/* Whether `host` has addresses, and only this machine can reach them. */
bool host_is_loopback(const char *host);

struct sockaddr;
void address_text(const struct sockaddr *address, int length, char *text, size_t size); /* or "-" */

void socket_end_output(socket_handle socket); /* the peer reads the end, and can still write */
size_t descriptor_limit(void); /* on the files and sockets that this process has open */

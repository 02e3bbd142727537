/* socket.h - what each system provides for base/listen.c. */
#pragma once
#include "base/listen.h"

/* Sets the options of a new socket: for its port, against inheritance, and TCP_NODELAY. */
bool socket_prepare_to_listen(socket_handle socket);
const char *socket_failure(void); /* why this thread's last call failed */

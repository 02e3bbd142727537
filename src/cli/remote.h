/* remote.h - lets a running server answer `hearth run`, in place of a second copy of the model. */
#pragma once
#include "cli/chat.h"
#include "hub/local.h"

typedef struct {
    const options *options;
    local_model model;
    bool is_running; /* something has answered at the address, if only with a refusal */
} remote;

/* Whether `o` can be left to a server, and one offers its model. If not, `why` says so. */
bool remote_find(remote *r, const options *o, error *why);

responder remote_responder(remote *r);

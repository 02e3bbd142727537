/* thinking.h - whether, how hard and how long the model thinks, in the spellings of all clients. */
#pragma once
#include "server/request.h"

void set_thinking(request *r, bool on);
void read_effort(request *r, json_object *from, const char *key);

/* The body's own fields, which mean the same in every API. If any turns thinking off, it is off. */
void read_thinking(request *r);

/* `chat_template_kwargs`, which wins over all else, and so is read last. Then the server's
 * settings fill in what the request has left open. */
void read_kwargs(request *r);

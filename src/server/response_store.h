/* response_store.h - recent responses and their items, as text by id, in RAM only.
 *
 * What was used longest ago goes first. Threads may share a store. */
#pragma once
#include "base/buffer.h"

enum { RESPONSE_STORE_BYTES = 64 << 20, MAX_STORED_BYTES = RESPONSE_STORE_BYTES / 4 };

typedef struct response_store response_store;

response_store *response_store_new(error *err);
void response_store_free(response_store *s); /* accepts NULL */

/* Keeps nothing if the text is over MAX_STORED_BYTES, the id is taken, or memory is short. */
void response_store_put(response_store *s, const char *id, slice text);

/* Appends the text, or returns false if there is none. */
bool response_store_get(response_store *s, const char *id, buffer *out);

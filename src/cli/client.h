/* client.h - asks a running server, which --host, --port and the key lead to. */
#pragma once
#include "format/json_file.h"
#include "instance/options.h"

/* It has nothing that a shell's, TOML's or JSON's quotes would need escaped. */
bool client_address(const options *o, char url[PATH_BYTES], error *err);

/* The JSON answer, which the caller frees. NULL after any failure or refusal. The second waits for
 * as long as the server takes. */
json_object *client_get(const options *o, const char *route, error *err);
json_object *client_post(const options *o, const char *route, error *err); /* with no body */

/* As client_get, and tells whether anything answered at all. */
json_object *client_probe(const options *o, const char *route, bool *answered, error *err);

typedef struct {
    void (*take)(void *context, json_object *event);
    bool (*goes_on)(void *context); /* asked at least once a second */
    void *context;
} event_reader;

/* Posts `body`, and passes on each event of the reply. A refusal or an error is passed on too, and
 * is then a failure. It is none if the reader gives up. */
bool client_stream(const options *o, const char *route, const char *body, event_reader to,
                   error *err);

bool client_met_stranger(const options *o,
                         error *err); /* false, for an answer that is not hearth's */

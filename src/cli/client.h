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

bool client_met_stranger(const options *o,
                         error *err); /* false, for an answer that is not hearth's */

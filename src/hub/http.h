/* http.h - GET requests to the hub, a few at a time, tried again when a fault may pass.
 *
 * The hub is HF_ENDPOINT, or Hugging Face. The token, which is HF_TOKEN or the one that
 * `hf auth login` saved, goes to that host and port alone, wherever a redirect leads. */
#pragma once
#include "base/disk.h"

typedef void hub_log(const char *line);

typedef struct {
    const char *route; /* what follows the hub's address, already escaped */
    const char *label; /* names it in errors */
    hub_log *log;      /* is told when the hub asks for a pause */

    /* With a file, the body is appended from where the file ends, up to `bytes` in all. The
     * request also ends well if the server's copy has another length, so check the content. */
    temp_file *file;
    uint64_t bytes;

    /* Without a file, the answer comes here, or if `bytes` is set that many from its start. The
     * caller frees both. */
    buffer body;
    buffer next_page; /* the query of the following page, from its "?", if there is one */
} http_request;

/* Stops at the first request that fails for good. `progress` may be NULL. */
bool http_fetch(http_request *requests, size_t count, progress_report *progress, error *err);

/* Appends `path` with everything but slashes and unreserved characters escaped. */
void http_escape(buffer *route, const char *path);
bool http_unescape(slice escaped, char path[PATH_BYTES], error *err);

/* The path of `name` in the folder of the Hugging Face libraries; or that in `variable`, if set. */
bool hub_home_path(const char *variable, const char *name, char path[PATH_BYTES]);

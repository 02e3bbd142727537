/* page.c - the files of src/server/page and their libraries, which the build puts into the program.
 */
#include <string.h>

#include "server/internal.h"

static const struct {
    const char *name, *type;
    const char *bytes;
    size_t length;
} files[] = {
#include "page_files.inc"
};

/* Should model text ever become markup, it could still neither run nor fetch anything. */
#define POLICY                                                                                     \
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "                \
    "img-src 'self' data:; font-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors " \
    "'none'"

void serve_page(server *s, http_request *q)
{
    const char *name = path_name(http_path(q));
    for (size_t i = 0; i < COUNT_OF(files); i++)
        if (!strcmp(*name ? name : "index.html", files[i].name)) {
            http_add_header(q, "Content-Security-Policy", POLICY);
            http_send(s, q, 200, files[i].type, (slice){files[i].bytes, files[i].length});
            return;
        }
    refusal why = refusal_of(404, "the page has no file %.100s", name);
    http_refuse(s, q, &chat_dialect, &why);
}

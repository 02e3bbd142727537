#include "server/response_store.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "base/thread.h"

enum { OVERHEAD_BYTES = 128 }; /* of a kept text, its node in the tree and their allocations */

typedef struct kept {
    const char *id; /* it and the text lie in `bytes` */
    slice text;
    TAILQ_ENTRY(kept) link;
    char bytes[];
} kept;

struct response_store {
    monitor lock;
    void *by_id;
    TAILQ_HEAD(, kept) by_use; /* the oldest first */
    size_t bytes;
};

static int compare_ids(const void *a, const void *b)
{
    return strcmp(((const kept *)a)->id, ((const kept *)b)->id);
}

static size_t cost_of(const kept *e)
{
    return strlen(e->id) + e->text.length + OVERHEAD_BYTES;
}

response_store *response_store_new(error *err)
{
    response_store *s = calloc(1, sizeof *s);
    if (!s) {
        error_write(err, "out of memory");
        return NULL;
    }
    monitor_start(&s->lock);
    TAILQ_INIT(&s->by_use);
    return s;
}

void response_store_free(response_store *s)
{
    if (!s)
        return;
    tdestroy(s->by_id, free);
    monitor_end(&s->lock);
    free(s);
}

static void evict(response_store *s)
{
    for (kept *e = TAILQ_FIRST(&s->by_use), *next; s->bytes > RESPONSE_STORE_BYTES; e = next) {
        next = TAILQ_NEXT(e, link);
        TAILQ_REMOVE(&s->by_use, e, link);
        tdelete(e, &s->by_id, compare_ids);
        s->bytes -= cost_of(e);
        free(e);
    }
}

void response_store_put(response_store *s, const char *id, slice text)
{
    size_t id_bytes = strlen(id) + 1;
    kept *e = text.length <= MAX_STORED_BYTES ? malloc(sizeof *e + id_bytes + text.length) : NULL;
    if (!e)
        return;
    e->id = memcpy(e->bytes, id, id_bytes);
    e->text = (slice){memcpy(e->bytes + id_bytes, text.data, text.length), text.length};
    monitor_enter(&s->lock);
    kept *const *placed = (kept *const *)tsearch(e, &s->by_id, compare_ids);
    if (placed && *placed == e) {
        TAILQ_INSERT_TAIL(&s->by_use, e, link);
        s->bytes += cost_of(e);
        evict(s);
    } else {
        free(e);
    }
    monitor_leave(&s->lock);
}

bool response_store_get(response_store *s, const char *id, buffer *out)
{
    monitor_enter(&s->lock);
    kept *const *found = (kept *const *)tfind(&(kept){.id = id}, &s->by_id, compare_ids);
    if (found) {
        kept *e = *found;
        TAILQ_REMOVE(&s->by_use, e, link);
        TAILQ_INSERT_TAIL(&s->by_use, e, link);
        buffer_append(out, e->text.data, e->text.length);
    }
    monitor_leave(&s->lock);
    return found != NULL;
}

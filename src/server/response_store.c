#include "server/response_store.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/thread.h"

enum {
    BUCKETS = 1 << 16,
    OVERHEAD_BYTES = 128, /* of a kept text and its allocation */
};

typedef struct kept {
    const char *id; /* it and the text lie in the same allocation, after this */
    slice text;
    struct kept *next_in_bucket, *older, *newer;
} kept;

struct response_store {
    mutex lock;
    kept ring; /* of all texts by their last use: `newer` than this is the oldest */
    size_t bytes;
    kept *buckets[BUCKETS];
};

/* The link that leads to this id's text, or else the one at the end of its bucket. */
static kept **link_to(response_store *s, const char *id)
{
    kept **link = &s->buckets[XXH3_64bits(id, strlen(id)) % BUCKETS];
    while (*link && strcmp((*link)->id, id) != 0)
        link = &(*link)->next_in_bucket;
    return link;
}

static void join_ring(response_store *s, kept *e)
{
    e->newer = &s->ring;
    e->older = s->ring.older;
    e->older->newer = e->newer->older = e;
}

static void leave_ring(kept *e)
{
    e->older->newer = e->newer;
    e->newer->older = e->older;
}

static size_t cost_of(const kept *e)
{
    return strlen(e->id) + e->text.length + OVERHEAD_BYTES;
}

static void shrink_to(response_store *s, size_t bytes)
{
    for (kept *e = s->ring.newer, *next; s->bytes > bytes; e = next) {
        next = e->newer;
        leave_ring(e);
        *link_to(s, e->id) = e->next_in_bucket;
        s->bytes -= cost_of(e);
        free(e);
    }
}

response_store *response_store_new(error *err)
{
    response_store *s = calloc(1, sizeof *s);
    if (!s) {
        error_write(err, "out of memory");
        return NULL;
    }
    mutex_start(&s->lock);
    s->ring.older = s->ring.newer = &s->ring;
    return s;
}

void response_store_free(response_store *s)
{
    if (!s)
        return;
    shrink_to(s, 0);
    mutex_end(&s->lock);
    free(s);
}

void response_store_put(response_store *s, const char *id, slice text)
{
    size_t id_bytes = strlen(id) + 1;
    kept *e = text.length <= MAX_STORED_BYTES ? malloc(sizeof *e + id_bytes + text.length) : NULL;
    if (!e)
        return;
    char *bytes = (char *)(e + 1);
    *e = (kept){.id = memcpy(bytes, id, id_bytes),
                .text = {memcpy(bytes + id_bytes, text.data, text.length), text.length}};
    mutex_lock(&s->lock);
    kept **link = link_to(s, id);
    if (*link) {
        free(e);
    } else {
        *link = e;
        join_ring(s, e);
        s->bytes += cost_of(e);
        shrink_to(s, RESPONSE_STORE_BYTES);
    }
    mutex_unlock(&s->lock);
}

bool response_store_get(response_store *s, const char *id, buffer *out)
{
    mutex_lock(&s->lock);
    kept *e = *link_to(s, id);
    if (e) {
        leave_ring(e);
        join_ring(s, e);
        buffer_append(out, e->text.data, e->text.length);
    }
    mutex_unlock(&s->lock);
    return e != NULL;
}

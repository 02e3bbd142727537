#include "hub/heads.h"

/* A tensor table takes about 100 KB, and Flash-Next's tokenizer 11 MB. */
enum { FIRST_BYTES = 256 << 10, GROWTH = 8, MOST_BYTES = 256 << 20 };

typedef struct {
    gguf_head heads[MAX_CHOSEN_FILES];
    buffer routes[MAX_CHOSEN_FILES], starts[MAX_CHOSEN_FILES];
    size_t count;
} shard_heads;

static bool needs_more(const gguf_head *head)
{
    return !head->start.length || gguf_head_is_short(head);
}

/* Asks again, for more, of each shard whose header is not whole yet. `asked` is how many. */
static bool fetch_longer(shard_heads *s, const repository *r, size_t *asked, error *err)
{
    http_request requests[MAX_CHOSEN_FILES];
    size_t shard_of[MAX_CHOSEN_FILES], n = 0;
    uint64_t held = 0;
    for (size_t i = 0; i < s->count; i++) {
        const gguf_head *head = &s->heads[i];
        held += head->start.length;
        if (!needs_more(head))
            continue;
        shard_of[n] = i;
        requests[n] = (http_request){
            .route = s->routes[i].data,
            .label = head->path,
            .log = r->log,
            .bytes = MIN(MAX(GROWTH * head->start.length, FIRST_BYTES), head->bytes)};
        held += requests[n++].bytes;
    }
    if (held > MOST_BYTES)
        return error_set(err, "%s: the model's headers are too long to be real", s->heads->path);
    bool ok = http_fetch(requests, n, NULL, err);
    for (size_t i = 0; i < n; i++) {
        buffer *start = &s->starts[shard_of[i]];
        buffer_free(start);
        *start = requests[i].body;
        s->heads[shard_of[i]].start = buffer_slice(start);
        buffer_free(&requests[i].next_page);
    }
    *asked = n;
    return ok;
}

gguf *heads_fetch(const repository *r, const file_choice *shards, error *err)
{
    shard_heads s = {.count = shards->count};
    bool ok = true;
    for (size_t i = 0; ok && i < s.count; i++) {
        const hub_file *f = shards->files[i];
        s.heads[i] = (gguf_head){.path = f->path, .bytes = f->bytes};
        ok = download_check_listing(r, f, err) && repository_route(r, f, &s.routes[i], err);
    }
    for (size_t asked = s.count; ok && asked;)
        ok = fetch_longer(&s, r, &asked, err);
    gguf *file = ok ? gguf_open_heads(s.heads, (int)s.count, err) : NULL;
    for (size_t i = 0; i < s.count; i++) {
        buffer_free(&s.routes[i]);
        buffer_free(&s.starts[i]);
    }
    return file;
}

#include "engine/ngram_hints.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/system.h"
#include "base/thread.h"
#include "engine/pass.h"

enum {
    HINT_THREADS = 4,
    REQUEST_TOKENS = 32,
    TOKENS_AFTER_READ = 256, /* needless hints for this many cost about one step without hints */
};

typedef struct {
    queued_task work;
    atomic_bool waiting;
    const model *model;
    int first, end; /* tokens before `first` only complete its n-grams */
    int32_t tokens[MAX_NGRAM - 1 + REQUEST_TOKENS];
} hint_request;

struct ngram_hints {
    const model *model;
    work_queue *threads;
    uint64_t disk_activity;
    int tokens_to_hint; /* decoded tokens that still get hints; a disk read renews the count */
    int n_requests, next;
    hint_request requests[]; /* a ring */
};

static void hint_rows(const model *m, const int32_t *tokens, int from, int to, access_hint hint)
{
    matrix table = m->ngram_table;
    for (int at = from; at < to; at++) {
        uint64_t rows[MAX_NGRAM_HEADS];
        int count = ngram_rows(&m->shape.ngram, tokens, at, rows);
        for (int i = 0; i < count; i++)
            mapping_hint(table.data + rows[i] * (uint64_t)table.row_bytes, (size_t)table.row_bytes,
                         hint);
    }
}

/* A prompt's rows are also mapped, which spares its batch a page fault for each. */
static void give_hints(void *context)
{
    hint_request *r = context;
    hint_rows(r->model, r->tokens, r->first, r->end, ACCESS_SOON);
    hint_rows(r->model, r->tokens, r->first, r->end, ACCESS_NOW);
    r->waiting = false;
}

void ngram_hints_for_prefill(ngram_hints *h, const int32_t *tokens, int from, int to)
{
    for (; h && from < to && !h->requests[h->next].waiting; from += REQUEST_TOKENS) {
        hint_request *r = &h->requests[h->next];
        h->next = (h->next + 1) % h->n_requests;
        r->work = (queued_task){.run = give_hints, .context = r};
        r->waiting = true;
        r->model = h->model;
        r->first = MIN(from, MAX_NGRAM - 1);
        r->end = r->first + MIN(to - from, REQUEST_TOKENS);
        memcpy(r->tokens, tokens + from - r->first, (size_t)r->end * sizeof *tokens);
        work_queue_add(h->threads, &r->work);
    }
}

void ngram_hints_for_decode(ngram_hints *h, const int32_t *tokens, int position)
{
    if (!h)
        return;
    uint64_t activity = disk_activity();
    if (activity != h->disk_activity)
        h->tokens_to_hint = TOKENS_AFTER_READ;
    h->disk_activity = activity;
    if (h->tokens_to_hint) {
        h->tokens_to_hint--;
        hint_rows(h->model, tokens, position, position + 1, ACCESS_SOON);
    }
}

ngram_hints *ngram_hints_new(const model *m, int tokens, error *err)
{
    int n_requests = DIV_UP(tokens, REQUEST_TOKENS);
    ngram_hints *h = calloc(1, sizeof *h + (size_t)n_requests * sizeof(hint_request));
    if (!h) {
        error_write(err, "out of memory");
        return NULL;
    }
    *h = (ngram_hints){.model = m,
                       .threads = work_queue_new(HINT_THREADS, err),
                       .disk_activity = disk_activity(),
                       .n_requests = n_requests};
    if (h->threads)
        return h;
    free(h);
    return NULL;
}

void ngram_hints_free(ngram_hints *h)
{
    if (h)
        work_queue_free(h->threads);
    free(h);
}

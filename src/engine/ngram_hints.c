#include "engine/ngram_hints.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/system.h"
#include "base/thread.h"
#include "engine/pass.h"

enum {
    HINT_THREADS = 4,
    ORDER_TOKENS = 32,
    WARY_TOKENS = 256, /* whose idle hints cost about what a window of unannounced reads does */
};

typedef struct {
    queued_task work;
    atomic_bool waiting;
    const model *model;
    int first, end; /* those before the first are there for its n-grams */
    int32_t tokens[MAX_NGRAM - 1 + ORDER_TOKENS];
} order;

struct ngram_hints {
    const model *model;
    work_queue *threads;
    uint64_t disk_activity;
    int wary_tokens; /* still to get hints, unless the disk reads again */
    int n_orders, next;
    order orders[]; /* a ring */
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
    order *o = context;
    hint_rows(o->model, o->tokens, o->first, o->end, ACCESS_SOON);
    hint_rows(o->model, o->tokens, o->first, o->end, ACCESS_NOW);
    o->waiting = false;
}

void ngram_hints_for_prompt(ngram_hints *h, const int32_t *tokens, int from, int to)
{
    for (; h && from < to && !h->orders[h->next].waiting; from += ORDER_TOKENS) {
        order *o = &h->orders[h->next];
        h->next = (h->next + 1) % h->n_orders;
        o->work = (queued_task){.run = give_hints, .context = o};
        o->waiting = true;
        o->model = h->model;
        o->first = MIN(from, MAX_NGRAM - 1);
        o->end = o->first + MIN(to - from, ORDER_TOKENS);
        memcpy(o->tokens, tokens + from - o->first, (size_t)o->end * sizeof *tokens);
        work_queue_add(h->threads, &o->work);
    }
}

void ngram_hints_for_window(ngram_hints *h, const int32_t *tokens, int position)
{
    if (!h)
        return;
    uint64_t activity = disk_activity();
    if (activity != h->disk_activity)
        h->wary_tokens = WARY_TOKENS;
    h->disk_activity = activity;
    if (h->wary_tokens) {
        h->wary_tokens--;
        hint_rows(h->model, tokens, position, position + 1, ACCESS_SOON);
    }
}

ngram_hints *ngram_hints_new(const model *m, int tokens, error *err)
{
    int n_orders = DIV_UP(tokens, ORDER_TOKENS);
    ngram_hints *h = calloc(1, sizeof *h + (size_t)n_orders * sizeof(order));
    if (!h) {
        error_write(err, "out of memory");
        return NULL;
    }
    *h = (ngram_hints){.model = m,
                       .threads = work_queue_new(HINT_THREADS, err),
                       .disk_activity = disk_activity(),
                       .n_orders = n_orders};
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

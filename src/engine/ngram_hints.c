#include "engine/ngram_hints.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/thread.h"
#include "engine/pass.h"

enum { HINT_THREADS = 4, ORDER_TOKENS = 32 };

typedef struct {
    chore work;
    atomic_bool waiting;
    const model *model;
    int first, end; /* those before the first are there for its n-grams */
    int32_t tokens[MAX_NGRAM - 1 + ORDER_TOKENS];
} order;

struct ngram_hints {
    const model *model;
    crew *threads;
    int n_orders, next;
    order orders[]; /* a ring */
};

static void hint_rows(const order *o, access_hint hint)
{
    matrix table = o->model->ngram_table;
    for (int at = o->first; at < o->end; at++) {
        uint64_t rows[MAX_NGRAM_HEADS];
        int count = ngram_rows(&o->model->shape.ngram, o->tokens, at, rows);
        for (int i = 0; i < count; i++)
            mapping_hint(table.data + rows[i] * (uint64_t)table.row_bytes, (size_t)table.row_bytes,
                         hint);
    }
}

/* A prompt's rows are also mapped, which spares its batch a page fault for each. */
static void give_hints(void *context)
{
    order *o = context;
    hint_rows(o, ACCESS_SOON);
    if (o->end - o->first == ORDER_TOKENS)
        hint_rows(o, ACCESS_NOW);
    o->waiting = false;
}

void ngram_hints_add(ngram_hints *h, const int32_t *tokens, int from, int to)
{
    for (; h && from < to && !h->orders[h->next].waiting; from += ORDER_TOKENS) {
        order *o = &h->orders[h->next];
        h->next = (h->next + 1) % h->n_orders;
        o->work = (chore){.run = give_hints, .context = o};
        o->waiting = true;
        o->model = h->model;
        o->first = MIN(from, MAX_NGRAM - 1);
        o->end = o->first + MIN(to - from, ORDER_TOKENS);
        memcpy(o->tokens, tokens + from - o->first, (size_t)o->end * sizeof *tokens);
        crew_add(h->threads, &o->work);
    }
}

ngram_hints *ngram_hints_new(const model *m, int tokens, error *err)
{
    int n_orders = DIV_UP(tokens, ORDER_TOKENS) + MAX_STEP_ROWS; /* a window's come one by one */
    ngram_hints *h = calloc(1, sizeof *h + (size_t)n_orders * sizeof(order));
    if (!h) {
        error_write(err, "out of memory");
        return NULL;
    }
    *h = (ngram_hints){m, crew_new(HINT_THREADS, err), n_orders, 0};
    if (h->threads)
        return h;
    free(h);
    return NULL;
}

void ngram_hints_free(ngram_hints *h)
{
    if (h)
        crew_free(h->threads);
    free(h);
}

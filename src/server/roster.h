/* roster.h - the models that a server offers, and the one of them that it holds.
 *
 * Whatever needs a model makes a claim. One for another model than the held one waits, and so do
 * all that come after it. When the claims on the held model have ended, the engine's thread swaps
 * the two, and every claim that waits for the new one has its turn. If that cannot be loaded, those
 * claims are refused, and no model is held until the next claim. */
#pragma once
#include <event2/event.h>

#include "base/thread.h"
#include "hub/local.h"
#include "server/fields.h"
#include "server/served.h"

typedef struct {
    local_model about;
    instance instance;
    served_model served;
    bool *paged_out; /* for each routed expert; made when the page first asks */
    double next_page_check;
} hosted_model;

typedef enum {
    NEEDS_WANTED,
    NEEDS_ANY,  /* the wanted model is loaded only if none is held */
    NEEDS_NONE, /* it waits for its turn, and loads nothing */
} claim_need;

typedef struct claim {
    local_model wanted;
    claim_need need;
    void (*on_turn)(void *context, const refusal *why); /* whose status is 0 if all is well */
    void *context;

    hosted_model *model; /* stays held until claim_end; may be NULL */
    bool waits;
    struct claim *next;
} claim;

typedef struct {
    /* These never change once it is open. */
    const options *options;
    prefix_cache_config cache;
    local_model usual;                 /* the one that the server was started with */
    char usual_root[MODEL_NAME_BYTES]; /* its name without --alias */
    int usual_context;
    response_store *responses;
    struct event *changed;

    /* Of the engine's thread. */
    hosted_model *running;

    /* Between the two. */
    bool is_loaded; /* the last swap's outcome, and why not */
    error fault;
    semaphore orders; /* one for each swap, and one to stop */
    atomic_bool is_open, is_stopping, has_swapped;

    /* Of the HTTP thread. During a swap, `held` is NULL and `coming` is being loaded. */
    hosted_model *held, *coming;
    claim *queue;
    int holders, waiters;
    scheduler_stats earlier; /* the totals of the models before the held one */
} roster;

/* ---- On the engine's thread, in this order. `r` starts zeroed and needs roster_close either way,
 * once the HTTP thread has ended. */

bool roster_open(roster *r, const options *o, const prefix_cache_config *cache,
                 struct event_base *events, error *err);
bool roster_load(roster *r, error *err);
bool roster_run(roster *r, error *err); /* until roster_stop, or until the device is lost */
void roster_close(roster *r);

/* ---- On any thread */

void roster_each(const roster *r, local_visitor *visit, void *context); /* the usual one first */
void roster_choose(const roster *r, const char *name, local_model *m);  /* or else the usual one */

/* 0 unless the model is the held or the usual one: only a plan tells. `held` may be NULL. */
int roster_context(const roster *r, const hosted_model *held, const local_model *m);

/* Finds what it can of a fault in the files, while that costs the held model nothing. */
refusal roster_check(const local_model *m);

static inline bool is_hosted(const hosted_model *h, const local_model *m)
{
    return h && slice_is(slice_of(h->about.path), m->path);
}

/* ---- On the HTTP thread */

void roster_stop(roster *r);
scheduler_stats roster_report(const roster *r); /* with totals since the server's start */

bool claim_at_once(roster *r, claim *c); /* takes the held model, if there is one and none waits */
void claim_wait(roster *r, claim *c);    /* gives back any model that it has */
void claim_end(roster *r, claim *c);     /* whether it has a model, waits or neither */

#include "server/roster.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/system.h"

/* ---- What is offered */

static bool offers_others(const roster *r)
{
    return !r->options->one_model && !option_against_sleep(r->options);
}

typedef struct {
    const roster *roster;
    local_visitor *visit;
    void *context;
} listing;

static void visit_unless_usual(void *context, const local_model *m)
{
    const listing *l = context;
    const local_model *usual = &l->roster->usual;
    if (strcmp(m->path, usual->path) != 0 && strcmp(m->name, usual->name) != 0)
        l->visit(l->context, m);
}

void roster_each(const roster *r, local_visitor *visit, void *context)
{
    visit(context, &r->usual);
    if (offers_others(r))
        local_each(visit_unless_usual, &(listing){r, visit, context});
}

/* Ollama's clients add the tag "latest" to a name that has none. */
void roster_choose(const roster *r, const char *name, local_model *m)
{
    char bare[MODEL_NAME_BYTES];
    size_t tag = text_ends_with(name, ":latest") ? strlen(":latest") : 0;
    snprintf(bare, sizeof bare, "%.*s", (int)(strlen(name) - tag), name);
    if (!offers_others(r) || !strcmp(name, r->usual.name) || !strcmp(bare, r->usual.name) ||
        !local_find(bare, m) || !strcmp(m->path, r->usual.path))
        *m = r->usual;
}

int roster_context(const roster *r, const hosted_model *held, const local_model *m)
{
    if (is_hosted(held, m))
        return held->served.context;
    return strcmp(m->path, r->usual.path) ? 0 : r->usual_context;
}

static refusal cannot_load(int status, const local_model *m, const error *fault)
{
    refusal why = {.status = status, .why = *fault};
    error_prepend(&why.why, "%s cannot be loaded", m->name);
    return why;
}

refusal roster_check(const local_model *m)
{
    error fault;
    model *opened = model_open(m->path, "none", &fault);
    refusal why = opened ? (refusal){0} : cannot_load(500, m, &fault);
    model_close(opened);
    return why;
}

/* ---- The engine's thread */

static const char *only_if_none(const char *path)
{
    return path && !strcmp(path, "none") ? path : NULL;
}

/* Options that name a model's own files, or stretch it, are for the usual model alone. That one
 * keeps the context that its clients were told. */
static options options_for(const roster *r, const local_model *m)
{
    options o = *r->options;
    if (!strcmp(m->path, r->usual.path)) {
        o.max_context = r->usual_context;
        return o;
    }
    o.mtp = only_if_none(o.mtp);
    o.mmproj = only_if_none(o.mmproj);
    o.pack = only_if_none(o.pack);
    o.expert_profile = only_if_none(o.expert_profile);
    o.expert_profile_save = only_if_none(o.expert_profile_save);
    o.template_file = NULL;
    o.rope_scale = NAN;
    return o;
}

static bool start_serving(roster *r, hosted_model *h, error *err)
{
    if (!served_open(&h->served, &h->instance, h->about.name, r->responses, err))
        return false;
    if (!h->served.template)
        r->cache.log(h->served.no_template.text);
    else if (!chat_template_has_calls(h->served.template))
        r->cache.log(
            "note     this model cannot drive a coding agent: its template has no <tool_call>");
    return true;
}

static bool load(roster *r, hosted_model *h, error *err)
{
    prefix_cache_config cache = r->cache;
    cache.ram_limit = h->instance.cache_ram;
    return instance_start(&h->instance, err) && instance_schedule(&h->instance, &cache, err);
}

static void close_model(hosted_model *h)
{
    served_close(&h->served);
    instance_close(&h->instance);
    free(h->paged_out);
}

static void close_running(roster *r)
{
    if (r->running)
        close_model(r->running);
    free(r->running);
    r->running = NULL;
}

static void swap(roster *r)
{
    hosted_model *h = r->coming;
    options o = options_for(r, &h->about);
    double started = clock_seconds();
    error line;
    if (r->running && r->running->instance.engine)
        instance_log_notices(&r->running->instance);
    error_write(&line, "loading  %s", h->about.name);
    r->cache.log(line.text);
    close_running(r);
    if (instance_open(&h->instance, h->about.path, &o, o.parallel, &r->fault) &&
        start_serving(r, h, &r->fault) && load(r, h, &r->fault)) {
        r->running = h;
        error_write(&line, "loaded   after %.1f s", clock_seconds() - started);
    } else {
        close_model(h);
        error_write(&line, "asleep   %s", cannot_load(503, &h->about, &r->fault).why.text);
    }
    r->cache.log(line.text);
    r->is_loaded = r->running;
    r->has_swapped = true;
    event_active(r->changed, 0, 0);
}

bool roster_load(roster *r, error *err)
{
    if (!load(r, r->running, err))
        return false;
    r->is_open = true;
    event_active(r->changed, 0, 0);
    return true;
}

bool roster_run(roster *r, error *err)
{
    while (!r->running || scheduler_run(r->running->instance.scheduler, err)) {
        semaphore_wait(&r->orders);
        if (r->is_stopping)
            return true;
        swap(r);
    }
    return false;
}

/* ---- Claims */

static void hold(roster *r, claim *c)
{
    c->model = r->held;
    r->holders += !!c->model;
}

static claim **link_to(roster *r, const claim *c)
{
    claim **link = &r->queue;
    while (*link != c)
        link = &(*link)->next;
    return link;
}

static void leave_queue(roster *r, claim *c)
{
    *link_to(r, c) = c->next;
    c->waits = false;
    r->waiters--;
}

bool claim_at_once(roster *r, claim *c)
{
    if (!r->queue)
        hold(r, c);
    return c->model;
}

void claim_end(roster *r, claim *c)
{
    if (c->waits)
        leave_queue(r, c);
    r->holders -= !!c->model;
    c->model = NULL;
    if (r->queue)
        event_active(r->changed, 0, 0);
}

void claim_wait(roster *r, claim *c)
{
    claim_end(r, c);
    c->next = NULL;
    c->waits = true;
    *link_to(r, NULL) = c;
    r->waiters++;
    event_active(r->changed, 0, 0);
}

static void give_turn(roster *r, claim *c, refusal why)
{
    leave_queue(r, c);
    if (!why.status)
        hold(r, c);
    c->on_turn(c->context, &why);
}

/* ---- Swapping, as the HTTP thread sees it */

static void add_totals(scheduler_stats *sum, const scheduler_stats *more)
{
    sum->prompt_tokens += more->prompt_tokens;
    sum->cached_tokens += more->cached_tokens;
    sum->output_tokens += more->output_tokens;
    sum->drafted += more->drafted;
    sum->accepted += more->accepted;
    sum->prompt_seconds += more->prompt_seconds;
    sum->decode_seconds += more->decode_seconds;
    sum->experts_hit += more->experts_hit;
    sum->experts_missed += more->experts_missed;
    sum->sleeps += more->sleeps;
    sum->yields += more->yields;
}

scheduler_stats roster_report(const roster *r)
{
    scheduler_stats now = {.state = r->coming ? MODEL_WAKING : MODEL_ASLEEP};
    if (r->held)
        now = scheduler_report(r->held->instance.scheduler);
    add_totals(&now, &r->earlier);
    now.queued += r->waiters;
    return now;
}

static void begin_swap(roster *r, claim *c)
{
    if (!(r->coming = calloc(1, sizeof *r->coming))) {
        give_turn(r, c, cannot_load(500, &c->wanted, &(error){"out of memory"}));
        return;
    }
    r->coming->about = c->wanted;
    r->earlier = roster_report(r);
    if (r->held)
        scheduler_stop(r->held->instance.scheduler);
    r->held = NULL;
    semaphore_post(&r->orders);
}

/* A request for sleep is not overtaken. */
static claim *first_for(const roster *r, const hosted_model *h)
{
    for (claim *c = r->queue; c && c->need != NEEDS_NONE; c = c->next)
        if (is_hosted(h, &c->wanted))
            return c;
    return NULL;
}

static void end_swap(roster *r, bool is_loaded)
{
    hosted_model *h = r->coming;
    refusal why = is_loaded ? (refusal){0} : cannot_load(503, &h->about, &r->fault);
    r->coming = NULL;
    r->held = is_loaded ? h : NULL;
    if (r->held && r->is_stopping)
        scheduler_stop(h->instance.scheduler);
    for (claim *c; (c = first_for(r, h));)
        give_turn(r, c, why);
    if (!is_loaded)
        free(h);
}

static bool is_met(const roster *r, const claim *c)
{
    return c->need == NEEDS_NONE || (c->need == NEEDS_ANY && r->held) ||
           is_hosted(r->held, &c->wanted);
}

static void on_change(evutil_socket_t unused, short what, void *context)
{
    (void)unused, (void)what;
    roster *r = context;
    if (atomic_exchange(&r->has_swapped, false))
        end_swap(r, r->is_loaded);
    while (r->queue && r->is_stopping)
        give_turn(r, r->queue, (refusal){.status = 503, .why = {"the server is stopping"}});
    while (r->queue && r->is_open && !r->coming) {
        if (is_met(r, r->queue))
            give_turn(r, r->queue, (refusal){0});
        else if (!r->holders)
            begin_swap(r, r->queue);
        else
            break;
    }
}

void roster_stop(roster *r)
{
    if (atomic_exchange(&r->is_stopping, true))
        return;
    if (r->held && r->is_open)
        scheduler_stop(r->held->instance.scheduler);
    semaphore_post(&r->orders);
    event_active(r->changed, 0, 0);
}

/* ---- The start and the end */

bool roster_open(roster *r, const options *o, const prefix_cache_config *cache,
                 struct event_base *events, error *err)
{
    r->options = o;
    r->cache = *cache;
    semaphore_start(&r->orders);
    hosted_model *h = r->held = r->running = calloc(1, sizeof *h);
    if (!h || !(r->changed = event_new(events, -1, 0, on_change, r)))
        return error_set(err, "out of memory");
    if (!instance_open(&h->instance, o->operands[0], o, o->parallel, err))
        return false;
    local_describe(h->instance.model->file->path, &h->about);
    memcpy(r->usual_root, h->about.name, sizeof r->usual_root);
    if (o->alias)
        snprintf(h->about.name, sizeof h->about.name, "%s", o->alias);
    r->usual = h->about;
    r->usual_context = h->instance.context;
    return (r->responses = response_store_new(err)) && start_serving(r, h, err);
}

void roster_close(roster *r)
{
    if (!r->options)
        return;
    if (r->coming != r->running)
        free(r->coming);
    close_running(r);
    response_store_free(r->responses);
    if (r->changed)
        event_free(r->changed);
    semaphore_end(&r->orders);
}

/* server.c - the routes, and the server's start and end. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/listen.h"
#include "server/internal.h"

enum { PREPARERS = 2 };

static const struct timeval MOMENT = {.tv_usec = 100000};

typedef enum {
    PUBLIC,   /* needs no key */
    ANY_TIME, /* answers while the model loads, like those above */
    WHEN_LOADED,
} route_access;

typedef struct {
    const char *path; /* a final * stands for any rest */
    route_access access;
    void (*get)(server *s, http_request *q);
    const dialect *post;
    void (*act)(server *s, http_request *q); /* for a POST that asks for no reply of the model */
    const char *why_not;                     /* for a route that only other servers have */
} route;

#define NO_EMBEDDINGS                                                                             \
    "hearth has no embeddings: it runs only models that write text, whose hidden states are not " \
    "trained for search. Give your client another server for its embedding model"

static const route routes[] = {
    {"/v1/chat/completions", WHEN_LOADED, .post = &chat_dialect},
    {"/v1/completions", WHEN_LOADED, .post = &completions_dialect},
    {"/v1/responses", WHEN_LOADED, .post = &responses_dialect},
    {"/v1/messages", WHEN_LOADED, .post = &messages_dialect},
    {"/v1/messages/count_tokens", ANY_TIME, .post = &count_dialect},
    {"/api/chat", WHEN_LOADED, .post = &ollama_chat_dialect},
    {"/api/generate", WHEN_LOADED, .post = &ollama_generate_dialect},
    {"/api/show", ANY_TIME, .post = &ollama_show_dialect},
    {"/api/tags", ANY_TIME, .get = serve_ollama_tags},
    {"/api/ps", WHEN_LOADED, .get = serve_ollama_ps},
    {"/api/version", ANY_TIME, .get = serve_ollama_version},
    {"/api/pull", ANY_TIME,
     .why_not = "only `hearth pull`, on the server's machine, fetches models"},
    {"/api/delete", ANY_TIME,
     .why_not = "only `hearth rm`, on the server's machine, removes models"},
    {"/infill", WHEN_LOADED, .post = &infill_dialect},
    {"/tokenize", ANY_TIME, .post = &tokenize_dialect},
    {"/detokenize", ANY_TIME, .post = &detokenize_dialect},
    {"/props", WHEN_LOADED, .get = serve_props},
    {"/v1/embeddings", ANY_TIME, .why_not = NO_EMBEDDINGS},
    {"/embedding*", ANY_TIME, .why_not = NO_EMBEDDINGS},
    {"/api/embed*", ANY_TIME, .why_not = NO_EMBEDDINGS},
    {"/sleep", WHEN_LOADED, .act = serve_sleep},
    {"/wake", WHEN_LOADED, .act = serve_wake},
    {"/v1/models", ANY_TIME, .get = serve_models},
    {"/v1/models/*", ANY_TIME, .get = serve_model},
    {"/metrics", WHEN_LOADED, .get = serve_metrics},
    {"/status", WHEN_LOADED, .get = serve_status},
    {"/health", PUBLIC, .get = serve_health},
    {"/", PUBLIC, .get = serve_page},
    {"/page/*", PUBLIC, .get = serve_page},
};

static const route *find_route(const char *path)
{
    for (const route *r = routes; r < routes + COUNT_OF(routes); r++) {
        size_t fixed = strcspn(r->path, "*");
        if (!strncmp(path, r->path, fixed) && (r->path[fixed] || !path[fixed]))
            return r;
    }
    return NULL;
}

/* Some clients add /v1 to their base URL, and others expect it there. */
static refusal not_found(const char *path)
{
    for (const route *r = routes; r < routes + COUNT_OF(routes); r++)
        if (!strncmp(r->path, "/v1/", 4) && text_ends_with(path, r->path + 3))
            return refusal_of(404, "there is nothing at %.100s, but at %s; check the base URL",
                              path, r->path);
    return refusal_of(404, "there is nothing at %.100s", path);
}

static bool has_method(const http_request *q, const char *method)
{
    return !strcmp(http_method(q), method);
}

static refusal check_route(const server *s, http_request *q, const route *r)
{
    if (!r)
        return not_found(http_path(q));
    if (r->why_not)
        return refusal_of(400, "%s", r->why_not);
    if (r->get ? !has_method(q, "GET") && !has_method(q, "HEAD") : !has_method(q, "POST")) {
        http_add_header(q, "Allow", r->get ? "GET, HEAD" : "POST");
        return refusal_of(405, "%s takes %s", r->path, r->get ? "GET" : "POST");
    }
    if (s->state == SERVER_LOADING && r->access == WHEN_LOADED)
        return refusal_of(503, "the model is still loading");
    if (s->state == SERVER_STOPPING && !r->get)
        return refusal_of(503, "the server is stopping");
    return r->post ? exchange_check_room(s, r->post) : (refusal){0};
}

static refusal admit(server *s, http_request *q)
{
    const route *r = find_route(http_path(q));
    bool is_preflight = has_method(q, "OPTIONS");
    refusal why = guard_request(s, q, is_preflight || (r && r->access == PUBLIC));
    return why.status || is_preflight ? why : check_route(s, q, r);
}

static const dialect *dialect_of(const http_request *q)
{
    const route *r = find_route(http_path(q));
    if (r && r->post)
        return r->post;
    if (slice_starts_with(slice_of(http_path(q)), "/api/"))
        return &ollama_chat_dialect;
    return http_header(q, "anthropic-version") ? &messages_dialect : &chat_dialect;
}

static void refuse_request(server *s, http_request *q, const refusal *why)
{
    http_refuse(s, q, dialect_of(q), why);
}

static void answer_request(server *s, http_request *q)
{
    if (has_method(q, "OPTIONS")) {
        http_send(s, q, 204, "text/plain", slice_of(""));
        return;
    }
    /* While the body arrived, the queue may have filled or the server begun to stop. */
    const route *r = find_route(http_path(q));
    refusal why = check_route(s, q, r);
    if (why.status)
        refuse_request(s, q, &why);
    else if (r->post) /* NOLINT(clang-analyzer-core.NullDereference): no route is a refusal */
        exchange_start(s, q, r->post);
    else
        (r->get ? r->get : r->act)(s, q);
}

/* ---- The start and the end */

/* A second signal finds no handler, and ends the process at once. */
static void on_signal(evutil_socket_t signal, short what, void *context)
{
    (void)signal, (void)what;
    server *s = context;
    for (size_t i = 0; i < COUNT_OF(s->signals); i++)
        event_del(s->signals[i]);
    s->state = SERVER_STOPPING;
    roster_stop(&s->roster);
}

/* Ends the loop a moment after the last exchange, so that its last bytes get out. */
static void on_closing(evutil_socket_t unused, short what, void *context)
{
    (void)unused, (void)what;
    server *s = context;
    roster_stop(&s->roster);
    connections_nudge(s);
    if (s->generating || s->querying || s->switching)
        event_add(s->closer, &MOMENT);
    else
        event_base_loopexit(s->events, &MOMENT);
}

static void run_loop(void *context)
{
    event_base_loop(((server *)context)->events, EVLOOP_NO_EXIT_ON_EMPTY);
}

static bool make_events(server *s, error *err)
{
    if (!events_use_threads() || !(s->events = event_base_new()) ||
        !(s->signals[0] = evsignal_new(s->events, SIGINT, on_signal, s)) ||
        !(s->signals[1] = evsignal_new(s->events, SIGTERM, on_signal, s)) ||
        !(s->closer = evtimer_new(s->events, on_closing, s)))
        return error_set(err, "cannot start libevent");
    return true;
}

server *server_new(const server_config *config, const options *o, error *err)
{
    server *s = calloc(1, sizeof *s);
    if (!s) {
        error_write(err, "out of memory");
        return NULL;
    }
    s->config = *config;
    s->router = (router){.admit = admit, .answer = answer_request, .refuse = refuse_request};
    s->loop = (queued_task){.run = run_loop, .context = s};
    if (!make_events(s, err) || !roster_open(&s->roster, o, &config->cache, s->events, err) ||
        !connections_start(s, err) || !(s->preparers = work_queue_new(PREPARERS, err)) ||
        !(s->looper = work_queue_new(1, err))) {
        server_free(s);
        return NULL;
    }
    work_queue_add(s->looper, &s->loop);
    return s;
}

int server_port(const server *s)
{
    return s->config.port;
}

instance *server_instance(server *s)
{
    return s->roster.running ? &s->roster.running->instance : NULL;
}

bool server_open(server *s, error *err)
{
    if (!roster_load(&s->roster, err))
        return false;
    s->state = SERVER_OPEN;
    for (size_t i = 0; i < COUNT_OF(s->signals); i++)
        event_add(s->signals[i], NULL);
    return true;
}

bool server_run(server *s, error *err)
{
    bool ok = roster_run(&s->roster, err);
    s->state = SERVER_STOPPING;
    return ok;
}

void server_free(server *s)
{
    if (!s)
        return;
    if (s->looper)
        event_active(s->closer, EV_TIMEOUT, 0);
    work_queue_free(s->looper);
    work_queue_free(s->preparers);
    struct event *events[] = {s->signals[0], s->signals[1], s->closer};
    for (size_t i = 0; i < COUNT_OF(events); i++)
        if (events[i])
            event_free(events[i]);
    connections_end(s);
    roster_close(&s->roster);
    if (s->events)
        event_base_free(s->events);
    free(s);
}

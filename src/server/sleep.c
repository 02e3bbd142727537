/* sleep.c - POST /sleep and POST /wake. Each waits for its turn with the held model and then in
 * the scheduler's queue, and takes effect even if its client goes away. */
#include <stdlib.h>

#include "server/internal.h"

typedef struct {
    http_call call;
    claim claim;
    refusal refusal; /* of the claim */
    engine_request submitted;
    struct event *ended;
} state_change;

static void ignore_client(void *context)
{
    (void)context;
}

/* On the engine's thread. */
static void take_end(void *context)
{
    event_active(((state_change *)context)->ended, 0, 0);
}

static void take_turn(void *context, const refusal *why)
{
    state_change *c = context;
    c->refusal = *why;
    if (c->claim.model)
        scheduler_submit(c->claim.model->instance.scheduler, &c->submitted);
    else
        take_end(c);
}

static void send_outcome(server *s, http_request *q, const state_change *c)
{
    const engine_request *t = &c->submitted;
    refusal why = t->outcome == REQUEST_DONE ? c->refusal : refusal_for_outcome(t);
    if (why.status) {
        http_refuse(s, q, &chat_dialect, &why);
    } else {
        buffer json = {0};
        json_write(&json, "{'status':%s}", t->kind == WANTS_SLEEP ? "asleep" : "ok");
        http_send_json(s, q, 200, &json);
    }
}

static void on_ended(evutil_socket_t unused, short what, void *context)
{
    (void)unused, (void)what;
    state_change *c = context;
    server *s = c->call.server;
    if (c->call.request)
        send_outcome(s, call_release(&c->call), c);
    claim_end(&s->roster, &c->claim);
    s->switching--;
    event_free(c->ended);
    free(c);
}

static refusal submit(server *s, http_request *q, request_kind kind)
{
    const char *obstacle = option_against_sleep(s->roster.options);
    if (kind == WANTS_SLEEP && obstacle)
        return refusal_of(409, "%s records one whole run, so the model cannot sleep", obstacle);
    if (s->switching == MAX_SWITCHING)
        return refusal_of(429, "%d requests for sleep or waking wait already", MAX_SWITCHING);
    state_change *c = calloc(1, sizeof *c);
    if (!c || !(c->ended = event_new(s->events, -1, 0, on_ended, c))) {
        free(c);
        return refusal_of(500, "out of memory");
    }
    c->call = (http_call){.server = s, .request = q, .on_change = ignore_client};
    c->claim = (claim){.wanted = s->roster.usual,
                       .need = kind == WANTS_SLEEP ? NEEDS_NONE : NEEDS_ANY,
                       .on_turn = take_turn,
                       .context = c};
    c->submitted.kind = kind;
    c->submitted.on_end = take_end;
    c->submitted.settings.hooks.context = c;
    s->switching++;
    call_hold(&c->call);
    if (claim_at_once(&s->roster, &c->claim))
        take_turn(c, &(refusal){0});
    else
        claim_wait(&s->roster, &c->claim);
    return (refusal){0};
}

static void serve_change(server *s, http_request *q, request_kind kind)
{
    refusal why = submit(s, q, kind);
    if (why.status)
        http_refuse(s, q, &chat_dialect, &why);
}

void serve_sleep(server *s, http_request *q)
{
    serve_change(s, q, WANTS_SLEEP);
}

void serve_wake(server *s, http_request *q)
{
    serve_change(s, q, WANTS_WAKE);
}

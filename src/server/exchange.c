/* exchange.c - one request, from its body to the last byte of its reply.
 *
 *   HTTP thread    start           submit             send, send ...  finish
 *   a preparer          \ prepare /      \           /     /         /
 *   the engine                            generation ................
 *
 * Each arrow back is the event `wake`. Only the HTTP thread frees an exchange, and only when no
 * other thread has it; if the client goes away before that, the exchange runs on without it.
 *
 * Only the body tells which model is wanted. If the exchange does not hold that one, it waits for
 * its turn with nothing but the body, and is then prepared again.
 *
 * While a client is behind with its stream, news stays in the generation's mailbox, where a token
 * takes a few bytes and not the hundreds of an event. The engine never waits for a client. */
#include <stdio.h>
#include <stdlib.h>

#include "base/system.h"
#include "server/internal.h"

static const struct timeval KEEP_ALIVE = {.tv_sec = 5}, PROGRESS = {.tv_sec = 5};

static const size_t ROOM_FOR_RULES = 256 * MIB, FEW_RULES = MIB;

typedef struct {
    http_call call;
    const dialect *dialect;
    claim claim;
    bool has_chosen, needs_turn, submitted;
    bool held_back; /* news waits for the client to catch up */
    double arrived;
    buffer body;
    size_t body_bytes, rule_bytes; /* its shares of the server's */
    struct event *wake, *quiet, *progress;
    queued_task preparation;

    request request;
    generation generation;
    answer answer;
} http_exchange;

static void exchange_free(http_exchange *x)
{
    server *s = x->call.server;
    --*(is_query(x->dialect) ? &s->querying : &s->generating);
    s->body_bytes -= x->body_bytes;
    s->rule_bytes -= x->rule_bytes;
    buffer_free(&x->body);
    if (x->wake)
        event_free(x->wake);
    if (x->quiet)
        event_free(x->quiet);
    if (x->progress)
        event_free(x->progress);
    answer_free(&x->answer);
    generation_free(&x->generation);
    request_free(&x->request);
    claim_end(&s->roster, &x->claim);
    free(x);
}

static void wake(void *context)
{
    event_active(((http_exchange *)context)->wake, 0, 0);
}

static void read_for_reply(http_exchange *x)
{
    request *r = &x->request;
    const char *obstacle = option_against_sleep(r->served->options);
    if (r->kind == WANTS_REPLY) {
        x->dialect->read(r);
        request_finish(r);
        request_check_length(r);
    } else {
        r->stream = false;
    }
    if (r->kind == WANTS_SLEEP && obstacle)
        refuse(&r->in, "keep_alive", "%s records one whole run, so the model cannot sleep",
               obstacle);
    if (!is_refused(r))
        generation_start(&x->generation, r, wake, x);
}

static void read_request(http_exchange *x)
{
    const roster *models = &x->call.server->roster;
    const dialect *d = x->dialect;
    request *r = &x->request;
    claim *c = &x->claim;
    if (!x->has_chosen)
        roster_choose(models, r->model, &c->wanted);
    x->has_chosen = true;
    r->kind = d->kind_of ? d->kind_of(r) : WANTS_REPLY;
    if (is_hosted(c->model, &c->wanted)) {
        buffer_free(&x->body);
        request_bind(r, &c->model->served);
    }
    if (d->describe) {
        d->describe(r, &c->wanted, roster_context(models, c->model, &c->wanted), &x->answer.out);
    } else if (r->served && d->query) {
        d->query(r, &x->answer.out);
    } else if (r->served) {
        read_for_reply(x);
    } else if (r->kind != WANTS_SLEEP) {
        r->in.refusal = roster_check(&c->wanted);
        x->needs_turn = true;
    }
}

static void prepare(void *context)
{
    http_exchange *x = context;
    request *r = &x->request;
    request_start(r, buffer_slice(&x->body));
    if (!is_refused(r))
        read_request(x);
    request_settle(r);
    wake(x);
}

/* ---- On the HTTP thread */

static void flush(http_exchange *x)
{
    if (!x->call.request || !x->request.stream || !(x->answer.out.length || x->answer.out.failed))
        return;
    call_stream(&x->call, &x->answer.out);
    event_add(x->quiet, &KEEP_ALIVE);
}

static void on_quiet(evutil_socket_t unused, short what, void *context)
{
    (void)unused, (void)what;
    http_exchange *x = context;
    if (call_is_behind(&x->call))
        event_add(x->quiet, &KEEP_ALIVE);
    else
        x->dialect->keep_alive(&x->answer);
    flush(x);
}

static void log_progress(evutil_socket_t unused, short what, void *context)
{
    (void)unused, (void)what;
    const http_exchange *x = context;
    const engine_request *t = &x->generation.submitted;
    int read = t->read;
    char line[80];
    snprintf(line, sizeof line, "reading for %.0f s: %d of %d tokens", clock_seconds() - x->arrived,
             read, t->prompt.length);
    if (read && read < t->prompt.length)
        x->call.server->config.log(line);
}

static void on_client_change(void *context)
{
    http_exchange *x = context;
    if (x->submitted && !x->call.request)
        scheduler_cancel(x->claim.model->instance.scheduler, &x->generation.submitted);
    if (x->claim.waits && !x->call.request) {
        claim_end(&x->call.server->roster, &x->claim);
        wake(x);
    }
    if (x->held_back)
        wake(x);
}

static void send_refusal(http_exchange *x, const refusal *why)
{
    if (x->call.streaming) {
        x->dialect->fail(&x->answer, why);
        flush(x);
        call_end_stream(&x->call);
    } else {
        http_refuse(x->call.server, call_release(&x->call), x->dialect, why);
    }
}

/* Where the cache missed is told by position only: prompts stay out of the log. */
static void log_ending(const http_exchange *x)
{
    static const char *const outcomes[] = {[REQUEST_DONE] = "done",
                                           [REQUEST_CANCELLED] = "cancelled",
                                           [REQUEST_FAILED] = "failed",
                                           [REQUEST_STOPPED] = "stopped",
                                           [REQUEST_ASLEEP] = "failed"};
    const engine_request *t = &x->generation.submitted;
    const reply_stats *r = &t->stats;
    buffer line = {0};
    buffer_printf(&line, "%s in %.2f s: prompt %d, cached %d", outcomes[t->outcome],
                  clock_seconds() - x->arrived, t->prompt.length, t->cached);
    if (t->known > t->cached && t->known < t->prompt.length)
        buffer_printf(&line, " (differs from earlier prompts at token %d)", t->known);
    if (r->pictures)
        buffer_printf(&line, ", saw %d picture%s in %.2f s", r->pictures,
                      r->pictures > 1 ? "s" : "", r->tower_seconds);
    buffer_printf(&line, ", read %d in %.2f s, wrote %d in %.2f s", r->prompt_tokens,
                  r->prompt_seconds, r->generated, r->decode_seconds);
    if (t->outcome == REQUEST_FAILED || t->outcome == REQUEST_ASLEEP)
        buffer_printf(&line, ": %s", t->fault.text);
    x->call.server->config.log(buffer_slice(&line).data);
    buffer_free(&line);
}

refusal refusal_for_outcome(const engine_request *t)
{
    if (t->outcome == REQUEST_FAILED || t->outcome == REQUEST_ASLEEP)
        return refusal_of(t->outcome == REQUEST_FAILED ? 500 : 503, "%s", t->fault.text);
    return refusal_of(503, "the server is stopping");
}

static void send_ending(http_exchange *x)
{
    const engine_request *t = &x->generation.submitted;
    if (t->outcome != REQUEST_DONE) {
        refusal why = refusal_for_outcome(t);
        send_refusal(x, &why);
        return;
    }
    answer_end(&x->answer, &x->generation.summary);
    flush(x);
    if (x->call.streaming)
        call_end_stream(&x->call);
    else
        http_send_json(x->call.server, call_release(&x->call), 200, &x->answer.out);
}

/* Returns whether the exchange goes on. */
static bool take_news(http_exchange *x)
{
    x->held_back = call_is_behind(&x->call) && x->call.server->state != SERVER_STOPPING;
    if (x->held_back)
        return true;
    news_reader to = answer_reader(&x->answer);
    if (!generation_fetch(&x->generation, &to)) {
        flush(x);
        return true;
    }
    log_ending(x);
    if (x->call.request)
        send_ending(x);
    return false;
}

/* A short schema can compile to many times its size. One that is alone always has room. */
static bool reserve_rules(http_exchange *x)
{
    server *s = x->call.server;
    size_t bytes = grammar_bytes(x->generation.grammar);
    if (bytes <= FEW_RULES)
        return true;
    if (s->rule_bytes && s->rule_bytes + bytes > ROOM_FOR_RULES)
        return false;
    x->rule_bytes = bytes;
    s->rule_bytes += bytes;
    return true;
}

static void take_turn(void *context, const refusal *why)
{
    http_exchange *x = context;
    x->needs_turn = false;
    request_free(&x->request);
    x->request = (request){.in.refusal = *why};
    if (why->status)
        wake(x);
    else
        work_queue_add(x->call.server->preparers, &x->preparation);
}

static bool take_prepared(http_exchange *x)
{
    server *s = x->call.server;
    if (!x->call.request)
        return false;
    if (is_refused(&x->request)) {
        send_refusal(x, &x->request.in.refusal);
    } else if (x->needs_turn) {
        claim_wait(&s->roster, &x->claim);
    } else if (is_query(x->dialect)) {
        http_send_json(s, call_release(&x->call), 200, &x->answer.out);
    } else if (!x->request.served) { /* it is to sleep, and is not loaded */
        answer_begin(&x->answer, &x->request, x->dialect);
        send_ending(x);
    } else if (!reserve_rules(x)) {
        refusal why = refusal_of(429, "the schemas under way fill the %zu MiB that they may hold",
                                 ROOM_FOR_RULES / MIB);
        send_refusal(x, &why);
    } else {
        answer_begin(&x->answer, &x->request, x->dialect);
        flush(x);
        x->submitted = true;
        event_add(x->progress, &PROGRESS);
        scheduler_submit(x->claim.model->instance.scheduler, &x->generation.submitted);
    }
    return x->submitted || x->claim.waits;
}

static void on_wake(evutil_socket_t unused, short what, void *context)
{
    (void)unused, (void)what;
    http_exchange *x = context;
    if (!(x->submitted ? take_news(x) : take_prepared(x)))
        exchange_free(x);
}

static http_exchange *exchange_new(server *s, http_request *q, const dialect *d)
{
    http_exchange *x = calloc(1, sizeof *x);
    if (!x)
        return NULL;
    ++*(is_query(d) ? &s->querying : &s->generating);
    x->call = (http_call){.server = s, .request = q, .on_change = on_client_change, .context = x};
    x->call.stream_type = d->stream_type;
    x->dialect = d;
    x->claim = (claim){.on_turn = take_turn, .context = x};
    x->arrived = clock_seconds();
    x->preparation = (queued_task){.run = prepare, .context = x};
    x->body = http_take_body(q);
    x->body_bytes = x->body.length;
    x->wake = event_new(s->events, -1, 0, on_wake, x);
    x->quiet = evtimer_new(s->events, on_quiet, x);
    x->progress = event_new(s->events, -1, EV_PERSIST, log_progress, x);
    if (x->wake && x->quiet && x->progress)
        return x;
    exchange_free(x);
    return NULL;
}

refusal exchange_check_room(const server *s, const dialect *d)
{
    const server_config *c = &s->config;
    if (is_query(d) ? s->querying >= MAX_QUERIES : s->generating >= c->parallel + c->queue)
        return refusal_of(429, "the queue is full; see --queue and --parallel");
    return (refusal){0};
}

void exchange_start(server *s, http_request *q, const dialect *d)
{
    http_exchange *x = exchange_new(s, q, d);
    if (x) {
        call_hold(&x->call);
        claim_at_once(&s->roster, &x->claim);
        work_queue_add(s->preparers, &x->preparation);
        return;
    }
    refusal why = refusal_of(500, "out of memory");
    http_refuse(s, q, d, &why);
}

#include "server/generation.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    NEWS_SCORE = -1, /* the other kinds are reply events */
    OPENING_TOKENS = 8,
    NEWS_A_FETCH = 64,
};

/* In the mailbox, each is followed by its bytes. */
typedef struct {
    int kind, length;
} news;

static void post(generation *g, int kind, const void *bytes, size_t length)
{
    mutex_lock(&g->lock);
    if (!g->mailbox.length)
        g->wake(g->context);
    buffer_append(&g->mailbox, &(news){kind, (int)length}, sizeof(news));
    buffer_append(&g->mailbox, bytes, length);
    g->writer.failed |= !buffer_ok(&g->mailbox, &g->writer.fault);
    mutex_unlock(&g->lock);
}

static void post_text(void *context, reply_event event, slice text)
{
    post(context, (int)event, text.data, text.length);
}

bool generation_fetch(generation *g, const news_reader *to)
{
    bool is_fresh = !g->fetched.length;
    if (is_fresh) {
        mutex_lock(&g->lock);
        g->fetched = g->mailbox;
        g->fetched_all = g->ended;
        g->mailbox = (buffer){0};
        mutex_unlock(&g->lock);
    }

    const buffer mail = g->fetched;
    size_t at = mail.failed ? mail.length : g->n_handed;
    news item;
    for (int n = 0; at < mail.length && n < NEWS_A_FETCH; n++, at += (size_t)item.length) {
        memcpy(&item, mail.data + at, sizeof item);
        at += sizeof item;
        if (item.kind == NEWS_SCORE) {
            scored_token token;
            memcpy(&token, mail.data + at, sizeof token);
            to->on_score(to->context, &token);
        } else {
            to->on_text(to->context, (reply_event)item.kind,
                        (slice){mail.data + at, (size_t)item.length});
        }
    }
    bool has_more = at < mail.length;
    g->n_handed = has_more ? at : 0;
    if (!has_more)
        buffer_free(&g->fetched);
    if (has_more || !is_fresh) /* the mailbox's own call may have been spent on older news */
        g->wake(g->context);
    return !has_more && g->fetched_all;
}

/* ---- Log probabilities */

static void keep_logits(void *context, int position, const float *logits)
{
    (void)position;
    ((generation *)context)->logits = logits;
}

static void post_score(generation *g, int32_t token)
{
    const float *logits = g->logits;
    int vocabulary = g->request->served->vocabulary, last = MAX_TOP_LOGPROBS - 1;
    scored_token s = {.chosen = {.token = token, .logit = logits[token]}};
    for (int i = 0; i <= last; i++)
        s.best[i] = (candidate){.logit = -INFINITY};
    for (int32_t id = 0; id < vocabulary; id++) {
        if (!(logits[id] > s.best[last].logit))
            continue;
        int at = last;
        for (; at && logits[id] > s.best[at - 1].logit; at--)
            s.best[at] = s.best[at - 1];
        s.best[at] = (candidate){.token = id, .logit = logits[id]};
    }
    double sum = 0;
    for (int32_t id = 0; id < vocabulary; id++)
        sum += expf(logits[id] - s.best[0].logit);
    float normaliser = s.best[0].logit + (float)log(sum);
    s.chosen.logit -= normaliser;
    for (int i = 0; i <= last; i++)
        s.best[i].logit -= normaliser;
    post(g, NEWS_SCORE, &s, sizeof s);
}

/* ---- Tokens */

/* The parser is made at the first token, so that a request holds no parsed tools while it waits. */
static bool has_parser(generation *g)
{
    const request *r = g->request;
    if (g->writer.parser || g->writer.failed)
        return !g->writer.failed;
    g->tools = request_callable(r);
    if (g->free_mask)
        g->strict = strict_calls_new(r->served->index, g->tools);
    reply_options parsing = {.raw = r->raw,
                             .thinking = r->thinking,
                             .enforced = g->whole_form,
                             .tools = g->tools,
                             .any_tool = toolset_is_open(&r->tools),
                             .one_call = r->one_call,
                             .admits = g->strict ? strict_calls_admit : NULL,
                             .judge = g->strict,
                             .stops = r->stops,
                             .n_stops = r->n_stops,
                             .sink = post_text,
                             .context = g};
    if ((r->callable_text.length && !g->tools) || (g->free_mask && !g->strict))
        error_write(&g->writer.fault, "out of memory");
    else
        g->writer.parser = reply_parser_new(&parsing, &g->writer.fault);
    g->writer.failed = !g->writer.parser;
    return !g->writer.failed;
}

static bool score_and_enforce(void *context, int32_t token)
{
    generation *g = context;
    reply_writer *w = &g->writer;
    const served_model *m = g->request->served;
    w->turn_ended |= g->request->fills_gap &&
                     (tokenizer_is_control(m->tokenizer, token) || token == m->fill.next_file);
    if (w->turn_ended)
        return false;
    if (g->request->top_logprobs >= 0 && !reply_parser_status(w->parser).thinking)
        post_score(g, token);
    if (g->grammar && !grammar_accept(g->grammar, token, &w->fault))
        w->failed = true;
    return !w->failed;
}

static bool take_token(void *context, int32_t *token)
{
    generation *g = context;
    if (!has_parser(g))
        return false;
    bool goes_on = reply_take(&g->writer, token);
    if (g->strict)
        g->grammar = strict_calls_follow(g->strict, g->writer.parser);
    return goes_on;
}

static void take_end(void *context)
{
    generation *g = context;
    reply_writer *w = &g->writer;
    engine_request *t = &g->submitted;
    if (t->outcome == REQUEST_DONE && has_parser(g) && reply_end(w, &t->fault))
        g->summary = (reply_summary){.ending = reply_ending(w),
                                     .stop = reply_parser_status(w->parser).stop,
                                     .cached_tokens = t->cached,
                                     .output_tokens = w->tokens,
                                     .thinking_tokens = w->thinking_tokens,
                                     .prompt_seconds = t->stats.prompt_seconds,
                                     .decode_seconds = t->stats.decode_seconds};
    if (w->failed) {
        t->outcome = REQUEST_FAILED;
        t->fault = w->fault;
    }
    mutex_lock(&g->lock);
    g->ended = true;
    g->wake(g->context);
    mutex_unlock(&g->lock);
}

/* ---- The start */

static bool allows(void *context, int32_t token)
{
    const generation *g = context;
    return !g->grammar || grammar_allows(g->grammar, token);
}

static const uint64_t *mask(void *context, error *err)
{
    const generation *g = context;
    return g->grammar ? grammar_mask(g->grammar, err) : g->free_mask;
}

static void enforce_strict_calls(generation *g, request *r)
{
    size_t bytes = DIV_UP((size_t)r->served->vocabulary, 64) * sizeof *g->free_mask;
    error err;
    g->free_mask = malloc(bytes);
    if (!g->free_mask) {
        refuse(&r->in, "tools", "out of memory");
        return;
    }
    memset(g->free_mask, 0xFF, bytes);
    if (!strict_calls_check(r->served->index, r->callable,
                            chat_template_call_form(r->served->template), &err))
        refuse(&r->in, "tools", "%s", err.text);
}

static void enforce_form(generation *g, request *r)
{
    bool must_call = r->choice == CALL_ALWAYS;
    grammar_options rules = {.thinking = r->thinking,
                             .json_object = r->json_object && !must_call,
                             .schema = must_call ? NULL : r->schema,
                             .tools = r->choice == CALL_NEVER ? NULL : r->callable,
                             .tool_name = r->tool_name,
                             .form = chat_template_call_form(r->served->template),
                             .one_call = r->one_call};
    error err;
    g->grammar = g->whole_form = grammar_new(r->served->index, &rules, &err);
    if (!g->grammar)
        refuse(&r->in, must_call ? "tools" : "schema", "%s", err.text);
}

/* Some templates leave the thinking out of earlier turns, its opening tag too. */
static int turn_start(const request *r)
{
    int last = (int)r->prompt.count - 1;
    for (int i = last; !r->raw && i >= MAX(last - OPENING_TOKENS, 0); i--)
        if (r->prompt.ids[i] == r->served->think)
            return i;
    return last;
}

/* The end of the first turn: the system's, or a first message that many conversations may share. */
static int system_end(const request *r, int before)
{
    for (int i = 0; !r->raw && i + OPENING_TOKENS < before; i++)
        if (tokenizer_is_stop(r->served->tokenizer, r->prompt.ids[i]))
            return i + 1;
    return 0;
}

void generation_start(generation *g, request *r, void (*wake)(void *context), void *context)
{
    *g = (generation){.request = r, .wake = wake, .context = context};
    g->writer = (reply_writer){.style = &r->served->style,
                               .max_tokens = r->max_tokens,
                               .thinking_budget = r->thinking_budget,
                               .on_token = score_and_enforce,
                               .context = g};
    mutex_start(&g->lock);
    engine_request *t = &g->submitted;
    t->kind = r->kind;
    t->prompt = gallery_prompt(&r->pictures.gallery, &r->prompt);
    t->turn_start = turn_start(r);
    t->system_end = system_end(r, t->turn_start);
    t->on_end = take_end;
    t->settings = r->settings;
    t->settings.hooks = (reply_hooks){.on_token = take_token,
                                      .on_logits = r->top_logprobs >= 0 ? keep_logits : NULL,
                                      .context = g};
    if (r->choice == CALL_ALWAYS || r->json_object || r->schema)
        enforce_form(g, r);
    else if (r->choice != CALL_NEVER && has_strict_tool(r->callable))
        enforce_strict_calls(g, r);
    if (g->whole_form || g->free_mask)
        t->settings.sampling.filter = (token_filter){.allows = allows, .mask = mask, .context = g};
}

void generation_free(generation *g)
{
    if (!g->request)
        return;
    reply_writer_free(&g->writer);
    json_object_put(g->tools);
    grammar_free(g->whole_form);
    strict_calls_free(g->strict);
    free(g->free_mask);
    buffer_free(&g->mailbox);
    buffer_free(&g->fetched);
    mutex_end(&g->lock);
}

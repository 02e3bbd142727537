/* drafter.c - the drafts of speculative decoding: from the context where it repeats, else from the
 * draft layer.
 *
 * The draft layer has a sequence of its own, whose position i takes the model's hidden state at i
 * and token i + 1. After each pass, its KV entries for the positions that were kept are built from
 * the model's states, over any that a chain of drafts had left there. The last such position gives
 * the first draft. */
#include <math.h>

#include "base/system.h"
#include "engine/sequence_state.h"

/* A sequence while it drafts. */
typedef struct {
    sequence *s;
    int room;     /* the most drafts that it may have */
    double reach; /* the chance that all so far are accepted */
} chain;

static bool drafts_by_cost(const sequence *s)
{
    return s->reply.drafts == DRAFTS_AUTO;
}

static chain start_chain(sequence *s, int sequences)
{
    int room = MIN(drafts_by_cost(s) ? MAX_DRAFTS : s->reply.drafts, MAX_DRAFTS);
    room = MIN(room, MIN(MAX_STEP_TOKENS / sequences, s->engine->plan.context - s->length) - 1);
    s->drafts = s->guesses = 0;
    sequence_expect(s, s->length - 1);
    return (chain){.s = s, .room = can_step(s) ? room : 0, .reach = 1};
}

/* Notes a guess, and makes it a draft if it is worth verifying. True if more may follow. */
static bool offer(chain *c, int32_t token, draft_class kind, bool confident)
{
    sequence *s = c->s;
    const cost_model *costs = &s->engine->costs;
    s->tokens[s->length + s->guesses] = token;
    s->classes[s->guesses++] = kind;
    c->reach *= cost_model_chance(costs, kind);
    if (!confident || (drafts_by_cost(s) && !cost_model_token_pays(costs, c->reach)))
        return false;
    sequence_expect(s, s->length + s->drafts);
    return ++s->drafts < c->room;
}

/* Drafts from the context, unless the draft layer is likelier to be right. */
static bool draft_by_lookup(chain *c)
{
    sequence *s = c->s;
    const cost_model *costs = &s->engine->costs;
    lookup_match match = lookup_find(&s->lookup, s->tokens, s->length);
    if (!match.length ||
        (s->engine->model->has_draft &&
         cost_model_chance(costs, class_of_match(match.length)) < cost_model_layer_chance(costs)))
        return false;
    while (offer(c, s->tokens[match.next], class_of_match(match.length), true)) {
        match.next++;
        match.length++;
    }
    return true;
}

static bool layer_pays(const chain *c, int sequences)
{
    return !drafts_by_cost(c->s) ||
           cost_model_layer_pays(&c->s->engine->costs, c->reach, sequences);
}

/* A short head lists its own row numbers, which become tokens here. The sampler
 * gives up on a list with a logit that is not finite. */
static const candidate *top_k_of(engine *e, int output)
{
    candidate *list = pass_top_k(e, output);
    for (int i = 0; e->shortlist.rows && i < TOP_K && isfinite(list[i].logit); i++)
        list[i].token = e->shortlist.tokens[list[i].token];
    return list;
}

/* Takes a draft from each output, and keeps the chains that go on, with their next spans. */
static int extend_chains(chain *chains, int count, span *draft_spans)
{
    int going = 0;
    for (int output = 0; output < count; output++) {
        chain c = chains[output];
        sequence *s = c.s;
        const reply_hooks *hooks = &s->reply.hooks;
        int position = s->length + s->drafts;
        if (hooks->on_draft_logits)
            hooks->on_draft_logits(hooks->context, position - 2, pass_logits(s->engine, output));
        float confidence = 0;
        int32_t token =
            sample_draft(&s->sampler, top_k_of(s->engine, output), position, &confidence);
        s->stats.draft_passes++;
        if (token >= 0 &&
            offer(&c, token, class_of_confidence(confidence), confidence >= s->reply.draft_min_p) &&
            layer_pays(&c, count)) {
            draft_spans[going] = span_of(s, position - 1, 1);
            draft_spans[going].source = output;
            chains[going++] = c;
        }
    }
    return going;
}

static bool run_timed(engine *e, const pass *p, error *err)
{
    double start = clock_seconds();
    bool ok = pass_run(e, p, err);
    if (!p->prefill && p->n_outputs)
        cost_model_saw_layer(&e->costs, clock_seconds() - start);
    return ok;
}

/* Runs the draft layer over a prompt, and hands every position's logits to on_draft_logits. */
static bool run_and_report(sequence *s, pass *p, error *err)
{
    const reply_hooks *hooks = &s->reply.hooks;
    p->heads_follow = true;
    pass others = *p;
    return pass_run(s->engine, p, err) &&
           pass_report(s->engine, &others, p->spans->count - p->n_outputs, hooks->on_draft_logits,
                       hooks->context, err) &&
           (!p->n_outputs || pass_head(s->engine, p, err));
}

static void follow_texts(sequence *const *all, const span *spans, int count, bool prefill)
{
    token_text texts[MAX_STEP_TOKENS];
    int gained[MAX_STEP_TOKENS];
    for (int i = 0; i < count; i++) {
        texts[i] = (token_text){.tokens = all[i]->tokens, .length = all[i]->length};
        gained[i] = spans[i].count;
    }
    short_head_follow(all[0]->engine, texts, prefill ? NULL : gained, count);
}

bool drafter_follow(sequence *const *all, const span *spans, int count, bool prefill, error *err)
{
    engine *e = all[0]->engine;
    chain chains[MAX_STEP_TOKENS];
    span draft_spans[MAX_STEP_TOKENS];
    pass p = {.kind = PASS_DRAFT, .prefill = prefill, .spans = draft_spans};
    bool reports = prefill && all[0]->reply.hooks.on_draft_logits;
    for (int i = 0, n_tokens = 0; i < count; i++) {
        chain c = start_chain(all[i], count);
        bool wants_drafts = c.room > 0 && !draft_by_lookup(&c);
        if (!e->model->has_draft || all[i]->faulted || !(all[i]->reply.drafts || reports))
            continue;
        draft_spans[p.n_spans++] = spans[i];
        n_tokens += spans[i].count;
        if (wants_drafts && layer_pays(&c, count)) {
            chains[p.n_outputs] = c;
            p.outputs[p.n_outputs++] = n_tokens - 1;
        }
    }
    if (!p.n_spans)
        return true;
    if (!prefill || all[0]->replying)
        follow_texts(all, spans, count, prefill);
    if (p.n_outputs)
        short_head_refresh(e);
    bool ok = reports ? run_and_report(all[0], &p, err) : run_timed(e, &p, err);
    while (ok && (p.n_outputs = extend_chains(chains, p.n_outputs, draft_spans))) {
        p = (pass){.kind = PASS_DRAFT_CHAIN,
                   .spans = draft_spans,
                   .n_spans = p.n_outputs,
                   .n_outputs = p.n_outputs};
        for (int i = 0; i < p.n_outputs; i++)
            p.outputs[i] = i;
        ok = run_timed(e, &p, err);
    }
    return ok;
}

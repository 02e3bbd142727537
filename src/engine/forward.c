/* forward.c - the forward pass, written once for every device and family.
 *
 * A layer reads the residual, runs a delta net or attention, and writes back; then it reads again,
 * runs its experts, and writes back. A part that a family lacks is a weight that is absent. */
#include <string.h>

#include "engine/pass.h"

/* A long batch comes back to the host after this many rows times layers, or after each layer. */
enum { STRETCH_WORK = 128 };

/* A pass while its operations are being issued. */
typedef struct {
    engine *e;
    device *d;
    const model_shape *shape;
    const pass *p;
    const workspace *w;
    float *residual;
    batch batch;
    bool kv_offloaded;          /* see kv_store */
    int first_layer, end_layer; /* the stretch that is issued now */
} forward;

#define ISSUE(f, operation, ...) (f)->d->ops->operation((f)->d, __VA_ARGS__)

static destination into(float *rows)
{
    return (destination){.to = rows, .scale = 1};
}

static destination onto_residual(const forward *f)
{
    return (destination){f->residual, f->shape->hc_rank ? f->w->gain : NULL, f->shape->n_hc,
                         f->shape->residual_scale};
}

/* Absent matrices are left out. */
static void matmul_tokens(const forward *f, activation in, int rows, const matmul_part *parts)
{
    matmul_op op = {.in = in, .n_tokens = rows, .prefill = f->batch.prefill};
    for (int i = 0; i < MAX_MATMULS; i++)
        if (parts[i].weights.data)
            op.parts[op.count++] = parts[i];
    ISSUE(f, matmul, &op);
}

#define MATMUL(f, in, ...) \
    matmul_tokens(f, in, (f)->batch.n_tokens, (matmul_part[MAX_MATMULS]){__VA_ARGS__})

static void normalise(const forward *f, activation out, const float *x, matrix weights, int runs)
{
    ISSUE(f, norm,
          &(norm_op){out, x, floats(weights), f->batch.n_tokens * runs, weights.cols / runs, runs,
                     f->shape->eps});
}

static activation floats_only(float *x)
{
    return (activation){.x = x};
}

/* From the residual to the block's input w->x, and the gains of its write. */
static void hc_mix_input(const forward *f, const hc_weights *m)
{
    const workspace *w = f->w;
    const model_shape *s = f->shape;
    ISSUE(f, profile_scope, "read");
    if (!m->down.data) {
        normalise(f, w->x, f->residual, m->norm, 1);
        return;
    }
    float *gates = w->wide.x + (size_t)f->batch.n_tokens * (size_t)m->norm.cols;
    hc_op op = {.out = w->x,
                .low = w->low,
                .gain = w->gain,
                .residual = f->residual,
                .norm = floats(m->norm),
                .normed = w->wide.x,
                .gates = gates,
                .down = m->down,
                .inject = m->inject,
                .up = m->up,
                .n_tokens = f->batch.n_tokens,
                .hidden = s->hidden,
                .n_hc = s->n_hc,
                .eps = s->eps,
                .prefill = f->batch.prefill};
    if (f->d->ops->hc_mix && ISSUE(f, hc_mix, &op))
        return;
    normalise(f, w->wide, f->residual, m->norm, s->n_hc);
    MATMUL(f, w->wide, {m->down, NULL, into(w->low.x)}, {m->inject, NULL, into(w->gain)});
    ISSUE(f, hc_activate, &op);
    MATMUL(f, w->low, {m->up, NULL, into(gates)});
    ISSUE(f, hc_blend, &op);
}

static void copy_rows(const forward *f, void *to, const void *from, int rows, int width)
{
    ISSUE(f, gather, &(gather_op){to, from, NULL, rows, width, width, 1});
}

static void add_ngrams(const forward *f)
{
    const ngram_weights *n = &f->e->outer.ngram;
    const workspace *w = f->w;
    float *key = w->wide.x, *value = w->projected[0];
    ISSUE(f, profile_scope, "n-grams");
    ISSUE(f, activate,
          &(activate_op){w->mixed, f->e->io.ngrams, NULL, f->batch.n_tokens, n->key.cols});
    MATMUL(f, w->mixed, {n->key, NULL, into(key)}, {n->value, NULL, into(value)});
    ISSUE(f, ngram,
          &(ngram_op){.batch = f->batch,
                      .residual = f->residual,
                      .key = key,
                      .value = value,
                      .key_norm = floats(n->key_norm),
                      .query_norm = floats(n->query_norm),
                      .conv_norm = floats(n->conv_norm),
                      .taps = floats(n->taps),
                      .history = f->e->ngram_history,
                      .hidden = f->shape->hidden,
                      .n_hc = f->shape->n_hc,
                      .dilation = f->shape->ngram.longest,
                      .eps = f->shape->eps});
}

static void delta_net(const forward *f, const delta_weights *d, const layer_state *state)
{
    const workspace *w = f->w;
    float *qkv = w->projected[0], *gate = w->projected[1];
    float *beta = w->projected[2], *alpha = w->projected[3];
    ISSUE(f, profile_scope, "delta in");
    MATMUL(f, w->x, {d->beta, NULL, into(beta)}, {d->alpha, NULL, into(alpha)},
           {d->qkv, NULL, into(qkv)}, {d->gate, NULL, into(gate)});
    ISSUE(f, profile_scope, "delta");
    ISSUE(f, delta,
          &(delta_op){.batch = f->batch,
                      .shape = f->shape->delta,
                      .out = w->mixed,
                      .qkv = qkv,
                      .gate = gate,
                      .beta = beta,
                      .alpha = alpha,
                      .taps = floats(d->taps),
                      .decay = floats(d->decay),
                      .step_bias = floats(d->step_bias),
                      .norm = floats(d->norm),
                      .heads = state->delta_heads,
                      .eps = f->shape->eps});
    ISSUE(f, profile_scope, "delta out");
    MATMUL(f, w->mixed, {d->out, NULL, onto_residual(f)});
}

/* Without `reads`, the rows only leave their keys and values for later ones. */
static void attention(const forward *f, const attention_weights *a, const layer_state *state,
                      bool reads)
{
    const workspace *w = f->w;
    float *q = w->projected[0], *k = w->projected[1], *v = w->projected[2];
    float *index_q = w->projected[3], *index_k = w->projected[4];
    const matrix absent = {0};
    ISSUE(f, profile_scope, "attention in");
    MATMUL(f, w->x, {reads ? a->index_q : absent, NULL, into(index_q)},
           {a->index_k, NULL, into(index_k)}, {a->k, floats(a->k_bias), into(k)},
           {a->v, floats(a->v_bias), into(v)}, {reads ? a->q : absent, floats(a->q_bias), into(q)});
    ISSUE(f, profile_scope, "attention");
    ISSUE(f, attend,
          &(attend_op){.batch = f->batch,
                       .shape = f->shape->attention,
                       .out = reads ? w->mixed : floats_only(NULL),
                       .q = q,
                       .index_q = index_q,
                       .k = k,
                       .v = v,
                       .index_k = index_k,
                       .q_norm = floats(a->q_norm),
                       .k_norm = floats(a->k_norm),
                       .index_q_norm = floats(a->index_q_norm),
                       .index_k_norm = floats(a->index_k_norm),
                       .rope_cos_sin = w->rope_cos_sin,
                       .kv = kv_cache_store(f->e, state->kv_layer, f->kv_offloaded),
                       .block_keys = kv_cache_keys(f->e, state->kv_layer),
                       .open_keys = state->open_keys,
                       .eps = f->shape->eps});
    if (!reads)
        return;
    ISSUE(f, profile_scope, "attention out");
    MATMUL(f, w->mixed, {a->out, floats(a->out_bias), onto_residual(f)});
}

static void feed_forward(const forward *f, int index)
{
    const layer_weights *l = &f->e->layers[index];
    const workspace *w = f->w;
    float *first = w->projected[0], *second = w->projected[1];
    hc_mix_input(f, &l->ffn_hc);
    if (!l->router.data) {
        ISSUE(f, profile_scope, "feed-forward");
        MATMUL(f, w->x, {l->dense.gate, floats(l->dense_gate_bias), into(first)},
               {l->dense.up, floats(l->dense_up_bias), into(second)});
        ISSUE(f, activate,
              &(activate_op){w->mixed, first, second, f->batch.n_tokens, l->dense.gate.rows});
        MATMUL(f, w->mixed, {l->dense.down, floats(l->dense_down_bias), onto_residual(f)});
        return;
    }
    ISSUE(f, profile_scope, "router");
    MATMUL(f, w->x, {l->router, NULL, into(first)}, {l->shared_gate, NULL, into(second)});
    ISSUE(f, profile_scope, "experts");
    ISSUE(f, experts,
          &(experts_op){.layer = index,
                        .n_tokens = f->batch.n_tokens,
                        .prefill = f->batch.prefill,
                        .in = w->x,
                        .logits = first,
                        .shared_logit = l->shared_gate.data ? second : NULL,
                        .gate = l->dense.gate,
                        .up = l->dense.up,
                        .down = l->dense.down,
                        .out = onto_residual(f)});
}

static void model_body(const forward *f)
{
    const model_shape *s = f->shape;
    if (!f->first_layer)
        ISSUE(f, gather,
              &(gather_op){f->residual, f->e->io.embeddings, NULL, f->batch.n_tokens * s->n_hc,
                           s->hidden, s->hidden, s->n_hc});
    for (int i = f->first_layer; i < f->end_layer; i++) {
        const layer_weights *l = &f->e->layers[i];
        if (i == s->ngram.layer)
            add_ngrams(f);
        hc_mix_input(f, &l->attention_hc);
        if (l->delta.qkv.data)
            delta_net(f, &l->delta, &f->e->state[i]);
        else
            attention(f, &l->attention, &f->e->state[i], true);
        feed_forward(f, i);
    }
}

/* Joins each cell's hidden state to the next token's embedding, in place of the residual, and runs
 * the draft layer's attention. Its experts are left to the head, since only picked cells need them.
 */
static void draft_body(const forward *f)
{
    const engine *e = f->e;
    const draft_weights *draft = &e->outer.draft;
    const workspace *w = f->w;
    int hidden = f->shape->hidden, streams = f->shape->n_hc, wide = streams * hidden;
    int rows = f->batch.n_tokens, last = f->shape->layers;
    bool chained = f->p->kind == PASS_DRAFT_CHAIN;

    ISSUE(f, gather,
          &(gather_op){w->wide.x, chained ? e->output_residuals : f->residual, e->io.sources, rows,
                       wide, wide, 1});
    if (!f->shape->hc_rank) /* a plain model's hidden state is what its head reads */
        normalise(f, floats_only(w->wide.x), w->wide.x,
                  chained ? draft->output_hc.norm : e->outer.output_hc.norm, 1);
    normalise(f, floats_only(f->residual), w->wide.x, draft->hidden_norm, 1);
    normalise(f, floats_only(w->x.x), e->io.embeddings, draft->token_norm, 1);
    ISSUE(f, gather,
          &(gather_op){w->wide.x, w->x.x, NULL, rows * streams, hidden, 2 * hidden, streams});
    ISSUE(
        f, gather,
        &(gather_op){w->wide.x + hidden, f->residual, NULL, rows * streams, hidden, 2 * hidden, 1});
    ISSUE(f, activate, &(activate_op){w->wide, w->wide.x, NULL, rows, 2 * wide});
    matmul_tokens(f, w->wide, rows * streams,
                  (matmul_part[MAX_MATMULS]){{draft->join, NULL, into(f->residual)}});

    hc_mix_input(f, &e->layers[last].attention_hc);
    attention(f, &e->layers[last].attention, &e->state[last],
              f->p->n_outputs || f->p->heads_follow);
}

/* Picked rows always go as a window, so a token's logits do not depend on who asks for them. */
static void issue_head(void *context)
{
    forward f = *(const forward *)context;
    engine *e = f.e;
    bool drafts = f.p->kind != PASS_MODEL;
    int wide = f.shape->n_hc * f.shape->hidden;
    f.w = &e->decode;
    f.batch = (batch){.n_tokens = f.p->n_outputs};
    if (drafts || f.p->prefill) {
        ISSUE(&f, profile_scope, "inputs");
        ISSUE(&f, gather,
              &(gather_op){e->output_residuals, f.residual, e->io.outputs, f.batch.n_tokens, wide,
                           wide, 1});
        f.residual = e->output_residuals;
    }
    if (drafts)
        feed_forward(&f, f.shape->layers);
    hc_mix_input(&f, drafts ? &e->outer.draft.output_hc : &e->outer.output_hc);
    matrix output = drafts && e->outer.draft.output.data ? e->outer.draft.output : e->outer.output;
    ISSUE(&f, profile_scope, "head");
    MATMUL(&f, f.w->x, {output, NULL, {.to = e->logits, .scale = f.shape->logit_scale}});
    ISSUE(&f, profile_scope, "shortlist");
    ISSUE(&f, top_k, &(top_k_op){e->io.top_k_lists, e->logits, f.batch.n_tokens, output.rows});
}

static void issue_pass(void *context)
{
    const forward *f = context;
    const pass_io *io = &f->e->io;
    if (!f->first_layer) {
        ISSUE(f, profile_scope, "inputs");
        copy_rows(f, f->w->places, io->places, f->batch.n_tokens,
                  sizeof(token_place) / sizeof(float));
        copy_rows(f, f->w->rope_cos_sin, io->rope_cos_sin, f->batch.n_tokens,
                  2 * f->shape->attention.rope_span);
    }
    if (f->p->kind == PASS_MODEL)
        model_body(f);
    else
        draft_body(f);
    if (f->p->n_outputs && f->end_layer == f->shape->layers)
        issue_head(context);
}

static forward start(engine *e, const pass *p, int rows)
{
    const workspace *w = p->prefill ? &e->prefill : &e->decode;
    memcpy(e->io.outputs, p->outputs, sizeof p->outputs);
    bool streams =
        !p->prefill && e->config.n_seqs > 1 && e->plan.host_kv; /* for half as many graphs */
    for (int i = 0; i < p->n_spans; i++)
        streams |= kv_is_offloaded(e, p->spans[i].seq_id);
    return (forward){.e = e,
                     .d = e->device,
                     .shape = &e->model->shape,
                     .p = p,
                     .w = w,
                     .residual = w->residual,
                     .batch = {w->places, rows, p->n_spans, p->prefill},
                     .kv_offloaded = streams,
                     .end_layer = e->model->shape.layers};
}

/* A window that gave up on a missed expert is taken back like a rejected one, and runs again. Its
 * first try has brought the delta nets up to its start. The draft layer's experts are in its head,
 * and its body cannot be repeated. */
static bool run_again(forward f, error *err)
{
    token_place *places = f.e->io.places;
    for (int i = 0; i < f.batch.n_tokens; i++)
        places[i].committed = places[i].position - places[i].before;
    ISSUE(&f, run, 0, f.p->kind == PASS_MODEL ? issue_pass : issue_head, &f);
    return ISSUE(&f, finish, err);
}

static bool run(forward f, device_work *work, error *err)
{
    const pass *p = f.p;
    uint32_t key = (uint32_t)(f.batch.n_tokens | p->n_spans << 8 | p->n_outputs << 16 |
                              (int)p->kind << 24 | f.kv_offloaded << 28);
    ISSUE(&f, run, p->prefill ? 0 : key, work, &f);
    return ISSUE(&f, finish, err) || (f.d->overdue && run_again(f, err));
}

static bool run_in_stretches(forward f, error *err)
{
    int layers = f.shape->layers, stretch = DIV_UP(STRETCH_WORK, f.batch.n_tokens);
    for (; f.first_layer < layers; f.first_layer = f.end_layer) {
        if (f.first_layer && !f.p->goes_on(f.p->context, (double)f.first_layer / layers))
            return error_set(err, "the prompt was cancelled");
        f.end_layer = MIN(f.first_layer + stretch, layers);
        if (!run(f, issue_pass, err))
            return false;
    }
    return true;
}

/* What lies behind a prompt is left from another text. Behind a window there may be drafts' cells,
 * whose page would be wanted again at once. */
static bool take_pages(engine *e, const pass *p, error *err)
{
    for (const span *s = p->spans; s < p->spans + p->n_spans; s++) {
        if (p->prefill)
            kv_cache_trim(e, s->seq_id, s->position + s->count);
        if (!kv_cache_grow(e, s->seq_id, s->position + s->count, err))
            return false;
    }
    return true;
}

bool pass_run(engine *e, const pass *p, error *err)
{
    if (!take_pages(e, p, err))
        return false;
    int rows = inputs_write(e, p);
    if (!p->prefill || p->kind != PASS_MODEL)
        return run(start(e, p, rows), issue_pass, err) &&
               routing_log_pass(e, p->kind == PASS_MODEL ? "window" : "draft", err);
    memory_borrow_prefill(e, (batch_size){rows, p->spans->position + rows});
    return run_in_stretches(start(e, p, rows), err) && routing_log_pass(e, "prompt", err);
}

bool pass_head(engine *e, const pass *p, error *err)
{
    return run(start(e, p, 0), issue_head, err);
}

const float *pass_logits(engine *e, int output)
{
    size_t count = (size_t)e->model->shape.vocabulary;
    const float *row = e->logits + (size_t)output * count;
    if (!e->device->about.has_vram)
        return row;
    e->device->ops->copy(e->device, e->host_logits, row, count * sizeof *row);
    return e->host_logits;
}

bool pass_report(engine *e, pass *p, int rows, logits_sink *sink, void *context, error *err)
{
    for (int first = 0; first < rows; first += p->n_outputs) {
        p->n_outputs = MIN(rows - first, e->max_outputs);
        for (int i = 0; i < p->n_outputs; i++)
            p->outputs[i] = first + i;
        if (!pass_head(e, p, err))
            return false;
        for (int i = 0; i < p->n_outputs; i++)
            sink(context, p->spans->position + first + i, pass_logits(e, i));
    }
    return true;
}

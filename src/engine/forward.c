/* forward.c - the forward pass of one shard, written once for every device and family.
 *
 * A layer reads the residual, runs a delta net or attention, and writes back; then it reads again,
 * runs its experts, and writes back. A part that a family lacks is a weight that is absent. */
#include <string.h>

#include "engine/pass.h"

/* A long batch comes back to the host after this many tokens times layers, or after each layer. */
enum { STRETCH_WORK = 128 };

/* A pass while its operations are being issued. */
typedef struct {
    shard *shard;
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
static void matmul_tokens(const forward *f, activation in, int n_tokens, const matmul_part *parts)
{
    matmul_op op = {.in = in, .n_tokens = n_tokens, .prefill = f->batch.prefill};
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
          &(norm_op){.out = out,
                     .x = x,
                     .weights = floats(weights),
                     .rows = f->batch.n_tokens * runs,
                     .width = weights.cols / runs,
                     .period = runs,
                     .eps = f->shape->eps});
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

/* Each token gets a row of `width` floats: its own, or the one that `index` names. */
static void copy_rows(const forward *f, void *to, const void *from, const int32_t *index, int width)
{
    ISSUE(f, gather,
          &(gather_op){.to = to,
                       .from = from,
                       .index = index,
                       .rows = f->batch.n_tokens,
                       .width = width,
                       .to_step = width,
                       .repeat = 1});
}

/* Each residual stream gets `hidden` floats, `to_step` apart: its own, or its token's. */
static void fill_streams(const forward *f, float *to, int to_step, const float *from,
                         bool per_token)
{
    const model_shape *s = f->shape;
    ISSUE(f, gather,
          &(gather_op){.to = to,
                       .from = from,
                       .rows = f->batch.n_tokens * s->n_hc,
                       .width = s->hidden,
                       .to_step = to_step,
                       .repeat = per_token ? s->n_hc : 1});
}

/* Makes floats the input of a matmul. */
static void quantise(const forward *f, activation out, const float *x, int width)
{
    ISSUE(f, activate,
          &(activate_op){.out = out, .gate = x, .rows = f->batch.n_tokens, .width = width});
}

static void add_ngrams(const forward *f)
{
    const ngram_weights *n = &f->shard->weights.outer.ngram;
    const workspace *w = f->w;
    float *key = w->wide.x, *value = w->projected[0];
    ISSUE(f, profile_scope, "n-grams");
    quantise(f, w->mixed, f->shard->io.ngrams, n->key.cols);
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
                      .history = f->shard->recurrent.ngram_history,
                      .hidden = f->shape->hidden,
                      .n_hc = f->shape->n_hc,
                      .dilation = f->shape->ngram.longest,
                      .eps = f->shape->eps});
}

static void delta_net(const forward *f, int layer)
{
    const delta_weights *d = &f->shard->weights.layers[layer].delta;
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
                      .heads = f->shard->recurrent.layers[layer].delta_heads,
                      .eps = f->shape->eps});
    ISSUE(f, profile_scope, "delta out");
    MATMUL(f, w->mixed, {d->out, NULL, onto_residual(f)});
}

/* Without `reads`, the tokens only leave their keys and values for later ones. */
static void attention(const forward *f, int layer, bool reads)
{
    const attention_weights *a = &f->shard->weights.layers[layer].attention;
    const kv_cache *kv = &f->shard->kv;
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
                       .kv = kv_cache_store(kv, f->shard->kv_layer[layer], f->kv_offloaded),
                       .block_keys = kv_cache_keys(kv, f->shard->kv_layer[layer]),
                       .open_keys = f->shard->recurrent.layers[layer].open_keys,
                       .eps = f->shape->eps});
    if (!reads)
        return;
    ISSUE(f, profile_scope, "attention out");
    MATMUL(f, w->mixed, {a->out, floats(a->out_bias), onto_residual(f)});
}

static void feed_forward(const forward *f, int index)
{
    const layer_weights *l = &f->shard->weights.layers[index];
    const workspace *w = f->w;
    float *first = w->projected[0], *second = w->projected[1];
    hc_mix_input(f, &l->ffn_hc);
    if (!l->router.data) {
        ISSUE(f, profile_scope, "feed-forward");
        MATMUL(f, w->x, {l->dense.gate, floats(l->dense_gate_bias), into(first)},
               {l->dense.up, floats(l->dense_up_bias), into(second)});
        ISSUE(f, activate,
              &(activate_op){.out = w->mixed,
                             .gate = first,
                             .up = second,
                             .rows = f->batch.n_tokens,
                             .width = l->dense.gate.rows});
        MATMUL(f, w->mixed, {l->dense.down, floats(l->dense_down_bias), onto_residual(f)});
        return;
    }
    ISSUE(f, profile_scope, "router");
    bool predicts = dispatch_predicts(&f->shard->experts, index + 1);
    float *next_logits = predicts ? first + f->batch.n_tokens * l->router.rows : NULL;
    MATMUL(f, w->x, {l->router, NULL, into(first)}, {l->shared_gate, NULL, into(second)},
           {predicts ? l[1].router : (matrix){0}, NULL, into(next_logits)});
    ISSUE(f, profile_scope, "experts");
    dispatch_experts(
        &f->shard->experts,
        (experts_op){.layer = index,
                     .n_tokens = f->batch.n_tokens,
                     .prefill = f->batch.prefill,
                     .in = w->x,
                     .logits = first,
                     .next_logits = next_logits,
                     .traced = index < f->shape->layers ? f->shard->traced_picks : NULL,
                     .shared_logit = l->shared_gate.data ? second : NULL,
                     .gate = l->dense.gate,
                     .up = l->dense.up,
                     .down = l->dense.down,
                     .out = onto_residual(f)});
}

static void model_body(const forward *f)
{
    const model_shape *s = f->shape;
    if (!f->first_layer && f->shard->model->first_layer)
        copy_rows(f, f->residual, f->shard->io.residual, NULL, s->n_hc * s->hidden);
    else if (!f->first_layer) /* each token's embedding starts all its residual streams */
        fill_streams(f, f->residual, s->hidden, f->shard->io.embeddings, true);
    for (int i = f->first_layer; i < f->end_layer; i++) {
        const layer_weights *l = &f->shard->weights.layers[i];
        if (i == s->ngram.layer)
            add_ngrams(f);
        hc_mix_input(f, &l->attention_hc);
        if (l->delta.qkv.data)
            delta_net(f, i);
        else
            attention(f, i, true);
        feed_forward(f, i);
    }
}

/* Joins each token's hidden state to the next token's embedding, in place of the residual, and runs
 * the draft layer's attention. Its experts are left to the head, since only outputs need them. */
static void draft_body(const forward *f)
{
    const shard *s = f->shard;
    const outer_weights *outer = &s->weights.outer;
    const workspace *w = f->w;
    int hidden = f->shape->hidden, n_hc = f->shape->n_hc, layer = f->shape->layers;
    bool chained = f->p->kind == PASS_DRAFT_CHAIN;

    copy_rows(f, w->wide.x, chained ? s->decode.output_residuals : f->residual, s->io.sources,
              n_hc * hidden);
    if (!f->shape->hc_rank) /* a plain model's hidden state is what its head reads */
        normalise(f, floats_only(w->wide.x), w->wide.x,
                  chained ? outer->draft.output_hc.norm : outer->output_hc.norm, 1);
    normalise(f, floats_only(f->residual), w->wide.x, outer->draft.hidden_norm, 1);
    normalise(f, floats_only(w->x.x), s->io.embeddings, outer->draft.token_norm, 1);

    /* For each stream, the join reads the embedding and the hidden state side by side. */
    fill_streams(f, w->wide.x, 2 * hidden, w->x.x, true);
    fill_streams(f, w->wide.x + hidden, 2 * hidden, f->residual, false);
    quantise(f, w->wide, w->wide.x, 2 * n_hc * hidden);
    matmul_tokens(f, w->wide, f->batch.n_tokens * n_hc,
                  (matmul_part[MAX_MATMULS]){{outer->draft.join, NULL, into(f->residual)}});

    hc_mix_input(f, &s->weights.layers[layer].attention_hc);
    attention(f, layer, f->p->n_outputs || f->p->heads_follow);
}

/* Outputs always take the decode kernels, so a token's logits do not depend on who asks. */
static void issue_head(void *context)
{
    forward f = *(const forward *)context;
    const shard *s = f.shard;
    const outer_weights *outer = &s->weights.outer;
    bool drafts = f.p->kind != PASS_MODEL;
    f.w = &s->decode.workspace;
    f.batch = (batch){.n_tokens = f.p->n_outputs};
    if (drafts || f.p->prefill) {
        ISSUE(&f, profile_scope, "inputs");
        copy_rows(&f, s->decode.output_residuals, f.residual, s->io.outputs,
                  f.shape->n_hc * f.shape->hidden);
        f.residual = s->decode.output_residuals;
    }
    if (drafts)
        feed_forward(&f, f.shape->layers);
    hc_mix_input(&f, drafts ? &outer->draft.output_hc : &outer->output_hc);
    matrix head = !drafts                      ? outer->output
                  : s->weights.short_head.rows ? s->weights.short_head
                                               : whole_draft_head(outer);
    ISSUE(&f, profile_scope, "head");
    MATMUL(&f, f.w->x, {head, NULL, {.to = s->decode.logits, .scale = f.shape->logit_scale}});
    ISSUE(&f, profile_scope, "top-k");
    ISSUE(&f, top_k,
          &(top_k_op){.out = s->io.top_k_lists,
                      .logits = s->decode.logits,
                      .n_tokens = f.batch.n_tokens,
                      .vocabulary = head.rows});
}

static void issue_pass(void *context)
{
    const forward *f = context;
    const pass_io *io = &f->shard->io;
    if (!f->first_layer) {
        ISSUE(f, profile_scope, "inputs");
        copy_rows(f, f->w->places, io->places, NULL, sizeof(token_place) / sizeof(float));
        copy_rows(f, f->w->rope_cos_sin, io->rope_cos_sin, NULL, 2 * f->shape->attention.rope_span);
    }
    if (f->p->kind == PASS_MODEL)
        model_body(f);
    else
        draft_body(f);
    if (f->p->n_outputs && f->end_layer == f->shape->layers)
        issue_head(context);
}

static forward start(engine *e, shard *s, const pass *p, int n_tokens)
{
    const workspace *w = p->prefill ? &s->prefill : &s->decode.workspace;
    memcpy(s->io.outputs, p->outputs, sizeof p->outputs);
    /* With several sequences, every step takes the form that can offload: half as many graphs. */
    bool kv_offloaded = !p->prefill && e->config.n_seqs > 1 && s->plan->memory.host_kv;
    for (int i = 0; i < p->n_spans; i++)
        kv_offloaded |= kv_is_offloaded(&s->kv, p->spans[i].seq_id);
    return (forward){.shard = s,
                     .d = s->device,
                     .shape = &s->model->shape,
                     .p = p,
                     .w = w,
                     .residual = w->residual,
                     .batch = {.places = w->places,
                               .n_tokens = n_tokens,
                               .spans = p->n_spans,
                               .prefill = p->prefill},
                     .kv_offloaded = kv_offloaded,
                     .end_layer = s->model->shape.layers};
}

/* A step that gave up on a missed expert is taken back like rejected drafts, and runs again. Its
 * first try has brought the delta nets up to its start. The draft layer's experts are in its head,
 * and its body cannot be repeated. */
static run_outcome run_again(forward f, error *err)
{
    token_place *places = f.shard->io.places;
    for (int i = 0; i < f.batch.n_tokens; i++)
        places[i].committed = places[i].position - places[i].before;
    return dispatch_run(&f.shard->experts, 0, false,
                        f.p->kind == PASS_MODEL ? issue_pass : issue_head, &f, err);
}

static bool run(forward f, device_work *work, error *err)
{
    const pass *p = f.p;
    uint32_t key = (uint32_t)(f.batch.n_tokens | p->n_spans << 8 | p->n_outputs << 16 |
                              (int)p->kind << 24 | f.kv_offloaded << 28);
    run_outcome outcome =
        dispatch_run(&f.shard->experts, p->prefill ? 0 : key, p->kind != PASS_MODEL, work, &f, err);
    return (outcome == RUN_OVERDUE ? run_again(f, err) : outcome) == RUN_DONE;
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

bool forward_run(engine *e, shard *s, const pass *p, error *err)
{
    int n_tokens = inputs_write(e, s, p);
    if (!p->prefill || p->kind != PASS_MODEL)
        return run(start(e, s, p, n_tokens), issue_pass, err);
    shard_borrow_prefill(s,
                         (batch_size){.tokens = n_tokens, .depth = p->spans->position + n_tokens});
    return run_in_stretches(start(e, s, p, n_tokens), err);
}

bool forward_head(engine *e, shard *s, const pass *p, error *err)
{
    return run(start(e, s, p, 0), issue_head, err);
}

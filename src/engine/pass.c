/* pass.c - a pass on its way through the shards.
 *
 * Each shard hands the residual to the next through pinned RAM. In a decode step they take turns. A
 * prompt's batches go as through a pipeline, in beats: in beat t, shard i has batch t - i. Between
 * two beats all cards are idle, which is when residuals move and KV pages change hands. */
#include "engine/pass.h"

/* Filling and draining the pipeline idles cards, but no checkpoint can be taken until it is empty.
 */
enum { BATCHES_A_SHARD = 4 };

int pass_longest_read(const engine *e)
{
    bool goes_in_order = e->n_shards == 1 || e->routing_log.file || e->traced.source;
    return e->plan.chunk * (goes_in_order ? 1 : BATCHES_A_SHARD * e->n_shards);
}

/* What lies behind a prompt is left from another text. Behind a decode step there may be drafts'
 * cells, whose page would be wanted again at once. */
static bool take_pages(shard *owner, const pass *p, error *err)
{
    for (const span *s = p->spans; s < p->spans + p->n_spans; s++) {
        if (p->prefill)
            kv_cache_trim(&owner->kv, s->seq_id, s->position + s->count);
        if (!kv_cache_grow(&owner->kv, s->seq_id, s->position + s->count, err))
            return false;
    }
    return true;
}

static void take_residual(shard *s, const pass *p)
{
    const shard *before = s - 1;
    const workspace *w = p->prefill ? &before->prefill : &before->decode.workspace;
    size_t count = 0, width = (size_t)s->model->shape.n_hc * (size_t)s->model->shape.hidden;
    for (int i = 0; i < p->n_spans; i++)
        count += (size_t)p->spans[i].count * width;
    before->device->ops->copy(before->device, s->io.residual, w->residual, count * sizeof(float));
}

/* ---- A step */

static bool run_in_turn(engine *e, const pass *p, error *err)
{
    pass body = *p;
    body.n_outputs = 0;
    EACH_SHARD(s, e) {
        if (s > first_shard(e))
            take_residual(s, p);
        if (!take_pages(s, p, err) || !forward_run(e, s, s == last_shard(e) ? p : &body, err))
            return false;
    }
    return true;
}

/* ---- A prompt */

typedef struct {
    engine *engine;
    const pass *p;
    int beat, n_beats;   /* among those of this pass */
    atomic_bool stopped; /* by a failure, or by the caller */
} pipeline;

/* One shard's work in a beat. */
typedef struct {
    pipeline *line;
    shard *shard;
    span span;
    pass pass;
    queued_task task;
    bool failed_first;
    error fault;
} stage;

static bool follows(void *context, double done)
{
    (void)done;
    return !atomic_load(&((pipeline *)context)->stopped);
}

/* Only the caller's own thread asks the caller. */
static bool leads(void *context, double done)
{
    const pipeline *line = context;
    return follows(context, done) &&
           line->p->goes_on(line->p->context, (line->beat + done) / line->n_beats);
}

static void run_stage(void *context)
{
    stage *s = context;
    s->failed_first = !forward_run(s->line->engine, s->shard, &s->pass, &s->fault) &&
                      !atomic_exchange(&s->line->stopped, true);
}

static void set_stage(stage *s, pipeline *line, shard *owner, int batches_ahead)
{
    const pass *p = line->p;
    int chunk = line->engine->plan.chunk, skipped = batches_ahead * chunk;
    *s = (stage){.line = line, .shard = owner, .span = *p->spans, .pass = *p};
    s->task = (queued_task){.run = run_stage, .context = s};
    s->span.position += skipped;
    s->span.count = MIN(p->spans->count + p->after - skipped, chunk);
    s->span.committed = skipped ? s->span.position : s->span.committed;
    s->pass.spans = &s->span;
    s->pass.n_outputs = owner == last_shard(line->engine) ? p->n_outputs : 0;
    s->pass.goes_on = follows;
    s->pass.context = line;
}

static bool run_beat(pipeline *line, error *err)
{
    engine *e = line->engine;
    stage stages[MAX_ENGINE_CARDS];
    int front = e->n_shards - line->n_beats + line->beat; /* has the pass's own batch */
    int count = 1, batches_to_come = DIV_UP(line->p->after, e->plan.chunk);
    set_stage(stages, line, &e->shards[front], 0);
    for (; count <= MIN(front, batches_to_come); count++)
        set_stage(&stages[count], line, &e->shards[front - count], count);
    for (stage *s = stages; s < stages + count; s++)
        if (s->shard > first_shard(e))
            take_residual(s->shard, &s->pass);
    for (stage *s = stages; s < stages + count; s++)
        if (!take_pages(s->shard, &s->pass, err))
            return false;

    for (stage *s = stages + 1; s < stages + count; s++)
        work_queue_add(e->stages, &s->task);
    stages->pass.goes_on = leads;
    run_stage(stages);
    if (count > 1)
        work_queue_wait(e->stages);
    for (stage *s = stages; s < stages + count; s++)
        if (s->failed_first)
            *err = s->fault;
    return !atomic_load(&line->stopped);
}

/* A read's first pass fills the pipeline, and each later one moves it on by a beat. */
static bool run_pipeline(engine *e, const pass *p, error *err)
{
    pipeline line = {.engine = e, .p = p, .n_beats = p->before ? 1 : e->n_shards};
    while (line.beat < line.n_beats && run_beat(&line, err))
        line.beat++;
    return line.beat == line.n_beats;
}

/* ---- Any pass */

bool pass_run(engine *e, const pass *p, error *err)
{
    const char *kind = p->kind != PASS_MODEL ? "draft" : p->prefill ? "prompt" : "window";
    traced_routing_write(e, p);
    bool ok = p->kind != PASS_MODEL
                  ? take_pages(last_shard(e), p, err) && forward_run(e, last_shard(e), p, err)
              : p->prefill ? run_pipeline(e, p, err)
                           : run_in_turn(e, p, err);
    return ok &&
           (!e->routing_log.file || routing_log_pass(&e->routing_log, kind, engine_demand(e), err));
}

bool pass_head(engine *e, const pass *p, error *err)
{
    return forward_head(e, last_shard(e), p, err);
}

candidate *pass_top_k(engine *e, int output)
{
    return last_shard(e)->io.top_k_lists + output * TOP_K;
}

const float *pass_logits(engine *e, int output)
{
    const shard *s = last_shard(e);
    size_t count = (size_t)e->model->shape.vocabulary;
    const float *row = s->decode.logits + (size_t)output * count;
    if (!s->device->about.has_vram)
        return row;
    s->device->ops->copy(s->device, e->host_logits, row, count * sizeof *row);
    return e->host_logits;
}

bool pass_report(engine *e, pass *p, int rows, logits_sink *sink, void *context, error *err)
{
    for (int first = 0; first < rows; first += p->n_outputs) {
        p->n_outputs = MIN(rows - first, most_outputs(e->config.n_seqs));
        for (int i = 0; i < p->n_outputs; i++)
            p->outputs[i] = first + i;
        if (!pass_head(e, p, err))
            return false;
        for (int i = 0; i < p->n_outputs; i++)
            sink(context, p->spans->position + first + i, pass_logits(e, i));
    }
    return true;
}

#include "engine/traced_routing.h"

#include "engine/pass.h"

static size_t count_picks(const engine *e, int tokens)
{
    return (size_t)tokens * (size_t)(e->model->shape.layers * e->model->shape.experts_used);
}

bool engine_follow_routing(engine *e, routing_source *source, void *context, error *err)
{
    size_t count = count_picks(e, e->plan.limits.tokens);
    if (!count)
        return error_set(err, "%s has no experts to route to", e->model->file->path);
    e->traced = (traced_routing){
        .source = source, .context = context, .picks = ARENA_NEW(&e->memory, uint16_t, count, err)};
    EACH_SHARD(s, e) {
        s->traced_picks = s->device->ops->alloc(s->device, MEMORY_DEVICE, count * sizeof(uint16_t),
                                                "traced routing", err);
        if (!s->traced_picks)
            return false;
    }
    return e->traced.picks;
}

void traced_routing_write(engine *e, const pass *p)
{
    const traced_routing *t = &e->traced;
    size_t count = 0;
    if (!t->source || p->kind != PASS_MODEL)
        return;
    for (const span *s = p->spans; s < p->spans + p->n_spans; s++) {
        t->source(t->context, s->tokens, s->position, s->count, t->picks + count);
        count += count_picks(e, s->count);
    }
    EACH_SHARD(s, e)
        s->device->ops->copy(s->device, s->traced_picks, t->picks, count * sizeof *t->picks);
}

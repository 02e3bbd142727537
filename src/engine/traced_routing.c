#include "engine/traced_routing.h"

#include <string.h>

#include "engine/pass.h"

static size_t count_picks(const model *m, int tokens)
{
    return (size_t)tokens * (size_t)(m->shape.layers * m->shape.experts_used);
}

bool engine_follow_routing(engine *e, routing_source *source, void *context, error *err)
{
    size_t count = count_picks(e->model, e->plan.limits.tokens);
    if (!count)
        return error_set(err, "%s has no experts to route to", e->model->file->path);
    e->traced = (traced_routing){.source = source,
                                 .context = context,
                                 .picks = ARENA_NEW(&e->memory, uint16_t, 2 * count, err)};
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
    int tokens = 0;
    if (!t->source || p->kind != PASS_MODEL)
        return;
    for (const span *s = p->spans; s < p->spans + p->n_spans; tokens += s++->count)
        t->source(t->context, s->tokens, s->position, s->count,
                  t->picks + count_picks(e->model, tokens));
    uint16_t *own = t->picks + count_picks(e->model, tokens);
    EACH_SHARD(s, e) {
        const uint16_t *first = t->picks + s->model->first_layer * e->model->shape.experts_used;
        for (int i = 0; i < tokens; i++)
            memcpy(own + count_picks(s->model, i), first + count_picks(e->model, i),
                   count_picks(s->model, 1) * sizeof *own);
        s->device->ops->copy(s->device, s->traced_picks, own,
                             count_picks(s->model, tokens) * sizeof *own);
    }
}

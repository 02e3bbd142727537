/* routing_log.c - the experts that each pass used, as text for tools/replay_routing.c.
 *
 * The first line is "hearth-routing 1 LAYERS EXPERTS USED". Each further line is a pass: "prompt",
 * "window" or "draft", and then INDEX:USES for each expert, with INDEX = layer * EXPERTS + expert.
 */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "engine/internal.h"

static int count_experts(const model *m)
{
    return model_blocks(m) * model_most_experts(m);
}

static bool cannot_write(const engine *e, error *err)
{
    return error_set(err, "cannot write %s: %s", e->config.routing_log, strerror(errno));
}

bool routing_log_open(engine *e, error *err)
{
    const model *m = e->model;
    if (!e->config.routing_log)
        return true;
    if (!m->shape.experts_used)
        return error_set(err, "%s has no experts, so there is no routing to write", m->file->path);
    e->logged_demand = ARENA_NEW(&e->memory, uint32_t, (size_t)count_experts(m), err);
    if (!e->logged_demand)
        return false;
    const file_kind dump = {.name = "a routing dump", .start = "hearth-routing "};
    if (!(e->routing_log = file_create(e->config.routing_log, dump, err)))
        return false;
    fprintf(e->routing_log, "hearth-routing 1 %d %d %d\n", model_blocks(m), model_most_experts(m),
            m->shape.experts_used);
    return true;
}

bool routing_log_pass(engine *e, const char *kind, error *err)
{
    if (!e->routing_log)
        return true;
    const uint32_t *demand = e->device->ops->demand(e->device);
    fputs(kind, e->routing_log);
    for (int i = 0, count = count_experts(e->model); i < count; i++) {
        if (demand[i] != e->logged_demand[i])
            fprintf(e->routing_log, " %d:%" PRIu32, i, demand[i] - e->logged_demand[i]);
        e->logged_demand[i] = demand[i];
    }
    fputc('\n', e->routing_log);
    return !fflush(e->routing_log) || cannot_write(e, err);
}

void routing_log_close(engine *e)
{
    if (e->routing_log)
        fclose(e->routing_log);
}

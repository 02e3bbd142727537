#include "engine/routing_log.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "base/disk.h"

bool routing_log_open(routing_log *log, const char *path, const model *m, arena *memory, error *err)
{
    const file_kind dump = {.name = "a routing dump", .start = "hearth-routing "};
    if (!m->shape.experts_used)
        return error_set(err, "%s has no experts, so there is no routing to write", m->file->path);
    *log = (routing_log){.path = path, .n_experts = (int)model_expert_places(m)};
    log->logged = ARENA_NEW(memory, uint32_t, (size_t)log->n_experts, err);
    if (!log->logged || !(log->file = file_create(path, dump, err)))
        return false;
    fprintf(log->file, "hearth-routing 1 %d %d %d\n", model_blocks(m), model_most_experts(m),
            m->shape.experts_used);
    return true;
}

bool routing_log_pass(routing_log *log, const char *kind, const uint32_t *demand, error *err)
{
    fputs(kind, log->file);
    for (int i = 0; i < log->n_experts; i++) {
        if (demand[i] != log->logged[i])
            fprintf(log->file, " %d:%" PRIu32, i, demand[i] - log->logged[i]);
        log->logged[i] = demand[i];
    }
    fputc('\n', log->file);
    return !fflush(log->file) || error_set(err, "cannot write %s: %s", log->path, strerror(errno));
}

void routing_log_close(routing_log *log)
{
    if (log->file)
        fclose(log->file);
}

/* routing_log.h - the experts that each pass used, as text for tools/replay_routing.c.
 *
 * The first line is "hearth-routing 1 LAYERS EXPERTS USED". Each further line is a pass: "prompt",
 * "window" or "draft", and then INDEX:USES for each expert, with INDEX = layer * EXPERTS + expert.
 */
#pragma once
#include <stdio.h>

#include "model/model.h"

typedef struct {
    const char *path;
    FILE *file; /* NULL unless it is open */
    int n_experts;
    uint32_t *logged; /* each expert's uses up to the last line */
} routing_log;

bool routing_log_open(routing_log *log, const char *path, const model *m, arena *memory,
                      error *err);
bool routing_log_pass(routing_log *log, const char *kind, const uint32_t *demand, error *err);
void routing_log_close(routing_log *log); /* accepts a zeroed one */

/* traced_routing.h - for measuring: tokens take the experts that the caller names, with the weights
 * that the router gave its own choices. The answers then mean nothing. The draft layer is exempt.
 */
#pragma once
#include "engine/engine.h"

/* Fills picks[token][layer][used] for `count` tokens of a sequence, from `position` on. */
typedef void routing_source(void *context, const int32_t *tokens, int position, int count,
                            uint16_t *picks);

typedef struct {
    routing_source *source; /* NULL if the router decides */
    void *context;
    uint16_t *picks; /* of a pass, on the host; and then room for one shard's part of them */
} traced_routing;

/* Comes between the last plan and loading. */
bool engine_follow_routing(engine *e, routing_source *source, void *context, error *err);

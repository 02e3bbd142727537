/* launch.h - the launches of attention: append, score, choose, fetch, attend, combine. */
#pragma once
#include "gpu/scratch.h"

/* attend_args has the shapes. */
typedef struct {
    float *scores, *partial, *softmax;
    int32_t *chosen;
    int max_blocks;   /* of a token's scores */
    uint8_t *kv_copy; /* room for one layer's offloaded cells, or NULL */
} attention_scratch;

attention_scratch gpu_attention_scratch(const scratch_request *r, bump *c);
void gpu_attend(device *d, const attend_op *op);

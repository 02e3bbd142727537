#include "engine/numerics.h"

#include <math.h>
#include <string.h>
#include <xxhash.h>

#include "base/libc.h"
#include "engine/internal.h"
#include "engine/sequence.h"

/* The forward pass calls these functions of the C library, whose releases round differently. */
static uint64_t libm_sum(void)
{
    enum { SAMPLES = 1024 };
    uint64_t sum = 0;
    for (int i = 1; i <= SAMPLES; i++) {
        float x = (float)i / 100, y[] = {0, 0, expf(-x), log1pf(x), powf(10000, -x / 10)};
        sin_cos((float)i * x, &y[0], &y[1]);
        sum = XXH3_64bits_withSeed(y, sizeof y, sum);
    }
    return sum;
}

/* Cards of one kind count as one, and expert cards not at all. */
static uint64_t cards_sum(const engine *e)
{
    const char *name = e->cards.count ? e->cards.at->about.name : "";
    uint64_t sum = XXH3_64bits(name, strlen(name));
    for (int i = 1; i < e->n_shards && !cards_are_alike(&e->cards, e->n_shards); i++) {
        name = e->cards.at[i].about.name;
        sum = XXH3_64bits_withSeed(name, strlen(name),
                                   sum + (uint64_t)e->shards[i].model->first_layer);
    }
    return sum;
}

uint64_t numerics_key(const engine *e)
{
    const model *m = e->model;
    const uint64_t facts[] = {NUMERICS_VERSION,
                              libm_sum(),
                              cards_sum(e),
                              m->samples,
                              model_file_stamp(m->file),
                              model_file_stamp(m->draft_file),
                              m->has_draft,
                              e->config.kv,
                              (uint64_t)e->config.experts.tail_skip,
                              e->config.hc_q8,
                              e->derived.draft_q4,
                              sequence_recurrent_bytes(e)};
    /* Plain RoPE has the seed 0, which is the hash with no seed. */
    uint64_t rope = m->yarn.factor == 1 ? 0 : XXH3_64bits(&m->rope, sizeof m->rope);
    return XXH3_64bits_withSeed(facts, sizeof facts, rope);
}

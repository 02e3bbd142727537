/* model_files.c - a model as the files that it lies in. */
#include <xxhash.h>

#include "model/model.h"

#define EACH_SHARD(it, g)                                   \
    for (const watched_file *it = (g) ? (g)->shards : NULL; \
         (g) && it < (g)->shards + (g)->n_shards; it++)

const watched_file *model_file_of(const model *m, const void *weights)
{
    EACH_SHARD(file, m->file)
        if (watch_holds(file, weights))
            return file;
    EACH_SHARD(file, m->draft_file)
        if (watch_holds(file, weights))
            return file;
    return NULL;
}

void model_drop_pages(const model *m, const void *weights, size_t bytes)
{
    if (model_file_of(m, weights))
        mapping_hint(weights, bytes, ACCESS_DONE);
}

bool model_check_files(const model *m, error *err)
{
    EACH_SHARD(file, m->file)
        if (!watch_check(file, err))
            return false;
    EACH_SHARD(file, m->draft_file)
        if (!watch_check(file, err))
            return false;
    return true;
}

uint64_t model_experts_sum(const model *m)
{
    enum { SAMPLE = 256 };
    uint64_t sum = 0;
    for (const expert_set *set = m->experts; set < m->experts + m->shape.layers; set++) {
        expert_weights last = expert_at(set, set->count - 1);
        EACH_MATRIX(w, &last)
            sum = XXH3_64bits_withSeed(w->data, MIN(matrix_bytes(*w), SAMPLE),
                                       sum + matrix_bytes(*w) * (size_t)set->count);
    }
    return sum;
}

/* model_files.c - a model as the files that it lies in. */
#include <xxhash.h>

#include "model/model.h"

enum { SAMPLE = 256, SAMPLES_A_TENSOR = 3 };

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

uint64_t model_file_stamp(const gguf *file)
{
    uint64_t sum = 0;
    EACH_SHARD(shard, file) {
        uint64_t stamp = file_stamp(shard->descriptor);
        sum = XXH3_64bits_withSeed(&stamp, sizeof stamp, sum);
    }
    return sum;
}

/* Sample i of all tensors, which lies at the start, the middle or the end of one. */
static slice sample_of(const gguf *file, size_t i)
{
    const gguf_tensor *t = &file->tensors[i / SAMPLES_A_TENSOR];
    size_t bytes = MIN(t->bytes, SAMPLE);
    size_t at = (t->bytes - bytes) * (i % SAMPLES_A_TENSOR) / (SAMPLES_A_TENSOR - 1);
    return (slice){.data = (const char *)t->data + at, .length = bytes};
}

/* The hints let the disk read all the samples' pages at once, and no others. */
uint64_t model_file_samples(const gguf *file)
{
    size_t count = file->n_tensors * SAMPLES_A_TENSOR;
    for (size_t i = 0; i < count; i++)
        mapping_hint(sample_of(file, i).data, sample_of(file, i).length, ACCESS_SOON);
    uint64_t sum = 0;
    for (size_t i = 0; i < count; i++)
        sum = XXH3_64bits_withSeed(sample_of(file, i).data, sample_of(file, i).length,
                                   sum + file->tensors[i / SAMPLES_A_TENSOR].bytes);
    return sum;
}

uint64_t model_experts_sum(const model *m)
{
    uint64_t sum = 0;
    for (const expert_set *set = m->experts; set < m->experts + m->shape.layers; set++) {
        expert_weights last = expert_at(set, set->count - 1);
        EACH_MATRIX(w, &last)
            sum = XXH3_64bits_withSeed(w->data, MIN(matrix_bytes(*w), SAMPLE),
                                       sum + matrix_bytes(*w) * (size_t)set->count);
    }
    return sum;
}

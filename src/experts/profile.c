#include "experts/profile.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#include "base/private.h"

enum { VERSION = 2 };

typedef struct {
    char magic[8];
    uint64_t version, model, sum;
} header;

_Static_assert(sizeof(header) == 32, "the header is stored as it lies in memory");

#define MAGIC_TEXT "hearthep"
static const char MAGIC[8] = MAGIC_TEXT;

static bool take_scores(expert_cache *c, mapping file, error *err)
{
    const header *h = (const header *)file.data;
    if (file.bytes < sizeof *h || memcmp(h->magic, MAGIC, sizeof MAGIC) != 0)
        return error_set(err, "not an expert profile of hearth's");
    if (h->version != 1 && h->version != VERSION)
        return error_set(err, "a profile of version %" PRIu64 ", which a later hearth wrote",
                         h->version);
    if (h->sum != XXH3_64bits(h + 1, file.bytes - sizeof *h))
        return error_set(err, "the profile is damaged");
    if (h->model !=
        (h->version == 1 ? model_experts_sum(model_whole(c->model)) : c->model->samples))
        return error_set(err, "a profile of another model");
    const float *scores = (const float *)(h + 1);
    size_t first = model_first_expert(c->model);
    size_t end =
        MIN(first + model_expert_places(c->model), (file.bytes - sizeof *h) / sizeof *scores);
    for (size_t i = first; i < end; i++)
        c->scores[i - first] = scores[i] > 0 && scores[i] < 1e9f ? scores[i] : 0;
    return true;
}

bool profile_load(expert_cache *c, const char *path, error *err)
{
    mapping file = {0};
    bool ok =
        file_map(&file, path, err) && (take_scores(c, file, err) || error_prefix(err, "%s", path));
    file_unmap(&file);
    return ok;
}

bool profile_save(const model *m, const float *scores, const char *path, error *err)
{
    size_t bytes = model_expert_places(m) * sizeof *scores;
    header h = {.version = VERSION, .model = m->samples, .sum = XXH3_64bits(scores, bytes)};
    memcpy(h.magic, MAGIC, sizeof MAGIC);
    const slice pieces[] = {{(const char *)&h, sizeof h}, {(const char *)scores, bytes}};
    const file_kind kind = {.name = "an expert profile of hearth's", .start = MAGIC_TEXT};
    return file_may_replace(path, kind, err) && folder_create_for(path, err) &&
           private_write(path, pieces, COUNT_OF(pieces), err);
}

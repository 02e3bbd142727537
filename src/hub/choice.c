#include "hub/choice.h"

#include <ctype.h>
#include <string.h>

#include "format/gguf_name.h"

bool is_first_shard(const hub_file *f)
{
    return gguf_named_as_model(f->path) && gguf_name_of(f->path).number == 1;
}

/* Better ones last. Some publishers put a word after the type, and some name only the folder. */
typedef enum { NO_MATCH, WITHIN_PATH, ENDS_NAME } quant_match;

static quant_match match_quant(const hub_file *f, const char *quant)
{
    slice stem = gguf_name_of(f->path).stem;
    size_t length = strlen(quant);
    quant_match best = NO_MATCH;
    for (size_t at = 0; at + length <= stem.length; at++) {
        const char *word = stem.data + at;
        if ((at && !strchr("-._/", word[-1])) || !slice_starts_with_nocase(slice_of(word), quant))
            continue;
        if (at + length == stem.length)
            return ENDS_NAME;
        if (strchr("-./", word[length])) /* not "_", since Q4_K_M is no kind of Q4_K */
            best = WITHIN_PATH;
    }
    return best;
}

static bool add(const repository *r, file_choice *choice, const hub_file *f, error *err)
{
    if (choice->count == MAX_CHOSEN_FILES)
        return error_set(err, "%s: the model has over %d files", r->name, MAX_CHOSEN_FILES);
    choice->files[choice->count++] = f;
    return true;
}

bool choose_shards(const repository *r, const hub_file *first, file_choice *out, error *err)
{
    out->count = 0;
    gguf_name name = gguf_name_of(first->path);
    if (!add(r, out, first, err))
        return false;
    for (long i = 2; i <= name.count; i++) {
        char path[PATH_BYTES];
        if (!gguf_shard_path(name, i, path, err))
            return false;
        const hub_file *shard = repository_find(r, path);
        if (!shard)
            return error_set(err, "%s lacks the shard %s", r->name, path);
        if (!add(r, out, shard, err))
            return false;
    }
    return true;
}

/* Two names with the same ending are one model's variants only if the longer extends the shorter,
 * as M-UD-Q4_0 does M-Q4_0. Then the shorter is meant. */
static bool is_variant(const hub_file *longer, const hub_file *shorter, const char *quant)
{
    slice a = gguf_name_of(path_name(longer->path)).stem;
    slice b = gguf_name_of(path_name(shorter->path)).stem;
    return a.length > b.length && b.length >= strlen(quant) &&
           !strncmp(a.data, b.data, b.length - strlen(quant));
}

bool choose_quant(const repository *r, const char *quant, file_choice *out, error *err)
{
    quant_match wanted = WITHIN_PATH;
    EACH_GGUF_MODEL(f, r)
        wanted = MAX(wanted, match_quant(f, quant));
    const hub_file *best = NULL;
    EACH_GGUF_MODEL(f, r) {
        if (match_quant(f, quant) != wanted)
            continue;
        if (!best || (wanted == ENDS_NAME && is_variant(best, f, quant)))
            best = f;
        else if (wanted != ENDS_NAME || !is_variant(f, best, quant))
            return error_set(err,
                             "%s: both %s and %s match %s; give more of the name after the colon",
                             r->name, best->path, f->path, quant);
    }
    out->count = 0;
    return !best || choose_shards(r, best, out, err);
}

bool choose_place(const repository *r, const char *place, file_choice *out, error *err)
{
    const hub_file *within = NULL;
    int count = 0;
    EACH_GGUF_MODEL(f, r) {
        if (slice_is(gguf_name_of(f->path).stem, place))
            return choose_shards(r, f, out, err);
        if (!*place ||
            (slice_starts_with(slice_of(f->path), place) && f->path[strlen(place)] == '/')) {
            within = f;
            count++;
        }
    }
    out->count = 0;
    return count != 1 || choose_shards(r, within, out, err);
}

/* Higher is better: beside the model before at the top, and 16 bits before any other type. */
static int tower_merit(const hub_file *f, const hub_file *model)
{
    size_t folder = (size_t)(path_name(f->path) - f->path);
    if (!gguf_named_as_tower(f->path) || strncmp(f->path, model->path, folder) != 0)
        return 0;
    return 1 + 2 * (int)folder + (gguf_name_has(f->path, "f16") || gguf_name_has(f->path, "bf16"));
}

const hub_file *choose_tower(const repository *r, const hub_file *model)
{
    const hub_file *best = NULL;
    for (const hub_file *f = r->files; f < r->files + r->n_files; f++)
        if (tower_merit(f, model) > (best ? tower_merit(best, model) : 0))
            best = f;
    return best;
}

bool choose_checkpoint(const repository *r, file_choice *settings, file_choice *weights, error *err)
{
    static const char *const names[] = {"config.json",
                                        "generation_config.json",
                                        "tokenizer.json",
                                        "tokenizer_config.json",
                                        "chat_template.jinja",
                                        "chat_template.json",
                                        "preprocessor_config.json",
                                        "model.safetensors.index.json"};
    settings->count = weights->count = 0;
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (repository_find(r, names[i]))
            settings->files[settings->count++] = repository_find(r, names[i]);
    const hub_file *whole = repository_find(r, "model.safetensors");
    if (whole)
        return add(r, weights, whole, err);
    for (const hub_file *f = r->files; f < r->files + r->n_files; f++)
        if (!strncmp(f->path, "model", 5) && text_ends_with(f->path, ".safetensors") &&
            !strchr(f->path, '/') && !add(r, weights, f, err))
            return false;
    return true;
}

/* Q4_K_M, IQ2_XS, BF16, MXFP4 and their like. */
static bool starts_type(const char *word)
{
    size_t letters = strspn(word, "BFIMNPQTVXbfimnpqtvx");
    return strcspn(word, "FQfq") < letters && isdigit((unsigned char)word[letters]);
}

slice quant_of(const hub_file *f)
{
    slice stem = gguf_name_of(path_name(f->path)).stem;
    size_t start = 0;
    bool has_type = false;
    for (size_t at = 0; at < stem.length; at++)
        if ((!at || strchr("-.", stem.data[at - 1])) &&
            (!has_type || starts_type(stem.data + at))) {
            start = at;
            has_type = starts_type(stem.data + at);
        }
    if (start >= 3 && !strncmp(stem.data + start - 3, "UD-", 3))
        start -= 3;
    return (slice){stem.data + start, stem.length - start};
}

void describe_quants(const repository *r, buffer *out)
{
    EACH_GGUF_MODEL(f, r)
        buffer_printf(out, "%s%.*s", out->length ? ", " : "", (int)quant_of(f).length,
                      quant_of(f).data);
}

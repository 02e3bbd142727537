#include "hub/choice.h"

#include <string.h>

#include "format/gguf_name.h"

static bool is_first_shard(const hub_file *f)
{
    return gguf_named_as_model(f->path) && gguf_name_of(f->path).number == 1;
}

static bool has_quant(slice stem, const char *quant)
{
    size_t length = strlen(quant);
    if (stem.length < length)
        return false;
    const char *tail = stem.data + stem.length - length;
    return slice_starts_with_nocase((slice){tail, length}, quant) &&
           (tail == stem.data || strchr("-._/", tail[-1]));
}

static bool add(const repository *r, file_choice *choice, const hub_file *f, error *err)
{
    if (choice->count == MAX_CHOSEN_FILES)
        return error_set(err, "%s: the model has over %d files", r->name, MAX_CHOSEN_FILES);
    choice->files[choice->count++] = f;
    return true;
}

static bool add_shards(const repository *r, const hub_file *first, file_choice *out, error *err)
{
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

bool choose_gguf(const repository *r, const char *quant, file_choice *out, error *err)
{
    const hub_file *best = NULL;
    out->count = 0;
    for (const hub_file *f = r->files; f < r->files + r->n_files; f++) {
        if (!is_first_shard(f) || (quant && !has_quant(gguf_name_of(f->path).stem, quant)))
            continue;
        if (best && !quant)
            return true;
        if (!best || is_variant(best, f, quant))
            best = f;
        else if (!is_variant(f, best, quant))
            return error_set(err,
                             "%s: both %s and %s match %s; give more of the name after the colon",
                             r->name, best->path, f->path, quant);
    }
    return !best || add_shards(r, best, out, err);
}

bool choose_checkpoint(const repository *r, file_choice *settings, file_choice *weights, error *err)
{
    static const char *const names[] = {"config.json",
                                        "generation_config.json",
                                        "tokenizer.json",
                                        "tokenizer_config.json",
                                        "chat_template.jinja",
                                        "chat_template.json",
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

void describe_quants(const repository *r, buffer *out)
{
    for (const hub_file *f = r->files; f < r->files + r->n_files; f++) {
        if (!is_first_shard(f))
            continue;
        slice stem = gguf_name_of(f->path).stem;
        size_t start = stem.length;
        while (start && !strchr("-./", stem.data[start - 1]))
            start--;
        if (start >= 3 && !strncmp(stem.data + start - 3, "UD-", 3))
            start -= 3;
        buffer_printf(out, "%s%.*s", out->length ? ", " : "", (int)(stem.length - start),
                      stem.data + start);
    }
}

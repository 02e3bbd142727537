#include "hub/names.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base/user_folder.h"
#include "format/gguf.h"
#include "format/gguf_name.h"

const char *const usual_quants[USUAL_QUANTS] = {"q4_k_m", CONVERTED_TYPE, SOLE_MODEL};

/* ---- Names */

/* The length of the word at `text`. A word is safe as a folder's name and within a URL. */
static size_t word_length(const char *text)
{
    size_t length = 0;
    while (isalnum((unsigned char)text[length]) ||
           (length && text[length] && strchr("-._", text[length])))
        length++;
    return length;
}

static bool is_repository(const char *text)
{
    size_t owner = word_length(text);
    const char *repo = text + owner + 1;
    return owner && text[owner] == '/' && *repo && !repo[word_length(repo)];
}

static bool set_quant(model_name *name, const char *quant, error *err)
{
    char lower[QUANT_BYTES] = "";
    if (!quant)
        return true;
    if (!*quant || quant[word_length(quant)] || strlen(quant) >= sizeof lower)
        return error_set(err, "\"%.100s\" is not the name of a quantisation, such as Q4_K_M",
                         quant);
    for (size_t i = 0; quant[i]; i++)
        lower[i] = (char)tolower((unsigned char)quant[i]);
    if (*name->quant && strcmp(name->quant, lower) != 0)
        return error_set(err, "the name asks for %s, so it cannot be %s too", name->quant, lower);
    memcpy(name->quant, lower, sizeof lower);
    return true;
}

/* People paste the address of the repository's page. */
static const char *past_address(const char *text)
{
    static const char *const starts[] = {"https://huggingface.co/", "hf.co/"};
    for (size_t i = 0; i < COUNT_OF(starts); i++)
        if (slice_starts_with(slice_of(text), starts[i]))
            return text + strlen(starts[i]);
    return text;
}

bool model_name_parse(model_name *name, const char *text, const char *type, error *err)
{
    text = past_address(text);
    const char *colon = strchr(text, ':');
    *name = (model_name){0};
    int length =
        snprintf(name->repository, sizeof name->repository, "%.*s", (int)strcspn(text, ":"), text);
    name->entry = catalog_find(name->repository);
    if (name->entry)
        snprintf(name->repository, sizeof name->repository, "%s", name->entry->repository);
    if (length >= REPOSITORY_BYTES || !is_repository(name->repository))
        return error_set(err, "\"%.200s\" is neither owner/repo nor a name in `hearth pull --list`",
                         text);
    return set_quant(name, name->entry ? name->entry->quant : NULL, err) &&
           set_quant(name, colon ? colon + 1 : NULL, err) && set_quant(name, type, err);
}

/* ---- Models on this machine */

bool model_name_folder(const model_name *name, const char *quant, char path[PATH_BYTES], error *err)
{
    char models[PATH_BYTES];
    return user_path(USER_DATA, "models", models, err) &&
           path_format(path, err, "%s/%s/%s", models, name->repository, quant);
}

bool first_shard_of(const char *shard, char path[PATH_BYTES], error *err)
{
    gguf *g = gguf_open(shard, err);
    bool ok = g && path_format(path, err, "%s", g->path);
    gguf_close(g);
    return ok;
}

static bool find_quant(const model_name *name, const char *quant, char path[PATH_BYTES])
{
    char folder[PATH_BYTES], **paths;
    arena memory = {0};
    error unused;
    int count;
    bool found = false;
    if (model_name_folder(name, quant, folder, &unused) &&
        folder_list(folder, ".gguf", &memory, &paths, &count, &unused))
        for (int i = 0; i < count && !found; i++)
            found = gguf_named_as_model(paths[i]) && first_shard_of(paths[i], path, &unused);
    arena_free(&memory);
    return found;
}

bool model_name_find(const model_name *name, char path[PATH_BYTES])
{
    if (*name->quant)
        return find_quant(name, name->quant, path);
    for (size_t i = 0; i < USUAL_QUANTS; i++)
        if (find_quant(name, usual_quants[i], path))
            return true;
    return false;
}

bool model_name_lacks_draft(const model_name *name)
{
    char folder[PATH_BYTES], path[PATH_BYTES];
    error unused;
    return name->entry && name->entry->draft &&
           !(model_name_folder(name, name->quant, folder, &unused) &&
             path_format(path, &unused, "%s/%s", folder, path_name(name->entry->draft->path)) &&
             file_exists(path));
}

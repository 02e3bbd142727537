#include "hub/names.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base/user_folder.h"
#include "format/gguf.h"
#include "format/gguf_name.h"
#include "hub/http.h"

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

/* The revision starts `text`, and one of `ends` follows it. */
static bool set_revision(model_name *name, const char *text, const char *ends, error *err)
{
    size_t length = word_length(text);
    if (!length || length >= REVISION_BYTES || !strchr(ends, text[length]))
        return error_set(err, "\"%.*s\" is no plain branch, tag or commit",
                         (int)strcspn(text, ends), text);
    snprintf(name->revision, sizeof name->revision, "%.*s", (int)length, text);
    return true;
}

/* `text` follows the colon. */
static bool read_tag(model_name *name, const char *text, error *err)
{
    char quant[PATH_BYTES];
    size_t length = strcspn(text, "@");
    return path_format(quant, err, "%.*s", (int)length, text) && set_quant(name, quant, err) &&
           (!text[length] || set_revision(name, text + length + 1, "", err));
}

const char *model_name_quant(const model_name *name, size_t i)
{
    static const char *const usual[] = {"q4_k_m", CONVERTED_TYPE, SOLE_MODEL};
    if (*name->quant)
        return i ? NULL : name->quant;
    return i < COUNT_OF(usual) ? usual[i] : NULL;
}

/* ---- Addresses, as people paste them from the hub's pages */

static bool skip(const char **text, const char *start)
{
    bool found = slice_starts_with_nocase(slice_of(*text), start);
    *text += found ? strlen(start) : 0;
    return found;
}

/* NULL if `text` is no address on the hub. */
static const char *past_host(const char *text)
{
    if (skip(&text, "hf://"))
        return text;
    if (!skip(&text, "https://"))
        skip(&text, "http://");
    skip(&text, "www.");
    return skip(&text, "huggingface.co/") || skip(&text, "hf.co/") ? text : NULL;
}

/* Two models of one repository never share a folder here, so the whole place serves as QUANT. */
static bool set_place(model_name *name, const char *escaped, error *err)
{
    char path[PATH_BYTES], quant[QUANT_BYTES];
    if (!http_unescape((slice){escaped, strcspn(escaped, "?&#")}, path, err))
        return false;
    slice place = gguf_name_of(path).stem;
    while (place.length && path[place.length - 1] == '/')
        place.length--;
    if (place.length >= QUANT_BYTES)
        return error_set(err, "the address has a path of over %d bytes", QUANT_BYTES - 1);
    for (size_t i = 0; i < place.length; i++)
        quant[i] = isalnum((unsigned char)path[i]) || strchr("-._", path[i]) ? path[i] : '_';
    quant[place.length] = 0;
    memcpy(name->place, path, place.length);
    return !place.length || set_quant(name, quant + strspn(quant, "-._"), err);
}

/* `rest` follows owner/repo. A file that is no GGUF stands for its repository. */
static bool read_address(model_name *name, const char *rest, error *err)
{
    static const char shown_file[] = "show_file_info="; /* the model card's panel for a GGUF */
    const char *shown = strstr(rest, shown_file);
    bool is_folder = skip(&rest, "/tree/");
    if (is_folder || skip(&rest, "/blob/") || skip(&rest, "/resolve/")) {
        if (!set_revision(name, rest, "/?#", err))
            return false;
        rest += strlen(name->revision);
        if (!shown && skip(&rest, "/") && (is_folder || strstr(rest, ".gguf")))
            return set_place(name, rest, err);
    }
    return !shown || set_place(name, shown + strlen(shown_file), err);
}

bool model_name_parse(model_name *name, const char *text, const char *type, error *err)
{
    const char *address = past_host(text), *start = address ? address : text;
    size_t length = strcspn(start, ":");
    if (address) {
        length = strcspn(start, "/");
        length += start[length] ? 1 + strcspn(start + length + 1, "/:?#") : 0;
    }
    const char *rest = start + length;
    *name = (model_name){.revision = MAIN_BRANCH};
    snprintf(name->repository, sizeof name->repository, "%.*s", (int)length, start);
    name->entry = catalog_find(name->repository);
    if (name->entry)
        snprintf(name->repository, sizeof name->repository, "%s", name->entry->repository);
    if (length >= REPOSITORY_BYTES || !is_repository(name->repository))
        return error_set(err, "\"%.200s\" is neither owner/repo nor a name in `hearth pull --list`",
                         text);
    return set_quant(name, name->entry ? name->entry->quant : NULL, err) &&
           (*rest == ':' ? read_tag(name, rest + 1, err) : read_address(name, rest, err)) &&
           set_quant(name, type, err);
}

bool model_name_is_meant(model_name *name, const char *text)
{
    return !file_exists(text) && (!strstr(text, ".gguf") || past_host(text)) &&
           model_name_parse(name, text, NULL, &(error){0});
}

/* ---- Models on this machine */

bool model_name_folder(const model_name *name, const char *quant, char path[PATH_BYTES], error *err)
{
    char models[PATH_BYTES];
    bool is_main = !strcmp(name->revision, MAIN_BRANCH);
    return user_path(USER_DATA, "models", models, err) &&
           path_format(path, err, "%s/%s/%s%s%s", models, name->repository, quant,
                       is_main ? "" : "@", is_main ? "" : name->revision);
}

bool first_shard_of(const char *shard, char path[PATH_BYTES], error *err)
{
    gguf *g = gguf_open(shard, err);
    bool ok = g && path_format(path, err, "%s", g->path);
    gguf_close(g);
    return ok;
}

bool model_name_offer_files(const model_name *name, const char *quant, model_file_test *takes,
                            void *context)
{
    char folder[PATH_BYTES], **paths;
    arena memory = {0};
    error unused;
    int count;
    bool found = false;
    if (model_name_folder(name, quant, folder, &unused) &&
        folder_list(folder, ".gguf", &memory, &paths, &count, &unused))
        for (int i = 0; i < count && !found; i++)
            found = gguf_named_as_model(paths[i]) && takes(paths[i], context);
    arena_free(&memory);
    return found;
}

static bool opens(const char *shard, void *first_shard)
{
    return first_shard_of(shard, first_shard, &(error){0});
}

bool model_name_find(const model_name *name, char path[PATH_BYTES])
{
    for (size_t i = 0; model_name_quant(name, i); i++)
        if (model_name_offer_files(name, model_name_quant(name, i), opens, path))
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

#include "hub/local.h"

#include <string.h>

#include "base/user_folder.h"
#include "format/gguf_name.h"
#include "hub/receipt.h"

/* ---- One model */

/* False if a shard is missing. */
static bool measure(const char *first_shard, local_model *m)
{
    gguf_name split = gguf_name_of(first_shard);
    error unused;
    m->bytes = 0;
    m->written = 0;
    if (!path_format(m->path, &unused, "%s", first_shard))
        return false;
    for (long i = 1; i <= split.count; i++) {
        char shard[PATH_BYTES];
        file_facts facts;
        if ((split.is_split && !gguf_shard_path(split, i, shard, &unused)) ||
            !file_inspect(split.is_split ? shard : first_shard, &facts))
            return false;
        m->bytes += facts.bytes;
        m->written = MAX(m->written, facts.written);
    }
    return true;
}

static void name_model(const model_name *name, const char *quant, local_model *m)
{
    bool is_main = !strcmp(name->revision, MAIN_BRANCH);
    snprintf(m->name, sizeof m->name, "%s:%s%s%s", name->repository, quant, is_main ? "" : "@",
             is_main ? "" : name->revision);
    for (const catalog_entry *e = catalog; is_main && e < catalog + catalog_count; e++)
        if (!strcmp(e->repository, name->repository) &&
            !strcmp(e->quant ? e->quant : CONVERTED_TYPE, quant))
            snprintf(m->name, sizeof m->name, "%s", e->name);
}

static bool starts_a_whole_model(const char *path, void *m)
{
    return gguf_name_of(path).number == 1 && measure(path, m);
}

static bool find_quant(const model_name *name, const char *quant, local_model *m)
{
    bool found = model_name_offer_files(name, quant, starts_a_whole_model, m);
    if (found)
        name_model(name, quant, m);
    return found;
}

bool local_find(const char *text, local_model *m)
{
    model_name name;
    if (!model_name_parse(&name, text, NULL, &(error){0}))
        return false;
    for (size_t i = 0; model_name_quant(&name, i); i++)
        if (find_quant(&name, model_name_quant(&name, i), m))
            return true;
    return false;
}

/* ---- All of them */

typedef struct {
    size_t root_length;
    local_visitor *visit;
    void *context;
} walk;

/* The folder OWNER/REPO/QUANT holds the model OWNER/REPO:QUANT. */
static void visit_model(const walk *w, const char *folder)
{
    char text[PATH_BYTES];
    local_model m;
    const char *repository = folder + w->root_length + 1, *quant = path_name(folder);
    if (path_format(text, &(error){0}, "%.*s:%s", (int)(quant - 1 - repository), repository,
                    quant) &&
        local_find(text, &m))
        w->visit(w->context, &m);
}

static void visit_folder(const walk *w, const char *folder, int levels_left)
{
    arena memory = {0};
    char **paths;
    int count;
    if (!levels_left)
        visit_model(w, folder);
    else if (folder_list(folder, "", &memory, &paths, &count, &(error){0}))
        for (int i = 0; i < count; i++)
            visit_folder(w, paths[i], levels_left - 1);
    arena_free(&memory);
}

void local_each(local_visitor *visit, void *context)
{
    char root[PATH_BYTES];
    if (user_path(USER_DATA, "models", root, &(error){0}))
        visit_folder(&(walk){strlen(root), visit, context}, root, 3);
}

static void take_name(void *context, const local_model *other)
{
    local_model *m = context;
    if (!strcmp(m->path, other->path))
        *m = *other;
}

void local_describe(const char *first_shard, local_model *m)
{
    slice stem = gguf_name_of(path_name(first_shard)).stem;
    snprintf(m->name, sizeof m->name, "%.*s", (int)stem.length, stem.data);
    measure(first_shard, m);
    local_each(take_name, m);
}

/* ---- Removing */

static bool find_folder(const model_name *name, char folder[PATH_BYTES], error *err)
{
    local_model m;
    for (int unfinished_too = 0; unfinished_too < 2; unfinished_too++)
        for (size_t i = 0; model_name_quant(name, i); i++) {
            const char *quant = model_name_quant(name, i);
            if (!model_name_folder(name, quant, folder, err))
                return false;
            if (unfinished_too ? file_is_folder(folder) : find_quant(name, quant, &m))
                return true;
        }
    return error_set(err, "no such model is here; `hearth list` names those that are");
}

bool local_remove(const model_name *name, char folder[PATH_BYTES], error *err)
{
    static const char *const within[] = {"/" UPDATE_FOLDER "/" CHECKPOINT_FOLDER, "/" UPDATE_FOLDER,
                                         "/" CHECKPOINT_FOLDER, ""};
    char path[PATH_BYTES];
    if (!find_folder(name, folder, err))
        return false;
    for (size_t i = 0; i < COUNT_OF(within); i++)
        if (!path_format(path, err, "%s%s", folder, within[i]) || !receipt_clear_folder(path, err))
            return false;
    for (int level = 0; level < 2; level++) { /* the repository's folder, and its owner's */
        path[path_name(path) - path - 1] = 0;
        folder_remove(path);
    }
    return true;
}

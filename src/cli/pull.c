/* pull.c - `hearth pull`, and getting the model that another command needs. */
#include "hub/pull.h"

#include <string.h>

#include "bench/progress.h"
#include "cli/advice.h"
#include "cli/cli.h"

static bool pull_with_progress(const model_name *name, char path[PATH_BYTES], error *err)
{
    if (!model_name_find(name, path))
        fprintf(stderr, "fetching %s\n", name->repository);
    bool ok = pull_model(name, progress_show, path, err);
    progress_end();
    return ok;
}

bool command_pull(const options *o, error *err)
{
    model_name name;
    char path[PATH_BYTES];
    if (o->list || (!o->n_operands && !o->choose)) {
        list_catalog(o);
        return true;
    }
    if (!model_name_parse(&name, o->n_operands ? o->operands[0] : choose_model(o)->name, o->type,
                          err) ||
        !pull_with_progress(&name, path, err))
        return false;
    puts(path);
    return true;
}

bool obtain_model(options *o, error *err)
{
    bool is_chosen = !o->n_operands;
    if (is_chosen)
        o->operands[o->n_operands++] = choose_model(o)->name;
    const char *text = o->operands[0];
    model_name name;
    char path[PATH_BYTES];
    if (file_exists(text) || strstr(text, ".gguf") || !model_name_parse(&name, text, NULL, err))
        return true;
    if (model_name_find(&name, path)) {
        if (!o->mtp && model_name_lacks_draft(&name))
            fprintf(stderr, "note     `hearth pull %s` fetches the draft file that it lacks\n",
                    text);
        return true;
    }
    if (is_chosen || may_fetch(o, name.entry))
        return pull_with_progress(&name, path, err);
    return !name.entry ||
           error_set(err, "%s is a download of %.0f GB; add --yes, or run `hearth pull %s`", text,
                     catalog_gigabytes(name.entry), text);
}

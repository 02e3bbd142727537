/* pull.c - `hearth pull`, and getting the model that another command needs. */
#include "hub/pull.h"

#include "bench/progress.h"
#include "cli/advice.h"
#include "cli/cli.h"

/* A model that cannot run stops the download. One that does not fit does not: the card may be busy
 * now, or the file meant for another machine. Other commands show their own plan when they load. */
static bool preview(const pull *p, const options *o, error *err)
{
    model *m = pull_preview(p, NULL, err);
    if (!m || o->command != CMD_PULL) {
        model_close(m);
        return m;
    }
    instance inst = {0};
    error why;
    if (instance_adopt(&inst, m, o, 1, &why))
        describe_instance(&inst, o, stderr);
    else
        fprintf(stderr, "note     hearth runs this model, but not here and now: %s\n", why.text);
    instance_close(&inst);
    return true;
}

static bool fetch_model(pull *p, const options *o, char path[PATH_BYTES], error *err)
{
    if (!pull_choose(p, err) || (!p->is_checkpoint && !preview(p, o, err)))
        return false;
    fprintf(stderr, "fetching %s, %.1f GB\n", p->name->repository, (double)pull_bytes(p) / 1e9);
    return pull_fetch(p, path, err);
}

/* Without the hub, the model that is here will do. */
static bool update_model(pull *p, const options *o, char path[PATH_BYTES], error *err)
{
    if (!pull_choose(p, err)) {
        fprintf(stderr, "note     cannot look for an update: %s\n", err->text);
        return true;
    }
    uint64_t bytes = pull_compare(p);
    if (!bytes) {
        progress_log("up to date");
        return true;
    }
    if (!p->is_checkpoint && !preview(p, o, err))
        return error_prefix(err, "the model is left as it is");
    fprintf(stderr, "updating %s, %.1f GB\n", p->name->repository, (double)bytes / 1e9);
    return pull_update(p, path, err);
}

/* A name with no QUANT keeps to the one that is here, whatever the hub has gained since. */
static bool find_and_narrow(model_name *name, char path[PATH_BYTES])
{
    for (size_t i = 0; model_name_quant(name, i); i++) {
        model_name narrowed = *name;
        snprintf(narrowed.quant, sizeof narrowed.quant, "%s", model_name_quant(name, i));
        if (model_name_find(&narrowed, path)) {
            *name = narrowed;
            return true;
        }
    }
    return false;
}

static bool pull_model(model_name *name, const options *o, char path[PATH_BYTES], error *err)
{
    pull p = {.name = name, .progress = progress_show, .log = progress_log};
    bool ok = (find_and_narrow(name, path) ? update_model : fetch_model)(&p, o, path, err) &&
              pull_fetch_draft(&p, path, err) && pull_fetch_tower(&p, path, err);
    progress_end();
    pull_free(&p);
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
        !pull_model(&name, o, path, err))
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
    if (!model_name_is_meant(&name, text))
        return true;
    if (model_name_find(&name, path)) {
        if (!o->mtp && model_name_lacks_draft(&name))
            fprintf(stderr, "note     `hearth pull %s` fetches the draft file that it lacks\n",
                    text);
        return true;
    }
    if (o->command == CMD_INFO && !o->yes && name.entry && name.entry->quant)
        return true;
    if (is_chosen || may_fetch(o, name.entry))
        return pull_model(&name, o, path, err);
    return !name.entry ||
           error_set(err, "%s is a download of %.0f GB; add --yes, or run `hearth pull %s`", text,
                     catalog_gigabytes(name.entry), text);
}

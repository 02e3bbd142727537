#include "hub/pull.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/user_folder.h"
#include "convert/convert.h"
#include "format/gguf_name.h"
#include "format/mistakes.h"
#include "hub/choice.h"
#include "hub/heads.h"
#include "hub/receipt.h"
#include "text/tokenizer.h"

enum { OTHERS_TRIED = 4 }; /* each costs its headers */
enum { SUM_BYTES = 17 };

/* ---- Choosing */

static bool explain_no_choice(const pull *p, error *err)
{
    buffer quants = {0};
    const model_name *name = p->name;
    const char *repo = name->repository;
    describe_quants(&p->source, &quants);
    if (p->weights.count)
        buffer_printf(&quants, "%sf16, q8_0, q4_0", quants.length ? ", " : "");
    if (!quants.length)
        error_write(err, "%s holds neither a GGUF model nor a safetensors checkpoint", repo);
    else if (*name->place)
        error_write(err, "%s is not one model; name one as %s:QUANT; it offers %s", name->place,
                    repo, quants.data);
    else if (*name->quant)
        error_write(err, "%s has no %s; it offers %s", repo, name->quant, quants.data);
    else
        error_write(err, "name one as %s:QUANT; it offers %s", repo, quants.data);
    buffer_free(&quants);
    return false;
}

static bool choose_gguf(pull *p, error *err)
{
    if (*p->name->place || !strcmp(p->quant, SOLE_MODEL))
        return choose_place(&p->source, p->name->place, &p->weights, err);
    return choose_quant(&p->source, p->quant, &p->weights, err);
}

bool pull_choose(pull *p, error *err)
{
    const char *asked = p->name->quant;
    if (!repository_list(&p->source, p->name->repository, p->name->revision, p->log, err))
        return false;
    for (size_t i = 0; (p->quant = model_name_quant(p->name, i)); i++) {
        if (!choose_gguf(p, err))
            return false;
        if (p->weights.count)
            return true;
    }
    p->quant = *asked ? asked : CONVERTED_TYPE;
    if (!choose_checkpoint(&p->source, &p->settings, &p->weights, err))
        return false;
    p->is_checkpoint = p->weights.count && !*p->name->place && convert_estimate(p->quant, 1);
    return p->is_checkpoint || explain_no_choice(p, err);
}

static uint64_t bytes_of(const file_choice *choice)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < choice->count; i++)
        bytes += choice->files[i]->bytes;
    return bytes;
}

uint64_t pull_bytes(const pull *p)
{
    return bytes_of(&p->weights);
}

void pull_free(pull *p)
{
    repository_free(&p->source);
}

/* ---- Flash-Next's draft file, which suits every publisher's files of that model */

typedef struct {
    repository source;
    file_choice file;
} listed_draft;

/* Free the source even on failure. */
static bool list_draft(listed_draft *d, hub_log *log, error *err)
{
    const draft_source *draft = &flash_next_draft;
    if (!repository_list(&d->source, draft->repository, MAIN_BRANCH, log, err))
        return false;
    d->file = (file_choice){.files = {repository_find(&d->source, draft->path)}, .count = 1};
    return d->file.files[0] ||
           error_set(err, "%s no longer has %s", draft->repository, draft->path);
}

/* Gives `m` the draft file's head, if it has no draft layer and that one fits. */
static bool try_draft(model *m, hub_log *log)
{
    if (m->has_draft || !(m->family->parts & PART_HC))
        return false;
    listed_draft d;
    error why;
    gguf *head = list_draft(&d, log, &why) ? heads_fetch(&d.source, &d.file, &why) : NULL;
    if (!head || !model_add_draft(m, head, &why))
        model_note_skipped_draft(m, &why);
    repository_free(&d.source);
    return m->has_draft;
}

/* ---- The preview */

static model *open_heads(const repository *r, const file_choice *shards, bool wants_draft,
                         error *err)
{
    gguf *file = heads_fetch(r, shards, err);
    model *m = file ? model_of_file(file, wants_draft, err) : NULL;
    tokenizer *t = m ? tokenizer_new(m->file, err) : NULL;
    if (!t) {
        model_close(m);
        return NULL;
    }
    tokenizer_free(t);
    return m;
}

typedef struct {
    const hub_file *first;
    uint64_t distance; /* from the size of the model that was asked for */
} other_model;

static int nearer_first(const void *a, const void *b)
{
    const other_model *x = a, *y = b;
    if (x->distance != y->distance)
        return x->distance < y->distance ? -1 : 1;
    return strcmp(x->first->path, y->first->path);
}

/* The first shard of a model that runs, among those nearest in size; or NULL. */
static const hub_file *find_other_model(const pull *p)
{
    const repository *r = &p->source;
    const hub_file *found = NULL;
    error unused;
    arena memory = {0};
    other_model *others = ARENA_NEW(&memory, other_model, r->n_files, &unused);
    if (!others)
        return NULL;
    size_t count = 0;
    file_choice shards;
    EACH_GGUF_MODEL(f, r) {
        if (f == p->weights.files[0] || !choose_shards(r, f, &shards, &unused))
            continue;
        uint64_t bytes = bytes_of(&shards), asked = pull_bytes(p);
        others[count++] = (other_model){f, MAX(bytes, asked) - MIN(bytes, asked)};
    }
    qsort(others, count, sizeof *others, nearer_first);
    for (size_t i = 0; i < MIN(count, OTHERS_TRIED) && !found; i++) {
        choose_shards(r, others[i].first, &shards, &unused);
        model *m = open_heads(r, &shards, false, &unused);
        found = m ? others[i].first : NULL;
        model_close(m);
    }
    arena_free(&memory);
    return found;
}

static void suggest_other_model(const pull *p, error *err)
{
    error cause = *err;
    const char *advice = strstr(cause.text, OTHER_FILES_RUN);
    const hub_file *other = advice ? find_other_model(p) : NULL;
    if (other)
        error_write(err, "%.*s; %s runs: `hearth pull hf.co/%s/blob/%s/%s`",
                    (int)(advice - cause.text), cause.text, path_name(other->path), p->source.name,
                    p->name->revision, other->path);
}

model *pull_preview(const pull *p, const char *draft, error *err)
{
    model *m = open_heads(&p->source, &p->weights, !draft, err);
    if (!m)
        suggest_other_model(p, err);
    else if (!draft)
        try_draft(m, p->log);
    else if (!model_open_draft(m, draft, err)) {
        model_close(m);
        return NULL;
    }
    return m;
}

/* ---- Fetching */

static bool fetch(const pull *p, const repository *source, const char *folder,
                  const file_choice *files, uint64_t spare_bytes, error *err)
{
    char index[PATH_BYTES];
    download d = {.source = source,
                  .folder = folder,
                  .index = index,
                  .spare_bytes = spare_bytes,
                  .progress = p->progress};
    return user_path(USER_DATA, "models/.index", index, err) && download_files(&d, files, err);
}

static bool fetch_gguf(const pull *p, const char *folder, char path[PATH_BYTES], error *err)
{
    const draft_source *draft = p->name->entry ? p->name->entry->draft : NULL;
    uint64_t spare_bytes = draft ? (uint64_t)(draft->gigabytes * 1e9) : 0;
    char first[PATH_BYTES];
    download_tidy(folder, ".part", &p->weights);
    return path_format(first, err, "%s/%s", folder, path_name(p->weights.files[0]->path)) &&
           fetch(p, &p->source, folder, &p->weights, spare_bytes, err) &&
           first_shard_of(first, path, err);
}

/* The source of a converted model, for its receipt. */
static const char *sum_of_checkpoint(const pull *p, char text[SUM_BYTES])
{
    uint64_t sum = 0;
    const file_choice *groups[] = {&p->settings, &p->weights};
    for (size_t g = 0; g < COUNT_OF(groups); g++)
        for (size_t i = 0; i < groups[g]->count; i++) {
            const char *hash = groups[g]->files[i]->hash;
            sum = XXH3_64bits_withSeed(hash, strlen(hash), sum);
        }
    snprintf(text, SUM_BYTES, "%016" PRIx64, sum);
    return text;
}

static bool converted_path(const pull *p, const char *folder, char path[PATH_BYTES], error *err)
{
    return path_format(path, err, "%s/%s-%s.gguf", folder, path_name(p->name->repository),
                       p->quant);
}

/* The settings come first, so that a model that cannot be converted costs no large download. */
static bool fetch_and_convert(const pull *p, const char *folder, char path[PATH_BYTES], error *err)
{
    const char *name = path_name(p->name->repository), *type = p->quant;
    char checkpoint[PATH_BYTES], tower_path[PATH_BYTES], sum[SUM_BYTES];
    if (!path_format(checkpoint, err, "%s/" CHECKPOINT_FOLDER, folder) ||
        !converted_path(p, folder, path, err) || !gguf_tower_path(path, tower_path, err))
        return false;
    receipt_remove(path);
    receipt_remove(tower_path);
    bool has_users_tower = file_exists(tower_path);
    conversion job = {checkpoint, path, type, name, p->progress, p->log};
    download_tidy(checkpoint, "", &p->weights);
    if (!fetch(p, &p->source, checkpoint, &p->settings, 0, err) ||
        !convert_check_settings(checkpoint, err) ||
        !fetch(p, &p->source, checkpoint, &p->weights, convert_estimate(type, pull_bytes(p)),
               err) ||
        !convert_checkpoint(&job, err))
        return false;
    download_tidy(checkpoint, "", &(file_choice){0});
    folder_remove(checkpoint);
    return receipt_write(path, sum_of_checkpoint(p, sum), err) &&
           (has_users_tower || !file_exists(tower_path) || receipt_write(tower_path, sum, err));
}

bool pull_fetch(const pull *p, char path[PATH_BYTES], error *err)
{
    char folder[PATH_BYTES];
    return model_name_folder(p->name, p->quant, folder, err) &&
           (p->is_checkpoint ? fetch_and_convert : fetch_gguf)(p, folder, path, err);
}

/* ---- Updating. New files gather in a folder of their own, so the old model works until all have
 * come. */

static bool place_of(const hub_file *f, const char *folder, char path[PATH_BYTES], error *err)
{
    return path_format(path, err, "%s/%s", folder, path_name(f->path));
}

uint64_t pull_compare(pull *p)
{
    char folder[PATH_BYTES], path[PATH_BYTES], sum[SUM_BYTES];
    error unused;
    bool is_here = model_name_folder(p->name, p->quant, folder, &unused);
    if (p->is_checkpoint) {
        bool is_current = is_here && converted_path(p, folder, path, &unused) &&
                          receipt_matches(path, sum_of_checkpoint(p, sum));
        return is_current ? 0 : pull_bytes(p);
    }
    for (size_t i = 0; i < p->weights.count; i++) {
        const hub_file *f = p->weights.files[i];
        if (!is_here || !place_of(f, folder, path, &unused) ||
            !download_is_current(path, f, p->progress))
            p->changed.files[p->changed.count++] = f;
    }
    return bytes_of(&p->changed);
}

static bool stays(const pull *p, const char *path)
{
    bool is_kept = !gguf_named_as_model(path);
    for (size_t i = 0; i < p->weights.count; i++)
        is_kept |= !strcmp(path_name(path), path_name(p->weights.files[i]->path)) &&
                   receipt_matches(path, p->weights.files[i]->hash);
    return is_kept;
}

static bool remove_old_shards(const pull *p, const char *folder, error *err)
{
    arena memory = {0};
    char **paths;
    int count;
    bool ok = folder_list(folder, ".gguf", &memory, &paths, &count, err);
    for (int i = 0; ok && i < count; i++)
        if (!stays(p, paths[i]))
            receipt_remove(paths[i]);
    arena_free(&memory);
    return ok;
}

static bool update_gguf(const pull *p, const char *folder, const char *update,
                        char path[PATH_BYTES], error *err)
{
    char from[PATH_BYTES], to[PATH_BYTES];
    download_tidy(update, ".part", &p->changed);
    if (!fetch(p, &p->source, update, &p->changed, 0, err) || !remove_old_shards(p, folder, err))
        return false;
    for (size_t i = 0; i < p->changed.count; i++)
        if (!place_of(p->changed.files[i], update, from, err) ||
            !place_of(p->changed.files[i], folder, to, err) || !receipt_move(from, to, err))
            return false;
    return fetch_gguf(p, folder, path, err); /* which finds them all, and indexes them */
}

static bool update_converted(const pull *p, const char *folder, const char *update,
                             char path[PATH_BYTES], error *err)
{
    char from[PATH_BYTES], tower_from[PATH_BYTES], tower_to[PATH_BYTES];
    return fetch_and_convert(p, update, from, err) && remove_old_shards(p, folder, err) &&
           converted_path(p, folder, path, err) && receipt_move(from, path, err) &&
           gguf_tower_path(from, tower_from, err) && gguf_tower_path(path, tower_to, err) &&
           (!file_exists(tower_from) || receipt_move(tower_from, tower_to, err));
}

bool pull_update(const pull *p, char path[PATH_BYTES], error *err)
{
    char folder[PATH_BYTES], update[PATH_BYTES];
    return model_name_folder(p->name, p->quant, folder, err) &&
           path_format(update, err, "%s/" UPDATE_FOLDER, folder) &&
           (p->is_checkpoint ? update_converted : update_gguf)(p, folder, update, path, err) &&
           receipt_clear_folder(update, err);
}

/* ---- The draft file */

static bool folder_beside(const char *path, char folder[PATH_BYTES], error *err)
{
    return path_format(folder, err, "%.*s", (int)(path_name(path) - path - 1), path);
}

static bool lacks_draft(const pull *p, const char *path)
{
    if (p->name->entry)
        return model_name_lacks_draft(p->name);
    model *m = model_open(path, NULL, &(error){0});
    bool fits = m && try_draft(m, p->log);
    model_close(m);
    return fits;
}

bool pull_fetch_draft(const pull *p, const char *path, error *err)
{
    if (!lacks_draft(p, path))
        return true;
    char folder[PATH_BYTES];
    listed_draft d;
    bool ok = list_draft(&d, p->log, err) && folder_beside(path, folder, err);
    if (ok)
        download_tidy(folder, ".part", &d.file);
    ok = ok && fetch(p, &d.source, folder, &d.file, 0, err);
    repository_free(&d.source);
    return ok || error_prefix(err, "the model is ready, but not its draft file");
}

/* ---- The vision tower */

/* By its head, so that a tower of another kind costs no download. */
static bool tower_fits(const pull *p, const file_choice *chosen, const model *m)
{
    error why, line;
    gguf *head = heads_fetch(&p->source, chosen, &why);
    tower *t = head ? tower_of_file(head, m->shape.hidden, &why) : NULL;
    bool fits = t;
    tower_close(t);
    if (!fits) {
        error_write(&line, "note     a vision tower is skipped: %s", why.text);
        p->log(line.text);
    }
    return fits;
}

static bool wants_tower(const pull *p, const char *path, const file_choice *chosen)
{
    const hub_file *f = chosen->files[0];
    model *m = model_open(path, "none", &(error){0});
    bool wants = m && m->shape.rope_sections[0] && model_open_tower(m, NULL, &(error){0});
    if (wants && m->tower) {
        const char *here = m->tower->file->path;
        wants = !strcmp(path_name(here), path_name(f->path)) && receipt_matches(here, NULL) &&
                !receipt_matches(here, f->hash);
    }
    wants = wants && tower_fits(p, chosen, m);
    model_close(m);
    return wants;
}

bool pull_fetch_tower(const pull *p, const char *path, error *err)
{
    if (p->is_checkpoint || !p->weights.count)
        return true;
    char folder[PATH_BYTES];
    file_choice chosen = {.files = {choose_tower(&p->source, p->weights.files[0])}, .count = 1};
    if (!chosen.files[0] || !wants_tower(p, path, &chosen))
        return true;
    return (folder_beside(path, folder, err) && fetch(p, &p->source, folder, &chosen, 0, err)) ||
           error_prefix(err, "the model is ready, but not its vision tower");
}

/* open.c - opens a model by its path, and finds the files of its draft layer and its tower.
 *
 * Folders often hold several such files, and those of other models. They are tried best first, and
 * each that cannot be used leaves a line in the model's notes. */
#include <string.h>

#include "base/disk.h"
#include "format/gguf_name.h"
#include "model/model.h"

/* Best first. A float file drafts little better than Q8_0, and takes twice the memory. */
typedef enum { EIGHT_BITS, OTHER_QUANT, FLOATS, DFLASH, NO_DRAFT } draft_rank;

static draft_rank rank_of(const model *m, const char *path)
{
    gguf_name name = gguf_name_of(path_name(path));
    if (name.number != 1 || !slice_order(name.stem, gguf_name_of(path_name(m->file->path)).stem))
        return NO_DRAFT;
    if (gguf_named_as_dflash(path))
        return DFLASH;
    if (!gguf_named_as_draft(path) || gguf_name_has(path, "mmproj"))
        return NO_DRAFT;
    if (gguf_name_has(path, "q8_0"))
        return EIGHT_BITS;
    bool floats =
        gguf_name_has(path, "bf16") || gguf_name_has(path, "f16") || gguf_name_has(path, "f32");
    return floats ? FLOATS : OTHER_QUANT;
}

static bool open_file(model *m, const char *path, error *err)
{
    gguf *file = gguf_open(path, err);
    if (file && model_add_draft(m, file, err))
        return true;
    return gguf_named_as_dflash(path) &&
           error_set(err, "%s: hearth does not run DFlash drafters; it takes an mtp-*.gguf", path);
}

/* Without a draft layer at the end, `err` has the last fault. */
static bool open_best_in(model *m, const char *folder, error *err)
{
    char **paths;
    int count;
    if (!folder_list(folder, ".gguf", &m->memory, &paths, &count, err))
        return false;
    error_write(err, "%s holds no mtp-*.gguf", folder);
    for (draft_rank rank = EIGHT_BITS; rank < NO_DRAFT; rank++)
        for (int i = 0; i < count; i++) {
            if (rank_of(m, paths[i]) != rank)
                continue;
            if (open_file(m, paths[i], err))
                return true;
            model_note_skipped_draft(m, err);
        }
    return false;
}

bool model_open_draft(model *m, const char *path, error *err)
{
    return !strcmp(path, "none") ||
           (file_is_folder(path) ? open_best_in(m, path, err) : open_file(m, path, err)) ||
           error_prefix(err, "the draft layer (--mtp none leaves it out)");
}

static void find_draft_beside(model *m)
{
    static const char *const places[] = {".", "../MTP", "MTP"}; /* as in Unsloth's repository */
    const char *path = m->file->path;
    for (size_t i = 0; i < COUNT_OF(places) && !m->has_draft && m->family->parts & PART_HC; i++) {
        char folder[PATH_BYTES];
        error unused;
        if (path_format(folder, &unused, "%.*s%s", (int)(path_name(path) - path), path, places[i]))
            open_best_in(m, folder, &unused);
    }
}

model *model_open(const char *path, const char *draft, error *err)
{
    gguf *file = gguf_open(path, err);
    model *m = file ? model_of_file(file, !draft, err) : NULL;
    if (m && !draft)
        find_draft_beside(m);
    if (!m || !draft || model_open_draft(m, draft, err))
        return m;
    model_close(m);
    return NULL;
}

/* ---- The vision tower */

static bool open_tower(model *m, const char *path, error *err)
{
    if (!m->shape.rope_sections[0])
        return error_set(err, "%s has no rope.dimension_sections, so it cannot take pictures",
                         m->file->path);
    gguf *file = gguf_open(path, err);
    if (!file || !(m->tower = tower_of_file(file, m->shape.hidden, err)))
        return false;
    m->tower->identity = model_file_stamp(file) ^ model_file_samples(file);
    return true;
}

/* Best first. A tower holds no VRAM, so Q8_0 saves nothing there. */
typedef enum { NAMED_FOR_MODEL, FLOAT_TOWER, QUANTISED_TOWER, NO_TOWER } tower_rank;

static tower_rank rank_of_tower(const model *m, const char *path)
{
    char own[PATH_BYTES];
    if (!gguf_named_as_tower(path))
        return NO_TOWER;
    if (gguf_tower_path(path_name(m->file->path), own, &(error){0}) &&
        !strcmp(path_name(path), own))
        return NAMED_FOR_MODEL;
    return gguf_name_has(path, "q8_0") ? QUANTISED_TOWER : FLOAT_TOWER;
}

static void open_best_tower_in(model *m, const char *folder)
{
    char **paths;
    int count;
    error why;
    if (!folder_list(folder, ".gguf", &m->memory, &paths, &count, &why))
        return;
    for (tower_rank rank = NAMED_FOR_MODEL; rank < NO_TOWER; rank++)
        for (int i = 0; i < count && !m->tower; i++)
            if (rank_of_tower(m, paths[i]) == rank && !open_tower(m, paths[i], &why))
                buffer_printf(&m->notes, "note     a vision tower is skipped: %s\n", why.text);
}

/* A model in shards often has a folder to itself, and the tower lies above that. */
static void find_tower_beside(model *m)
{
    static const char *const places[] = {".", ".."};
    const char *path = m->file->path;
    for (int i = 0; i <= (m->file->n_shards > 1) && !m->tower; i++) {
        char folder[PATH_BYTES];
        if (path_format(folder, &(error){0}, "%.*s%s", (int)(path_name(path) - path), path,
                        places[i]))
            open_best_tower_in(m, folder);
    }
}

bool model_open_tower(model *m, const char *path, error *err)
{
    if (!path && m->shape.rope_sections[0] && !m->file->heads_only)
        find_tower_beside(m);
    return !path || !strcmp(path, "none") || open_tower(m, path, err) ||
           error_prefix(err, "the vision tower (--mmproj none leaves it out)");
}

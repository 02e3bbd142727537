#include "scheduler/checkpoint_files.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/private.h"
#include "engine/numerics.h"

#define SUFFIX ".checkpoint"

enum { VERSION = 1 };
enum { READERS = 4 }; /* some read while others check */

typedef struct {
    char magic[8];
    uint64_t version, identity;
    file_label label;
    uint64_t payload_sum;
    uint64_t head_sum; /* of all the above, and the keys */
} header;

_Static_assert(sizeof(header) == 80, "the header is stored as it lies in memory");

static const char MAGIC[8] = "hearthck";

typedef struct {
    const char *path;
    file_facts facts;
    mapping file;
} found_file;

struct checkpoint_files {
    checkpoint_form form;
    const char *folder;
    int claim;
    work_queue *readers;
    arena memory;

    found_file *strays; /* unmapped, and the last used first */
    int n_strays;
    size_t stray_bytes;
};

checkpoint_form checkpoint_form_of(const engine *e)
{
    const model_shape *shape = &engine_model(e)->shape;
    int block = MAX(shape->attention.index_block, 1);
    size_t position_bytes = sequence_cell_bytes(e, 0, 1);
    return (checkpoint_form){.identity = numerics_key(e),
                             .longest = shape->context,
                             .recurrent_bytes = sequence_recurrent_bytes(e),
                             .position_bytes = position_bytes,
                             .block_bytes =
                                 sequence_cell_bytes(e, 0, block) - (size_t)block * position_bytes,
                             .block = block};
}

checkpoint_files *checkpoint_files_open(const char *folder, const checkpoint_form *form, error *err)
{
    arena memory = {0};
    checkpoint_files *f = ARENA_NEW(&memory, checkpoint_files, 1, err);
    const char *path = f ? arena_text(&memory, folder, strlen(folder), err) : NULL;
    work_queue *readers = path ? work_queue_new(READERS, err) : NULL;
    int claim = readers ? folder_claim(path, err) : -1;
    if (claim < 0) {
        work_queue_free(readers);
        arena_free(&memory);
        return NULL;
    }
    *f = (checkpoint_files){
        .form = *form, .folder = path, .claim = claim, .readers = readers, .memory = memory};
    return f;
}

void checkpoint_files_close(checkpoint_files *f)
{
    if (!f)
        return;
    work_queue_free(f->readers);
    folder_release(f->claim);
    arena memory = f->memory;
    arena_free(&memory);
}

static size_t key_bytes(const file_label *label)
{
    return label->part == PART_CELLS ? (size_t)(label->to - label->from) * sizeof(int32_t) : 0;
}

size_t checkpoint_part_bytes(const checkpoint_form *form, const file_label *label)
{
    if (label->part == PART_RECURRENT)
        return form->recurrent_bytes;
    int blocks = label->to / form->block - label->from / form->block;
    return (size_t)(label->to - label->from) * form->position_bytes +
           (size_t)blocks * form->block_bytes;
}

size_t checkpoint_file_bytes(const checkpoint_form *form, const file_label *label)
{
    return sizeof(header) + key_bytes(label) + checkpoint_part_bytes(form, label);
}

static uint64_t head_sum(const header *h, const void *keys)
{
    return XXH3_64bits_withSeed(keys, key_bytes(&h->label),
                                XXH3_64bits(h, offsetof(header, head_sum)));
}

static bool path_of(const checkpoint_files *f, const file_label *label, char *path, error *err)
{
    return path_format(path, err, "%s/%016" PRIx64 "-%s" SUFFIX, f->folder, label->id,
                       label->part == PART_CELLS ? "cells" : "carried");
}

/* ---- Reading */

static const header *header_of(mapping file)
{
    return (const header *)file.data;
}

static bool is_stray(const checkpoint_files *f, mapping file)
{
    const header *h = header_of(file);
    return file.bytes >= sizeof *h && !memcmp(h->magic, MAGIC, sizeof MAGIC) &&
           (h->version != VERSION || h->identity != f->form.identity);
}

static bool head_is_whole(const checkpoint_files *f, mapping file)
{
    const header *h = header_of(file);
    return file.bytes >= sizeof *h && !is_stray(f, file) && h->label.from >= 0 &&
           h->label.from < h->label.to && h->label.to <= f->form.longest &&
           (h->label.part == PART_CELLS || h->label.part == PART_RECURRENT) &&
           file.bytes == checkpoint_file_bytes(&f->form, &h->label) &&
           h->head_sum == head_sum(h, h + 1);
}

static int parents_first(const void *a, const void *b)
{
    const file_label *x = &header_of(((const found_file *)a)->file)->label;
    const file_label *y = &header_of(((const found_file *)b)->file)->label;
    return x->part != y->part ? x->part - y->part : x->from - y->from;
}

static int last_used_first(const void *a, const void *b)
{
    time_t x = ((const found_file *)a)->facts.written, y = ((const found_file *)b)->facts.written;
    return (x < y) - (x > y);
}

static bool has_expired(const found_file *found)
{
    return time(NULL) >= found->facts.written + CACHE_LIFE_SECONDS;
}

/* Keeps the file mapped if it is one of ours. False if it cannot be read. */
static bool sort_out(checkpoint_files *f, found_file *found, error *err)
{
    if (!file_inspect(found->path, &found->facts))
        return true;
    if (found->facts.bytes && !has_expired(found) && !file_map(&found->file, found->path, err))
        return false;
    if (head_is_whole(f, found->file))
        return true;
    if (is_stray(f, found->file)) {
        f->strays[f->n_strays++] = (found_file){.path = found->path, .facts = found->facts};
        f->stray_bytes += found->facts.bytes;
    } else {
        file_remove(found->path);
    }
    file_unmap(&found->file);
    return true;
}

static bool remove_all(const char *folder, const char *suffix, size_t *bytes, error *err)
{
    arena memory = {0};
    char **paths;
    int count;
    bool ok = folder_list(folder, suffix, &memory, &paths, &count, err);
    for (int i = 0; ok && i < count; i++) {
        file_facts facts;
        if (!file_inspect(paths[i], &facts))
            continue;
        ok = file_delete(paths[i], err);
        *bytes += facts.bytes;
    }
    arena_free(&memory);
    return ok;
}

bool checkpoint_files_scan(checkpoint_files *f, file_visitor *visit, void *context, error *err)
{
    char **paths;
    int count, n_ours = 0;
    if (!remove_all(f->folder, SUFFIX UNFINISHED_SUFFIX, &(size_t){0}, err) ||
        !folder_list(f->folder, SUFFIX, &f->memory, &paths, &count, err))
        return false;
    found_file *ours = ARENA_NEW(&f->memory, found_file, (size_t)count + 1, err);
    f->strays = ARENA_NEW(&f->memory, found_file, (size_t)count + 1, err);
    if (!ours || !f->strays)
        return false;
    bool ok = true;
    for (int i = 0; ok && i < count; i++) {
        ours[n_ours] = (found_file){.path = paths[i]};
        ok = sort_out(f, &ours[n_ours], err);
        n_ours += ours[n_ours].file.data != NULL;
    }
    qsort(f->strays, (size_t)f->n_strays, sizeof *f->strays, last_used_first);
    qsort(ours, (size_t)n_ours, sizeof *ours, parents_first);
    for (int i = 0; i < n_ours; i++) {
        const header *h = header_of(ours[i].file);
        if (ok && !visit(context, &h->label, (const int32_t *)(h + 1), ours[i].facts.written))
            file_remove(ours[i].path);
        file_unmap(&ours[i].file);
    }
    return ok;
}

size_t checkpoint_files_stray_bytes(const checkpoint_files *f)
{
    return f->stray_bytes;
}

static load_result map_and_check(file_read *r)
{
    const checkpoint_files *f = r->files;
    mapping *m = &r->file;
    char path[PATH_BYTES];
    file_facts facts;
    if (!path_of(f, &r->label, path, &r->fault))
        return LOAD_FAILED;
    if (!file_map(m, path, &r->fault))
        return file_inspect(path, &facts) && facts.bytes ? LOAD_FAILED : LOAD_DAMAGED;
    size_t bytes = checkpoint_part_bytes(&f->form, &r->label);
    if (head_is_whole(f, *m) && m->bytes == checkpoint_file_bytes(&f->form, &r->label) &&
        header_of(*m)->label.id == r->label.id) {
        r->payload = m->data + m->bytes - bytes;
        mapping_hint(m->data, m->bytes, ACCESS_NOW);
        if (XXH3_64bits(r->payload, bytes) == header_of(*m)->payload_sum)
            return LOADED;
    }
    error_write(&r->fault, "%s is damaged", path);
    return LOAD_DAMAGED;
}

static void read_file(void *context)
{
    file_read *r = context;
    r->result = map_and_check(r);
    semaphore_post(&r->done);
}

void checkpoint_read_start(const checkpoint_files *f, file_read *r)
{
    *r = (file_read){.label = r->label, .files = f, .task = {.run = read_file, .context = r}};
    semaphore_start(&r->done);
    work_queue_add(f->readers, &r->task);
}

void checkpoint_read_await(file_read *r)
{
    semaphore_wait(&r->done);
}

void checkpoint_read_end(file_read *r)
{
    semaphore_end(&r->done);
    file_unmap(&r->file);
}

/* ---- Writing */

bool checkpoint_file_write(const checkpoint_files *f, const file_label *label, const int32_t *keys,
                           const void *payload, error *err)
{
    char path[PATH_BYTES];
    size_t bytes = checkpoint_part_bytes(&f->form, label);
    header h = {.version = VERSION,
                .identity = f->form.identity,
                .label = *label,
                .payload_sum = XXH3_64bits(payload, bytes)};
    memcpy(h.magic, MAGIC, sizeof MAGIC);
    h.head_sum = head_sum(&h, keys);
    slice pieces[] = {
        {(const char *)&h, sizeof h}, {(const char *)keys, key_bytes(label)}, {payload, bytes}};
    return path_of(f, label, path, err) && private_write(path, pieces, COUNT_OF(pieces), err);
}

void checkpoint_file_remove(const checkpoint_files *f, const file_label *label)
{
    char path[PATH_BYTES];
    error unused;
    if (path_of(f, label, path, &unused))
        file_remove(path);
}

void checkpoint_file_touch(const checkpoint_files *f, const file_label *label)
{
    char path[PATH_BYTES];
    error unused;
    if (path_of(f, label, path, &unused))
        file_touch(path);
}

void checkpoint_files_limit_strays(checkpoint_files *f, size_t room)
{
    while (f->stray_bytes > room || (f->n_strays && has_expired(&f->strays[f->n_strays - 1]))) {
        const found_file *stray = &f->strays[--f->n_strays];
        file_remove(stray->path);
        f->stray_bytes -= stray->facts.bytes;
    }
}

bool cache_folder_clear(const char *folder, size_t *bytes, error *err)
{
    *bytes = 0;
    if (!file_exists(folder))
        return true;
    int claim = folder_claim(folder, err);
    bool ok = claim >= 0 && remove_all(folder, SUFFIX, bytes, err) &&
              remove_all(folder, SUFFIX UNFINISHED_SUFFIX, bytes, err);
    folder_release(claim);
    return ok;
}

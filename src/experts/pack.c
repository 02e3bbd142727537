#include "experts/pack.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#include "base/private.h"
#include "base/reader.h"
#include "base/system.h"
#include "base/user_folder.h"
#include "experts/policy.h"

enum { VERSION = 1 };

typedef struct {
    char magic[8];
    uint64_t version, model, bytes;
} header;

_Static_assert(sizeof(header) == 32, "the header is stored as it lies in memory");

#define PACK_SUFFIX ".pack"
#define MAGIC_TEXT "hearthpk"
static const char MAGIC[8] = MAGIC_TEXT;

bool pack_default_path(const model *m, char path[PATH_BYTES], error *err)
{
    return path_format(path, err, "%s" PACK_SUFFIX, m->file->shards[0].path);
}

void pack_remove_beside(const char *shard)
{
    char path[PATH_BYTES];
    if (path_format(path, &(error){0}, "%s" PACK_SUFFIX, shard) &&
        file_starts_with(path, slice_of(MAGIC_TEXT)))
        file_remove(path);
}

size_t pack_record_bytes(const expert_set *set)
{
    size_t offsets[4];
    vram_slot_layout(set, offsets);
    return ROUND_UP(offsets[3], DISK_PAGE);
}

static size_t sums_bytes(const model *m)
{
    size_t experts = 0;
    for (int layer = 0; layer < m->shape.layers; layer++)
        experts += (size_t)m->experts[layer].count;
    return experts * sizeof(uint64_t);
}

/* Where a layer starts. The sums follow the last. */
static uint64_t layer_start(const model *m, int layer)
{
    uint64_t start = DISK_PAGE;
    for (const expert_set *set = m->experts; set < m->experts + layer; set++)
        start += (uint64_t)set->count * pack_record_bytes(set);
    return start;
}

static uint64_t file_bytes(const model *m)
{
    return layer_start(m, m->shape.layers) + sums_bytes(m);
}

static size_t largest_record(const model *m)
{
    size_t largest = 0;
    for (int layer = 0; layer < m->shape.layers; layer++)
        largest = MAX(largest, pack_record_bytes(&m->experts[layer]));
    return largest;
}

static void make_record(const expert_set *set, int expert, uint8_t *record)
{
    expert_weights e = expert_at(set, expert);
    size_t offsets[4];
    const size_t *offset = offsets;
    vram_slot_layout(set, offsets);
    memset(record, 0, pack_record_bytes(set));
    EACH_MATRIX(part, &e)
        mapping_hint(part->data, matrix_bytes(*part), ACCESS_SOON);
    EACH_MATRIX(part, &e) {
        memcpy(record + *offset++, part->data, matrix_bytes(*part));
        mapping_hint(part->data, matrix_bytes(*part), ACCESS_DONE);
    }
}

/* ---- Receipts */

static bool receipt_path(const model *m, const uint64_t *sums, char path[PATH_BYTES], error *err)
{
    char name[64];
    snprintf(name, sizeof name, "packs/%016" PRIx64 ".checked",
             XXH3_64bits_withSeed(sums, sums_bytes(m), model_file_stamp(m->file) + m->samples));
    return user_path(USER_CACHE, name, path, err);
}

static bool has_receipt(const model *m, const uint64_t *sums)
{
    char path[PATH_BYTES];
    return receipt_path(m, sums, path, &(error){0}) && file_exists(path);
}

/* A failure costs only time: the next start compares again. */
static void write_receipt(const model *m, const uint64_t *sums)
{
    char path[PATH_BYTES];
    error unused;
    if (receipt_path(m, sums, path, &unused) && folder_create_for(path, &unused))
        private_write(path, NULL, 0, &unused);
}

/* ---- Writing */

static bool write_all(const model *m, temp_file *f, arena *a, progress_report *progress, error *err)
{
    header h = {"", VERSION, model_experts_sum(m), file_bytes(m)};
    uint64_t *sums = ARENA_NEW(a, uint64_t, sums_bytes(m) / sizeof *sums, err), *sum = sums;
    uint8_t *record = ARENA_NEW(a, uint8_t, largest_record(m), err);
    memcpy(h.magic, MAGIC, sizeof MAGIC);
    if (!sums || !record || !disk_has_room(f->path, h.bytes, err) ||
        !temp_file_append(f, memcpy(record, &h, sizeof h), DISK_PAGE, err))
        return false;
    for (const expert_set *set = m->experts; set < m->experts + m->shape.layers; set++)
        for (int expert = 0; expert < set->count; expert++) {
            make_record(set, expert, record);
            *sum++ = XXH3_64bits(record, pack_record_bytes(set));
            if (!temp_file_append(f, record, pack_record_bytes(set), err))
                return false;
            if (progress)
                progress("packing", f->bytes, h.bytes);
        }
    if (!temp_file_append(f, sums, sums_bytes(m), err) || !model_check_files(m, err))
        return false;
    write_receipt(m, sums);
    return true;
}

bool pack_write(const model *m, const char *path, progress_report *progress, error *err)
{
    if (!m->shape.experts_used)
        return error_set(err, "%s has no experts to pack", m->file->path);
    if (!file_may_replace(path, (file_kind){.name = "a pack", .start = MAGIC_TEXT}, err))
        return false;
    char working[PATH_BYTES];
    temp_file f = {0};
    arena memory = {0};
    bool ok = path_format(working, err, "%s" UNFINISHED_SUFFIX, path) &&
              temp_file_open(&f, working, err) && temp_file_empty(&f, err) &&
              write_all(m, &f, &memory, progress, err) && temp_file_commit(&f, path, err);
    temp_file_discard(&f);
    arena_free(&memory);
    return ok;
}

/* ---- Reading */

/* The pack is never mapped, since on Windows its direct reads would then run one at a time. */
static bool read_pages(const expert_pack *p, uint64_t offset, size_t bytes, error *err)
{
    int failure = read_and_wait(&(disk_read){.descriptor = p->file.descriptor,
                                             .to = p->pages,
                                             .offset = offset,
                                             .bytes = ROUND_UP(bytes, DISK_PAGE),
                                             .needed = bytes});
    return !failure || error_set(err, "%s", reader_failure_text(failure));
}

static bool check_header(const expert_pack *p, const model *m, error *err)
{
    const header *h = (const header *)p->pages;
    file_facts file = p->file.opened;
    if (file.bytes >= sizeof *h && !read_pages(p, 0, sizeof *h, err))
        return false;
    if (memcmp(h->magic, MAGIC, sizeof MAGIC) != 0)
        return error_set(err, "not a pack");
    if (h->version != VERSION)
        return error_set(err, "a pack of version %" PRIu64 ", which a later hearth wrote",
                         h->version);
    if (h->model != model_experts_sum(m) || h->bytes != file_bytes(m))
        return error_set(err, "a pack of another model");
    return h->bytes == file.bytes ||
           error_set(err, "the pack has %zu of its %" PRIu64 " bytes", file.bytes, h->bytes);
}

/* The layers advance together, so that a difference in any of them shows early. */
static bool compare_experts(const expert_pack *p, const model *m, uint8_t *record,
                            progress_report *progress, error *err)
{
    uint64_t done = 0, all = layer_start(m, m->shape.layers) - layer_start(m, 0);
    for (int expert = 0; expert < model_most_experts(m); expert++)
        for (int layer = 0; layer < m->shape.layers; layer++) {
            const expert_set *set = &m->experts[layer];
            if (expert >= set->count)
                continue;
            make_record(set, expert, record);
            if (!pack_record_is_whole(p, m, layer, expert, record))
                return error_set(err,
                                 "the pack is damaged or another model's: expert %d of layer %d "
                                 "differs (`hearth pack` writes it again)",
                                 expert, layer);
            done += pack_record_bytes(set);
            if (progress)
                progress("checking the pack", done, all);
        }
    return model_check_files(m, err);
}

static bool check_sums(expert_pack *p, const model *m, progress_report *progress, error *err)
{
    const uint64_t *sums = (const uint64_t *)p->pages;
    if (!read_pages(p, layer_start(m, m->shape.layers), sums_bytes(m), err))
        return false;
    for (int layer = 0; layer < m->shape.layers; sums += m->experts[layer++].count) {
        p->sums[layer] = sums;
        p->starts[layer] = layer_start(m, layer);
    }
    if (has_receipt(m, p->sums[0]))
        return true;
    arena memory = {0};
    uint8_t *record = ARENA_NEW(&memory, uint8_t, largest_record(m), err);
    bool same = record && compare_experts(p, m, record, progress, err);
    arena_free(&memory);
    if (same)
        write_receipt(m, p->sums[0]);
    return same;
}

bool pack_open(expert_pack *p, const model *m, const char *path, progress_report *progress,
               error *err)
{
    if (!watch_open_unmapped(&p->file, path, err))
        return false;
    p->page_bytes = ROUND_UP(sums_bytes(m), DISK_PAGE);
    p->pages = pages_alloc(p->page_bytes, "its sums", err);
    if (p->pages && check_header(p, m, err) && check_sums(p, m, progress, err))
        return true;
    pack_close(p);
    return error_prefix(err, "%s", path);
}

void pack_close(expert_pack *p)
{
    watch_close(&p->file);
    pages_free(p->pages, p->page_bytes);
    p->pages = NULL;
}

bool pack_record_is_whole(const expert_pack *p, const model *m, int layer, int expert,
                          const uint8_t *record)
{
    return p->sums[layer][expert] == XXH3_64bits(record, pack_record_bytes(&m->experts[layer]));
}

#include "hub/download.h"

#include <stdio.h>
#include <string.h>

#include "base/crypto.h"
#include "hub/receipt.h"

enum { HASH_STEP = 16 << 20, NAME_LIMIT = 200, ROUNDS = 2 };

#define PART_SUFFIX ".%.16s.part"

/* A file that has to come from the hub. */
typedef struct {
    const hub_file *file;
    char path[PATH_BYTES];
    temp_file part; /* closed once the file is in place */
    buffer route;
} pending_file;

static bool has_hash(mapping content, const hub_file *f, progress_report *progress)
{
    char text[2 * MOST_DIGEST_BYTES + 1] = "";
    uint8_t sum[MOST_DIGEST_BYTES];
    digest *state = digest_new(f->is_large ? DIGEST_SHA256 : DIGEST_SHA1);
    bool ok = state;
    if (ok && !f->is_large) {
        int head = snprintf(text, sizeof text, "blob %zu", content.bytes);
        ok = digest_add(state, text, (size_t)head + 1);
    }
    for (size_t at = 0; ok && at < content.bytes; at += HASH_STEP) {
        size_t step = MIN(content.bytes - at, (size_t)HASH_STEP);
        ok = digest_add(state, content.data + at, step);
        mapping_hint(content.data + at, step, ACCESS_DONE);
        progress("checking", at + step, content.bytes);
    }
    size_t length = state ? digest_end(state, sum) : 0;
    for (size_t i = 0; i < length; i++)
        snprintf(text + 2 * i, 3, "%02x", sum[i]);
    return ok && !strcmp(text, f->hash);
}

static bool is_copy_of(const char *path, const hub_file *f, progress_report *progress)
{
    mapping content = {0};
    error unused;
    bool same = file_map(&content, path, &unused) && content.bytes == f->bytes &&
                has_hash(content, f, progress);
    file_unmap(&content);
    return same;
}

/* The Hugging Face libraries name a file by its hash in blobs/. Where they can make no links, it is
 * in the folder of some commit instead. */
static bool find_in_hub_cache(const download *d, const hub_file *f, char path[PATH_BYTES])
{
    const char *repo = d->source->name;
    char cache[PATH_BYTES], folder[PATH_BYTES], **commits;
    error unused;
    if (!hub_home_path("HF_HUB_CACHE", "hub", cache) ||
        !path_format(folder, &unused, "%s/models--%.*s--%s", cache, (int)strcspn(repo, "/"), repo,
                     path_name(repo)) ||
        !path_format(path, &unused, "%s/blobs/%s", folder, f->hash))
        return false;
    if (file_exists(path))
        return is_copy_of(path, f, d->progress);
    arena memory = {0};
    int count;
    bool found = false;
    if (path_format(path, &unused, "%s/snapshots", folder) &&
        folder_list(path, "", &memory, &commits, &count, &unused))
        for (int i = 0; i < count && !found; i++)
            found = path_format(path, &unused, "%s/%s", commits[i], f->path) &&
                    is_copy_of(path, f, d->progress);
    arena_free(&memory);
    return found;
}

static bool index_path(const download *d, const hub_file *f, char path[PATH_BYTES])
{
    error unused;
    return path_format(path, &unused, "%s/%s", d->index, f->hash);
}

bool download_is_current(const char *path, const hub_file *f, progress_report *progress)
{
    if (receipt_matches(path, NULL))
        return receipt_matches(path, f->hash);
    return is_copy_of(path, f, progress) && receipt_write(path, f->hash, &(error){0});
}

/* Leaves at `path` either the right content or nothing, so old and new shards never meet. */
static bool find_on_this_machine(const download *d, const hub_file *f, const char *path)
{
    char entry[PATH_BYTES], other[PATH_BYTES];
    if (download_is_current(path, f, d->progress))
        return true;
    file_remove(path);
    bool found = (index_path(d, f, entry) && file_follow(entry, other) &&
                  is_copy_of(other, f, d->progress)) ||
                 find_in_hub_cache(d, f, other);
    return found && file_share(other, path);
}

bool download_check_listing(const repository *r, const hub_file *f, error *err)
{
    const char *name = path_name(f->path);
    bool is_plain = *name && strlen(name) <= NAME_LIMIT && f->path[0] != '.' && f->path[0] != '/' &&
                    !strstr(f->path, "/.");
    for (const char *c = f->path; *c; c++)
        is_plain &= (unsigned char)*c >= ' ' && *c != '\\' &&
                    *c != ':'; /* these two mean more on Windows */
    if (!is_plain)
        return error_set(err, "%s lists the unsafe file name \"%.200s\"", r->name, f->path);
    if (!*f->hash)
        return error_set(err,
                         "%s: the hub gives no checksum for %s; for a gated model accept its terms "
                         "and set HF_TOKEN",
                         r->name, f->path);
    return f->bytes || error_set(err, "%s: %s is empty", r->name, f->path);
}

static bool prepare(const download *d, pending_file *p, error *err)
{
    const hub_file *f = p->file;
    char working_path[PATH_BYTES];
    if (!path_format(p->path, err, "%s/%s", d->folder, path_name(f->path)) ||
        !path_format(working_path, err, "%s" PART_SUFFIX, p->path, f->hash) ||
        !temp_file_open(&p->part, working_path, err))
        return false;
    if (find_on_this_machine(d, f, p->path)) {
        temp_file_discard(&p->part);
        return receipt_write(p->path, f->hash, err);
    }
    return repository_route(d->source, f, &p->route, err) &&
           (p->part.bytes <= f->bytes || temp_file_empty(&p->part, err));
}

static bool fetch_the_rest(const download *d, pending_file *pending, size_t count, error *err)
{
    http_request requests[MAX_CHOSEN_FILES];
    size_t n = 0;
    uint64_t needed = d->spare_bytes;
    for (pending_file *p = pending; p < pending + count; p++) {
        if (!p->part.is_open || p->part.bytes == p->file->bytes)
            continue;
        needed += p->file->bytes - p->part.bytes;
        requests[n++] = (http_request){.route = p->route.data,
                                       .label = p->file->path,
                                       .log = d->source->log,
                                       .file = &p->part,
                                       .bytes = p->file->bytes};
    }
    bool ok = disk_has_room(d->folder, needed, err) && http_fetch(requests, n, d->progress, err);
    for (size_t i = 0; i < n; i++)
        buffer_free(&requests[i].next_page);
    return ok;
}

static bool put_in_place(pending_file *p, error *err)
{
    return temp_file_commit(&p->part, p->path, err) && receipt_write(p->path, p->file->hash, err);
}

/* A file that fails its check is fetched once more from the top: the fault may lie in what an
 * earlier run left. */
static bool fetch_and_check(const download *d, pending_file *pending, size_t count, error *err)
{
    const hub_file *wrong = NULL;
    for (int round = 0; round < ROUNDS; round++) {
        if (!fetch_the_rest(d, pending, count, err))
            return false;
        wrong = NULL;
        for (pending_file *p = pending; p < pending + count; p++) {
            if (!p->part.is_open)
                continue;
            bool is_right = is_copy_of(p->part.path, p->file, d->progress);
            if (is_right ? !put_in_place(p, err) : !temp_file_empty(&p->part, err))
                return false;
            wrong = is_right ? wrong : p->file;
        }
        if (!wrong)
            return true;
    }
    return error_set(err, "%s does not match its checksum; it may have been replaced, so try again",
                     wrong->path);
}

/* The index only saves later downloads, so it does not matter if this fails. */
static void add_to_index(const download *d, const pending_file *p)
{
    char entry[PATH_BYTES];
    error unused;
    bool lasts = strstr(p->path + strlen(d->folder), ".gguf"); /* a checkpoint's files do not */
    if (lasts && folder_create(d->index, &unused) && index_path(d, p->file, entry))
        file_point(p->path, entry);
}

bool download_files(const download *d, const file_choice *wanted, error *err)
{
    for (size_t i = 0; i < wanted->count; i++)
        if (!download_check_listing(d->source, wanted->files[i], err))
            return false;
    arena memory = {0};
    pending_file *pending = ARENA_NEW(&memory, pending_file, wanted->count, err);
    if (!pending)
        return false;
    bool ok = folder_create(d->folder, err);
    for (size_t i = 0; ok && i < wanted->count; i++) {
        pending[i].file = wanted->files[i];
        ok = prepare(d, &pending[i], err);
    }
    ok = ok && fetch_and_check(d, pending, wanted->count, err);
    for (size_t i = 0; i < wanted->count; i++) {
        if (ok)
            add_to_index(d, &pending[i]);
        temp_file_close(&pending[i].part);
        buffer_free(&pending[i].route);
    }
    arena_free(&memory);
    return ok;
}

static bool belongs_to(const char *name, const file_choice *choice)
{
    for (size_t i = 0; i < choice->count; i++) {
        const char *whole = path_name(choice->files[i]->path);
        char part[PATH_BYTES];
        snprintf(part, sizeof part, "%s" PART_SUFFIX, whole, choice->files[i]->hash);
        if (!strcmp(name, whole) || !strcmp(name, part))
            return true;
    }
    return false;
}

void download_tidy(const char *folder, const char *suffix, const file_choice *kept)
{
    arena memory = {0};
    error unused;
    char **paths;
    int count;
    if (folder_list(folder, suffix, &memory, &paths, &count, &unused))
        for (int i = 0; i < count; i++)
            if (!belongs_to(path_name(paths[i]), kept))
                file_remove(paths[i]);
    arena_free(&memory);
}

#include "hub/repository.h"

#include <string.h>

#include "format/json_file.h"

enum { MAX_PAGES = 100, SHA1_DIGITS = 40, SHA256_DIGITS = 64 };

static const uint64_t MAX_FILE_BYTES = (uint64_t)1 << 50;

/* A copy of `text` if it is a hash of that length, and otherwise of nothing. */
static const char *keep_hash(repository *r, const char *text, size_t digits, error *err)
{
    bool is_hash = strlen(text) == digits && strspn(text, "0123456789abcdef") == digits;
    return arena_text(&r->memory, text, is_hash ? digits : 0, err);
}

/* Replaces `query` with that of the next page, or with nothing after the last. */
static json_object *fetch_page(const repository *r, const char *route, buffer *query, error *err)
{
    char whole[PATH_BYTES];
    http_request request = {.route = whole, .label = r->name, .log = r->log};
    json_object *page = NULL;
    if (path_format(whole, err, "api/models/%s/%s%s", r->name, route, buffer_slice(query).data) &&
        http_fetch(&request, 1, NULL, err)) {
        page = document_parse(buffer_slice(&request.body), err);
        if (!page)
            error_prepend(err, "%s: the hub's answer is no listing", r->name);
    }
    buffer_free(&request.body);
    buffer_free(query);
    *query = request.next_page;
    return page;
}

static bool find_commit(repository *r, const char *revision, error *err)
{
    char route[PATH_BYTES];
    if (!path_format(route, err, "revision/%s", revision))
        return false;
    buffer query = {0};
    json_object *page = fetch_page(r, route, &query, err);
    if (page)
        r->commit = keep_hash(r, member_text(page, "sha"), SHA1_DIGITS, err);
    json_object_put(page);
    buffer_free(&query);
    return r->commit && (*r->commit || error_set(err, "%s: the hub names no commit", r->name));
}

static bool add_file(repository *r, const json_object *entry, error *err)
{
    const json_object *large = member_of(entry, "lfs");
    const char *path = member_text(entry, "path");
    hub_file *f = &r->files[r->n_files++];
    f->is_large = large;
    f->path = arena_text(&r->memory, path, strlen(path), err);
    f->hash = keep_hash(r, member_text(large ? large : entry, "oid"),
                        large ? SHA256_DIGITS : SHA1_DIGITS, err);
    if (!count_from(member_of(entry, "size"), MAX_FILE_BYTES, &f->bytes))
        return error_set(err, "%s: the hub gives no usable size for %s", r->name, path);
    return f->path && f->hash;
}

static bool add_page(repository *r, const json_object *page, error *err)
{
    hub_file *files = ARENA_NEW(&r->memory, hub_file, r->n_files + items_in(page), err);
    if (!files)
        return false;
    if (r->n_files)
        memcpy(files, r->files, r->n_files * sizeof *files);
    r->files = files;
    for (size_t i = 0; i < items_in(page); i++) {
        const json_object *entry = item_of(page, i);
        if (!strcmp(member_text(entry, "type"), "file") && !add_file(r, entry, err))
            return false;
    }
    return true;
}

bool repository_list(repository *r, const char *name, const char *revision, hub_log *log,
                     error *err)
{
    char route[PATH_BYTES];
    *r = (repository){.name = name, .log = log};
    if (!find_commit(r, revision, err) || !path_format(route, err, "tree/%s", r->commit))
        return false;
    buffer query = {0};
    buffer_text(&query, "?recursive=true");
    bool ok = buffer_ok(&query, err);
    for (int pages = 0; ok && query.length; pages++) {
        json_object *page = fetch_page(r, route, &query, err);
        ok = page && add_page(r, page, err) && buffer_ok(&query, err) &&
             (pages < MAX_PAGES || error_set(err, "%s: over %d pages of files", name, MAX_PAGES));
        json_object_put(page);
    }
    buffer_free(&query);
    return ok;
}

void repository_free(repository *r)
{
    arena_free(&r->memory);
}

const hub_file *repository_find(const repository *r, const char *path)
{
    for (size_t i = 0; i < r->n_files; i++)
        if (!strcmp(r->files[i].path, path))
            return &r->files[i];
    return NULL;
}

bool repository_route(const repository *r, const hub_file *f, buffer *route, error *err)
{
    buffer_printf(route, "%s/resolve/%s/", r->name, r->commit);
    http_escape(route, f->path);
    return buffer_ok(route, err);
}

#include "hub/receipt.h"

#include <errno.h>
#include <string.h>

#include "base/private.h"
#include "experts/pack.h"

#define RECEIPT_SUFFIX ".pulled"
#define RECEIPT_START "hearth-pull 1 "

enum { LINE_BYTES = 256, PART_HASH_DIGITS = 16 };

static bool receipt_path(const char *path, char receipt[PATH_BYTES], error *err)
{
    return path_format(receipt, err, "%s" RECEIPT_SUFFIX, path);
}

static bool make_line(const char *path, const char *source, char line[LINE_BYTES], error *err)
{
    file_facts facts;
    if (!file_inspect(path, &facts))
        return error_set(err, "%s is gone", path);
    snprintf(line, LINE_BYTES, RECEIPT_START "%zu %lld %s%s", facts.bytes, (long long)facts.written,
             source ? source : "", source ? "\n" : "");
    return true;
}

bool receipt_write(const char *path, const char *source, error *err)
{
    char receipt[PATH_BYTES], line[LINE_BYTES];
    return receipt_path(path, receipt, err) && make_line(path, source, line, err) &&
           private_write(receipt, &(slice){line, strlen(line)}, 1, err);
}

bool receipt_matches(const char *path, const char *source)
{
    char receipt[PATH_BYTES], line[LINE_BYTES];
    error unused;
    return receipt_path(path, receipt, &unused) && make_line(path, source, line, &unused) &&
           file_starts_with(receipt, slice_of(line));
}

bool receipt_move(const char *from, const char *to, error *err)
{
    char old[PATH_BYTES], new[PATH_BYTES];
    return receipt_path(from, old, err) && receipt_path(to, new, err) && file_move(from, to, err) &&
           file_move(old, new, err);
}

void receipt_remove(const char *path)
{
    char receipt[PATH_BYTES];
    if (!receipt_matches(path, NULL))
        return;
    pack_remove_beside(path);
    file_remove(path);
    if (!file_exists(path) && receipt_path(path, receipt, &(error){0}))
        file_remove(receipt);
}

/* NAME.HASH.part of a download, or the working name of a conversion. */
static bool is_unfinished(const char *path)
{
    const char *name = path_name(path);
    size_t length = strlen(name), tail = strlen("..part") + PART_HASH_DIGITS;
    const char *mark = name + length - MIN(length, tail);
    return text_ends_with(name, ".gguf" UNFINISHED_SUFFIX) ||
           (mark > name && *mark == '.' && text_ends_with(name, ".part") &&
            strspn(mark + 1, "0123456789abcdef") == PART_HASH_DIGITS);
}

/* Opening it takes its lock. */
static bool remove_unfinished(const char *path, error *err)
{
    temp_file f;
    if (!temp_file_open(&f, path, err))
        return false;
    temp_file_discard(&f);
    return true;
}

static bool is_stray_receipt(const char *path)
{
    char file[PATH_BYTES];
    return text_ends_with(path, RECEIPT_SUFFIX) &&
           file_starts_with(path, slice_of(RECEIPT_START)) &&
           path_format(file, &(error){0}, "%.*s", (int)(strlen(path) - strlen(RECEIPT_SUFFIX)),
                       path) &&
           !receipt_matches(file, NULL);
}

bool receipt_clear_folder(const char *folder, error *err)
{
    arena memory = {0};
    char **paths;
    int count = 0;
    bool ok = !file_is_folder(folder) || folder_list(folder, "", &memory, &paths, &count, err);
    for (int i = 0; ok && i < count; i++)
        ok = !is_unfinished(paths[i]) || remove_unfinished(paths[i], err);
    for (int i = 0; ok && i < count; i++) {
        receipt_remove(paths[i]);
        if (is_stray_receipt(paths[i]))
            file_remove(paths[i]);
    }
    folder_remove(folder);
    arena_free(&memory);
    return ok;
}

#include "format/gguf_name.h"

#include <stdlib.h>
#include <string.h>

#include "base/disk.h"

enum { EXTENSION = sizeof ".gguf" - 1, SHARD_NUMBERS = sizeof "-00001-of-00002" - 1 };

gguf_name gguf_name_of(const char *path)
{
    size_t length = strlen(path) - (text_ends_with(path, ".gguf") ? EXTENSION : 0);
    const char *at = path + length - MIN(length, (size_t)SHARD_NUMBERS);
    if (at[0] != '-' || strspn(at + 1, "0123456789") != 5 || strncmp(at + 6, "-of-", 4) != 0 ||
        strspn(at + 10, "0123456789") != 5 || strcmp(at + SHARD_NUMBERS, ".gguf") != 0)
        return (gguf_name){{path, length}, 1, 1, false};
    return (gguf_name){
        {path, length - SHARD_NUMBERS}, strtol(at + 1, NULL, 10), strtol(at + 10, NULL, 10), true};
}

bool gguf_shard_path(gguf_name split, long number, char path[PATH_BYTES], error *err)
{
    return path_format(path, err, "%.*s-%05ld-of-%05ld.gguf", (int)split.stem.length,
                       split.stem.data, number, split.count);
}

bool gguf_name_has(const char *path, const char *word)
{
    const char *name = path_name(path);
    for (const char *at = name; *at; at++)
        if ((at == name || strchr("-._", at[-1])) && slice_starts_with_nocase(slice_of(at), word) &&
            strchr("-._", at[strlen(word)]))
            return true;
    return false;
}

bool gguf_named_as_dflash(const char *path)
{
    return gguf_name_has(path, "dflash") || gguf_name_has(path, "dflash2");
}

bool gguf_named_as_draft(const char *path)
{
    return gguf_name_has(path, "mtp");
}

bool gguf_named_as_tower(const char *path)
{
    return text_ends_with(path, ".gguf") && strstr(path_name(path), "mmproj");
}

bool gguf_tower_path(const char *model, char path[PATH_BYTES], error *err)
{
    const char *name = path_name(model);
    return path_format(path, err, "%.*smmproj-%s", (int)(name - model), model, name);
}

bool gguf_named_as_model(const char *path)
{
    const char *name = path_name(path);
    return text_ends_with(name, ".gguf") && !slice_starts_with_nocase(slice_of(name), "mtp-") &&
           !gguf_named_as_dflash(name) && !gguf_named_as_tower(name) &&
           strncmp(name, "imatrix", 7) != 0 && !text_ends_with(name, "imatrix.gguf");
}

/* safetensors.c - a file is a little-endian u64 n, n bytes of JSON, then data. The JSON gives each
 * name a dtype, a shape, and offsets that count from its own end. */
#include "format/safetensors.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/disk.h"
#include "format/json_file.h"
#include "format/mistakes.h"
#include "format/quant.h"

static const struct {
    const char *name;
    size_t bytes;
} dtypes[] = {{"BOOL", 1}, {"U8", 1},  {"I8", 1},  {"F8_E4M3", 1}, {"F8_E5M2", 1},
              {"U16", 2},  {"I16", 2}, {"F16", 2}, {"BF16", 2},    {"U32", 4},
              {"I32", 4},  {"F32", 4}, {"U64", 8}, {"I64", 8},     {"F64", 8}};

static const uint64_t MAX_COUNT = (uint64_t)1 << 56;

static bool read_shape(safetensor *t, const json_object *shape)
{
    if (!json_object_is_type(shape, json_type_array) || items_in(shape) > SAFETENSOR_MAX_DIMS)
        return false;
    t->dims = (int)items_in(shape);
    t->count = 1;
    for (int d = 0; d < t->dims; d++)
        if (!count_from(item_of(shape, (size_t)d), MAX_COUNT, &t->shape[d]) ||
            __builtin_mul_overflow(t->count, t->shape[d], &t->count))
            return false;
    return t->count <= MAX_COUNT;
}

static bool read_tensor(safetensor *t, const json_object *entry, mapping data, error *err)
{
    if (!read_shape(t, member_of(entry, "shape")))
        return error_set(err, "tensor %s has an impossible shape", t->name);
    const char *dtype = member_text(entry, "dtype");
    for (size_t i = 0; i < COUNT_OF(dtypes); i++)
        if (!strcmp(dtype, dtypes[i].name)) {
            t->dtype = dtypes[i].name;
            t->bytes = t->count * dtypes[i].bytes;
        }
    if (!t->dtype)
        return error_set(err, "tensor %s has type \"%s\", which hearth does not know", t->name,
                         dtype);
    const json_object *offsets = member_of(entry, "data_offsets");
    uint64_t begin, end;
    if (!count_from(item_of(offsets, 0), MAX_COUNT, &begin) ||
        !count_from(item_of(offsets, 1), MAX_COUNT, &end) || begin + t->bytes != end)
        return error_set(err, "the offsets of tensor %s do not fit its shape", t->name);
    if (end > data.bytes)
        return error_set(err,
                         "tensor %s ends at byte %" PRIu64
                         " of %zu bytes of data; is the download complete?",
                         t->name, end, data.bytes);
    t->data = data.data + begin;
    return true;
}

static bool add_tensors(safetensors *s, const json_object *header, const char *path, mapping data,
                        error *err)
{
    if (!json_object_is_type(header, json_type_object))
        return error_set(err, "the header is not a JSON object");
    size_t most = s->n_tensors + (size_t)json_object_object_length(header);
    safetensor *all = realloc(s->tensors, MAX(most, 1) * sizeof *all);
    if (!all)
        return error_set(err, "out of memory for %zu tensors", most);
    s->tensors = all;
    for (const member_link *m = first_member(header); m; m = m->next) {
        const char *name = member_key(m);
        if (!strcmp(name, "__metadata__"))
            continue;
        safetensor *t = &s->tensors[s->n_tensors++];
        *t = (safetensor){.name = arena_text(&s->memory, name, strlen(name), err), .path = path};
        if (!t->name || !read_tensor(t, member_value(m), data, err))
            return false;
    }
    return true;
}

static bool read_header(safetensors *s, mapping file, const char *path, error *err)
{
    const char *start = (const char *)file.data;
    uint64_t length;
    if (file.bytes <= sizeof length || start[sizeof length] != '{')
        return check_download((slice){start, file.bytes}, err) &&
               error_set(err, "not a safetensors file");
    memcpy(&length, start, sizeof length);
    if (length > JSON_FILE_LIMIT || length > file.bytes - sizeof length)
        return error_set(
            err, "a header of %" PRIu64 " bytes in a file of %zu; it is cut short or corrupt",
            length, file.bytes);
    json_object *header = document_parse((slice){start + sizeof length, length}, err);
    mapping data = {file.data + sizeof length + length, file.bytes - sizeof length - length};
    bool ok = header && add_tensors(s, header, path, data, err);
    json_object_put(header);
    return ok;
}

static bool add_shard(safetensors *s, const char *path, error *err)
{
    if (s->n_shards == SAFETENSORS_MAX_SHARDS)
        return error_set(err, "%s: more shards than the limit of %d", path, SAFETENSORS_MAX_SHARDS);
    const char *kept = arena_text(&s->memory, path, strlen(path), err);
    if (!kept || !file_map(&s->shards[s->n_shards], path, err))
        return false;
    return read_header(s, s->shards[s->n_shards++], kept, err) || error_prefix(err, "%s", path);
}

/* Opens each file that the index names, once. */
static bool add_listed_shards(safetensors *s, const char *folder, const char *index_path,
                              const json_object *weight_map, error *err)
{
    const char *opened[SAFETENSORS_MAX_SHARDS + 1];
    int n_opened = 0;
    for (const member_link *m = first_member(weight_map); m; m = m->next) {
        const char *name = member_text(weight_map, member_key(m));
        int i = 0;
        while (i < n_opened && strcmp(opened[i], name) != 0)
            i++;
        if (i < n_opened)
            continue;
        opened[n_opened++] = name;
        char path[PATH_BYTES];
        if (!*name || strpbrk(name, PATH_SEPARATORS))
            return error_set(err, "%s: \"%s\" is not a file in its folder", index_path, name);
        if (!path_format(path, err, "%s/%s", folder, name))
            return false;
        if (!file_exists(path))
            return error_set(err, "%s: this shard is missing", path);
        if (!add_shard(s, path, err))
            return false;
    }
    return n_opened || error_set(err, "%s: no weight_map", index_path);
}

static bool add_folder(safetensors *s, const char *folder, error *err)
{
    char whole[PATH_BYTES], index_path[PATH_BYTES];
    if (!path_format(whole, err, "%s/model.safetensors", folder) ||
        !path_format(index_path, err, "%s.index.json", whole))
        return false;
    if (file_exists(whole))
        return add_shard(s, whole, err);
    if (!file_exists(index_path))
        return error_set(err, "%s holds neither model.safetensors nor model.safetensors.index.json",
                         folder);
    json_object *index = document_read(index_path, err);
    bool ok =
        index && add_listed_shards(s, folder, index_path, member_of(index, "weight_map"), err);
    json_object_put(index);
    return ok;
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const safetensor *)a)->name, ((const safetensor *)b)->name);
}

static bool sort_tensors(safetensors *s, error *err)
{
    qsort(s->tensors, s->n_tensors, sizeof *s->tensors, by_name);
    for (size_t i = 1; i < s->n_tensors; i++) {
        const safetensor *t = &s->tensors[i];
        if (!by_name(t - 1, t))
            return error_set(err, "%s: tensor %s is also in %s", t->path, t->name, t[-1].path);
    }
    return true;
}

safetensors *safetensors_open(const char *path, error *err)
{
    arena memory = {0};
    safetensors *s = ARENA_NEW(&memory, safetensors, 1, err);
    if (!s)
        return NULL;
    s->memory = memory;
    s->path = arena_text(&s->memory, path, strlen(path), err);
    if (s->path && (file_is_folder(path) ? add_folder : add_shard)(s, path, err) &&
        sort_tensors(s, err))
        return s;
    safetensors_close(s);
    return NULL;
}

void safetensors_close(safetensors *s)
{
    if (!s)
        return;
    for (int i = 0; i < s->n_shards; i++)
        file_unmap(&s->shards[i]);
    free(s->tensors);
    arena memory = s->memory;
    arena_free(&memory);
}

const safetensor *safetensors_find(const safetensors *s, const char *name)
{
    safetensor wanted = {.name = name};
    return bsearch(&wanted, s->tensors, s->n_tensors, sizeof wanted, by_name);
}

bool safetensor_float_type(const safetensor *t, weight_type *type)
{
    for (*type = 0; TYPE_IS_FLOAT(*type); (*type)++)
        if (!strcmp(t->dtype, type_table[*type].name))
            return true;
    return false;
}

uint64_t safetensor_u64(const safetensor *t, size_t i)
{
    uint64_t value;
    memcpy(&value, t->data + i * sizeof value, sizeof value);
    return value;
}

#include "format/gguf.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "format/gguf_name.h"
#include "format/mistakes.h"

enum { MAX_ENTRIES = 1 << 16, MAX_NAME = 256, DEFAULT_ALIGNMENT = 32 };

static const uint8_t kind_bytes[] = {
    [GGUF_U8] = 1,  [GGUF_I8] = 1,  [GGUF_U16] = 2,  [GGUF_I16] = 2,    [GGUF_U32] = 4,
    [GGUF_I32] = 4, [GGUF_F32] = 4, [GGUF_BOOL] = 1, [GGUF_STRING] = 8, [GGUF_ARRAY] = 0,
    [GGUF_U64] = 8, [GGUF_I64] = 8, [GGUF_F64] = 8};

/* One shard's header, as it is being read. */
typedef struct {
    mapping file;
    size_t at;
    arena *memory;
    error *err;
    gguf_value *values;
    gguf_tensor *tensors;
    uint64_t n_values, n_tensors;
} header;

static bool skip(header *h, uint64_t count, size_t size)
{
    if (count > (h->file.bytes - h->at) / size)
        return error_set(h->err,
                         "the header runs past the end of the file (%zu bytes) from offset %zu; "
                         "it is cut short or corrupt",
                         h->file.bytes, h->at);
    h->at += count * size;
    return true;
}

/* A little-endian number of `size` bytes. */
static bool take(header *h, size_t size, uint64_t *out)
{
    *out = 0;
    if (!skip(h, 1, size))
        return false;
    memcpy(out, h->file.data + h->at - size, size);
    return true;
}

static bool take_name(header *h, const char **name)
{
    uint64_t length;
    if (!take(h, 8, &length) || !skip(h, length, 1))
        return false;
    if (length > MAX_NAME)
        return error_set(h->err, "a name of %" PRIu64 " bytes; the header is corrupt", length);
    *name = arena_text(h->memory, (const char *)h->file.data + h->at - length, length, h->err);
    return *name;
}

static bool take_value(header *h, gguf_value *v)
{
    uint64_t kind, count = 1;
    if (!take_name(h, &v->key) || !take(h, 4, &kind))
        return false;
    v->is_array = kind == GGUF_ARRAY;
    if (v->is_array && !(take(h, 4, &kind) && take(h, 8, &count)))
        return false;
    if (kind >= COUNT_OF(kind_bytes) || kind == GGUF_ARRAY)
        return error_set(h->err, "key %s has the unknown value type %" PRIu64, v->key, kind);
    v->kind = (gguf_kind)kind;
    v->count = count;
    v->items = h->file.data + h->at;
    if (kind != GGUF_STRING)
        return skip(h, count, kind_bytes[kind]);
    for (uint64_t i = 0, length; i < count; i++)
        if (!take(h, 8, &length) || !skip(h, length, 1))
            return false;
    return true;
}

static bool refuse_type(const gguf_tensor *t, uint64_t id, error *err)
{
    static const char *const others[] = {[34] = "TQ1_0", [35] = "TQ2_0", [41] = "Q1_0"};
    if (id < COUNT_OF(others) && others[id])
        return error_set(err,
                         "tensor %s has type %" PRIu64 " (%s), which hearth lacks; "
                         "take another quantisation of the model",
                         t->name, id, others[id]);
    return error_set(err, "tensor %s has type %" PRIu64 ", which hearth does not know", t->name,
                     id);
}

static bool take_tensor(header *h, gguf_tensor *t, uint64_t *offset)
{
    uint64_t dims, id, count = 1;
    if (!take_name(h, &t->name) || !take(h, 4, &dims))
        return false;
    if (dims > GGUF_MAX_DIMS)
        return error_set(h->err, "tensor %s has %" PRIu64 " dimensions", t->name, dims);
    for (size_t d = 0; d < GGUF_MAX_DIMS; d++) {
        t->shape[d] = 1;
        if (d < dims && !take(h, 8, &t->shape[d]))
            return false;
        if (__builtin_mul_overflow(count, t->shape[d], &count) || !count || count >> 56)
            return error_set(h->err, "tensor %s has an impossible shape", t->name);
    }
    if (!take(h, 4, &id) || !take(h, 8, offset))
        return false;
    if (!type_from_gguf((uint32_t)id, &t->type))
        return refuse_type(t, id, h->err);
    if (t->shape[0] % (uint64_t)type_table[t->type].block_weights)
        return error_set(h->err, "tensor %s has rows of %" PRIu64 " weights, not whole %s blocks",
                         t->name, t->shape[0], type_table[t->type].name);
    t->bytes = type_bytes(t->type, count);
    return true;
}

static const gguf_value *find_value(const gguf_value *values, size_t count, const char *key)
{
    for (size_t i = 0; i < count; i++)
        if (!strcmp(values[i].key, key))
            return &values[i];
    return NULL;
}

static int64_t header_integer(const header *h, const char *key, int64_t absent)
{
    int64_t value;
    return gguf_integer(find_value(h->values, h->n_values, key), 0, &value) ? value : absent;
}

/* Says what the file is instead, where its first bytes tell. */
static bool check_magic(mapping file, error *err)
{
    char start[64] = "";
    memcpy(start, file.data, MIN(file.bytes, sizeof start - 1));
    if (!strncmp(start, "GGUF", 4))
        return true;
    if (!check_download((slice){start, sizeof start - 1}, err))
        return false;
    if (start[8] == '{')
        return error_set(err, "this is a safetensors file; `hearth convert` makes a GGUF of it");
    return error_set(err, "not a GGUF file");
}

static bool place_tensors(header *h, const uint64_t *offsets)
{
    int64_t alignment = header_integer(h, "general.alignment", DEFAULT_ALIGNMENT);
    if (alignment < 16 || alignment > 1 << 20 || alignment & (alignment - 1))
        return error_set(h->err, "general.alignment is %" PRId64 ", not a power of two from 16 up",
                         alignment);
    size_t start = ROUND_UP(h->at, (size_t)alignment), needed = 0;
    for (size_t i = 0; i < h->n_tensors; i++) {
        if (offsets[i] % (size_t)alignment || offsets[i] >> 60)
            return error_set(h->err, "tensor %s has the impossible offset %" PRIu64,
                             h->tensors[i].name, offsets[i]);
        needed = MAX(needed, start + offsets[i] + h->tensors[i].bytes);
    }
    if (needed > h->file.bytes)
        return error_set(h->err,
                         "the file has %zu bytes but its tensors need %zu; "
                         "is the download complete?",
                         h->file.bytes, needed);
    for (size_t i = 0; i < h->n_tensors; i++)
        h->tensors[i].data = h->file.data + start + offsets[i];
    return true;
}

static bool read_header(header *h)
{
    uint64_t version;
    if (!check_magic(h->file, h->err) || !skip(h, 4, 1) || !take(h, 4, &version))
        return false;
    if (version != 2 && version != 3)
        return error_set(h->err, "GGUF version %" PRIu64 "; hearth reads 2 and 3", version);
    if (!take(h, 8, &h->n_tensors) || !take(h, 8, &h->n_values))
        return false;
    if (h->n_tensors > MAX_ENTRIES || h->n_values > MAX_ENTRIES)
        return error_set(h->err, "%" PRIu64 " tensors and %" PRIu64 " keys; the limit is %d each",
                         h->n_tensors, h->n_values, MAX_ENTRIES);
    h->values = ARENA_NEW(h->memory, gguf_value, h->n_values, h->err);
    h->tensors = ARENA_NEW(h->memory, gguf_tensor, h->n_tensors, h->err);
    uint64_t *offsets = ARENA_NEW(h->memory, uint64_t, h->n_tensors, h->err);
    if (!h->values || !h->tensors || !offsets)
        return false;
    for (size_t i = 0; i < h->n_values; i++)
        if (!take_value(h, &h->values[i]))
            return false;
    for (size_t i = 0; i < h->n_tensors; i++)
        if (!take_tensor(h, &h->tensors[i], &offsets[i]))
            return false;
    return place_tensors(h, offsets);
}

/* ---- Shards */

/* The one model of a folder. Beside other files, only one that is named as a model counts. */
static const char *model_in_folder(gguf *g, const char *folder, error *err)
{
    char **paths, *found = NULL;
    int n;
    if (!folder_list(folder, ".gguf", &g->memory, &paths, &n, err))
        return NULL;
    for (int i = 0; i < n; i++) {
        const char *name = path_name(paths[i]);
        bool is_model = n == 1 || (gguf_named_as_model(name) && !gguf_named_as_draft(name));
        if (!is_model || gguf_name_of(name).number != 1)
            continue;
        if (found) {
            error_write(err, "%s holds several models (%s, %s); name one", folder, path_name(found),
                        name);
            return NULL;
        }
        found = paths[i];
    }
    if (!found)
        error_write(err, "%s holds no GGUF model, or not its first shard", folder);
    return found;
}

static bool add_shard(gguf *g, const char *path, long count, error *err)
{
    header h = {.memory = &g->memory, .err = err};
    int index = g->n_shards;
    if (index && !file_exists(path))
        return error_set(err, "%s: shard %d of %ld is missing", path, index + 1, count);
    path = arena_text(&g->memory, path, strlen(path), err);
    if (!path || !watch_open(&g->shards[index], path, err))
        return false;
    h.file = g->shards[g->n_shards++].map;
    if (!read_header(&h))
        return error_prefix(err, "%s", path);
    int64_t says_index = header_integer(&h, "split.no", 0);
    int64_t says_count = MAX(header_integer(&h, "split.count", 1), 1);
    if (says_index != index || says_count != count)
        return error_set(
            err, "%s: by its name shard %d of %ld, but by its header %" PRIu64 " of %" PRId64, path,
            index + 1, count, (uint64_t)says_index + 1, says_count);
    gguf_tensor *all = ARENA_NEW(&g->memory, gguf_tensor, g->n_tensors + h.n_tensors, err);
    if (!all)
        return false;
    if (index) {
        memcpy(all, g->tensors, g->n_tensors * sizeof *all);
    } else {
        g->values = h.values;
        g->n_values = h.n_values;
        g->path = arena_text(&g->memory, path, strlen(path), err);
    }
    memcpy(all + g->n_tensors, h.tensors, h.n_tensors * sizeof *all);
    g->tensors = all;
    g->n_tensors += h.n_tensors;
    return g->path;
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const gguf_tensor *)a)->name, ((const gguf_tensor *)b)->name);
}

static bool open_shards(gguf *g, const char *path, error *err)
{
    gguf_name name = gguf_name_of(path);
    long count = name.count;
    if (count < 1 || count > GGUF_MAX_SHARDS)
        return error_set(err, "%s: %ld shards; the limit is %d", path, count, GGUF_MAX_SHARDS);
    for (long i = 1; i <= count; i++) {
        char sibling[PATH_BYTES];
        if ((name.is_split && !gguf_shard_path(name, i, sibling, err)) ||
            !add_shard(g, name.is_split ? sibling : path, count, err))
            return false;
    }
    int64_t listed;
    if (gguf_integer(gguf_find(g, "split.tensors.count"), 0, &listed) &&
        (size_t)listed != g->n_tensors)
        return error_set(
            err, "%s: the shards hold %zu tensors, not %" PRId64 "; are they from the same upload?",
            g->path, g->n_tensors, listed);
    qsort(g->tensors, g->n_tensors, sizeof *g->tensors, by_name);
    for (size_t i = 1; i < g->n_tensors; i++)
        if (!by_name(&g->tensors[i - 1], &g->tensors[i]))
            return error_set(err, "%s: tensor %s appears twice", g->path, g->tensors[i].name);
    return true;
}

gguf *gguf_open(const char *path, error *err)
{
    arena memory = {0};
    gguf *g = ARENA_NEW(&memory, gguf, 1, err);
    if (!g)
        return NULL;
    g->memory = memory;
    if (file_is_folder(path))
        path = model_in_folder(g, path, err);
    if (path && open_shards(g, path, err))
        return g;
    gguf_close(g);
    return NULL;
}

void gguf_close(gguf *g)
{
    if (!g)
        return;
    for (int i = 0; i < g->n_shards; i++)
        watch_close(&g->shards[i]);
    arena memory = g->memory;
    arena_free(&memory);
}

/* ---- Look-ups */

const gguf_value *gguf_find(const gguf *g, const char *key)
{
    return find_value(g->values, g->n_values, key);
}

const gguf_tensor *gguf_find_tensor(const gguf *g, const char *name)
{
    gguf_tensor wanted = {.name = name};
    return bsearch(&wanted, g->tensors, g->n_tensors, sizeof wanted, by_name);
}

bool gguf_integer(const gguf_value *v, size_t i, int64_t *out)
{
    if (!v || i >= v->count || v->kind == GGUF_STRING || v->kind == GGUF_F32 || v->kind == GGUF_F64)
        return false;
    size_t size = kind_bytes[v->kind];
    const uint8_t *item = v->items + i * size;
    bool is_signed = v->kind == GGUF_I8 || v->kind == GGUF_I16 || v->kind == GGUF_I32;
    *out = is_signed && item[size - 1] >> 7 ? -1 : 0;
    memcpy(out, item, size);
    return true;
}

bool gguf_number(const gguf_value *v, size_t i, double *out)
{
    int64_t integer;
    float single;
    if (!v || i >= v->count || v->kind == GGUF_STRING)
        return false;
    if (gguf_integer(v, i, &integer)) {
        *out = (double)integer;
    } else if (v->kind == GGUF_F32) {
        memcpy(&single, v->items + i * sizeof single, sizeof single);
        *out = single;
    } else {
        memcpy(out, v->items + i * sizeof *out, sizeof *out);
    }
    return true;
}

bool gguf_text(const gguf_value *v, slice *out)
{
    if (!v || v->kind != GGUF_STRING || v->is_array)
        return false;
    const uint8_t *cursor = v->items;
    *out = gguf_next_text(&cursor);
    return true;
}

slice gguf_next_text(const uint8_t **cursor)
{
    uint64_t length;
    memcpy(&length, *cursor, sizeof length);
    *cursor += sizeof length + length;
    return (slice){(const char *)*cursor - length, length};
}

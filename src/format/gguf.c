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
    mapping file;   /* all of it, or its head */
    uint64_t bytes; /* of the whole file */
    size_t at;
    bool is_short;
    arena *memory;
    error *err;
    gguf_value *values;
    gguf_tensor *tensors;
    uint64_t n_values, n_tensors;
} header;

static bool skip(header *h, uint64_t count, size_t size)
{
    h->is_short = count > (h->file.bytes - h->at) / size;
    if (h->is_short)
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
                         "tensor %s has type %" PRIu64 " (%s), which hearth lacks" OTHER_FILES_RUN,
                         t->name, id, others[id]);
    return error_set(err,
                     "tensor %s has type %" PRIu64 ", which hearth does not know" OTHER_FILES_RUN,
                     t->name, id);
}

/* Some draft files have a head for the commonest tokens only, and their ids in this tensor of
 * integers. The model's own head serves instead, so it is left out of the table. */
static bool is_token_map(const gguf_tensor *t)
{
    return !strcmp(t->name, "d2t");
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
    if (is_token_map(t))
        return true;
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
    if (needed > h->bytes)
        return error_set(h->err,
                         "the file has %zu bytes but its tensors need %zu; "
                         "is the download complete?",
                         (size_t)h->bytes, needed);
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
    size_t kept = 0;
    for (size_t i = 0; i < h->n_tensors; i++) {
        if (!take_tensor(h, &h->tensors[kept], &offsets[kept]))
            return false;
        kept += !is_token_map(&h->tensors[kept]);
    }
    h->n_tensors = kept;
    return place_tensors(h, offsets);
}

/* ---- Shards */

/* 0 for a file that is no model. Some models have MTP in their names, as draft files do. */
static int likeness_to_a_model(const char *path, int n_files)
{
    if (gguf_name_of(path).number != 1 || (n_files > 1 && !gguf_named_as_model(path)))
        return 0;
    return gguf_named_as_draft(path) ? 1 : 2;
}

/* The one model of a folder. Beside other files, only one that is named as a model counts. */
static const char *model_in_folder(gguf *g, const char *folder, error *err)
{
    char **paths, *found = NULL;
    int n, best = 1;
    if (!folder_list(folder, ".gguf", &g->memory, &paths, &n, err))
        return NULL;
    for (int i = 0; i < n; i++)
        best = MAX(best, likeness_to_a_model(paths[i], n));
    for (int i = 0; i < n; i++) {
        if (likeness_to_a_model(paths[i], n) < best)
            continue;
        if (found) {
            error_write(err, "%s holds several models (%s, %s); name one", folder, path_name(found),
                        path_name(paths[i]));
            return NULL;
        }
        found = paths[i];
    }
    if (!found)
        error_write(err, "%s holds no GGUF model, or not its first shard", folder);
    return found;
}

/* Reads the header of the newest shard. */
static bool add_header(gguf *g, mapping file, uint64_t bytes, long count, error *err)
{
    header h = {.file = file, .bytes = bytes, .memory = &g->memory, .err = err};
    int index = g->n_shards - 1;
    const char *path = g->shards[index].path;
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
        g->path = path;
    }
    memcpy(all + g->n_tensors, h.tensors, h.n_tensors * sizeof *all);
    g->tensors = all;
    g->n_tensors += h.n_tensors;
    return true;
}

static bool add_shard(gguf *g, const char *path, long count, error *err)
{
    watched_file *shard = &g->shards[g->n_shards];
    if (g->n_shards && !file_exists(path))
        return error_set(err, "%s: shard %d of %ld is missing", path, g->n_shards + 1, count);
    path = arena_text(&g->memory, path, strlen(path), err);
    if (!path || !watch_open(shard, path, err))
        return false;
    g->n_shards++;
    return add_header(g, shard->map, shard->map.bytes, count, err);
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const gguf_tensor *)a)->name, ((const gguf_tensor *)b)->name);
}

static bool check_shard_count(const char *path, long count, error *err)
{
    return (count >= 1 && count <= GGUF_MAX_SHARDS) ||
           error_set(err, "%s: %ld shards; the limit is %d", path, count, GGUF_MAX_SHARDS);
}

static bool sort_tensors(gguf *g, error *err)
{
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

static bool open_shards(gguf *g, const char *path, error *err)
{
    gguf_name name = gguf_name_of(path);
    if (!check_shard_count(path, name.count, err))
        return false;
    for (long i = 1; i <= name.count; i++) {
        char sibling[PATH_BYTES];
        if ((name.is_split && !gguf_shard_path(name, i, sibling, err)) ||
            !add_shard(g, name.is_split ? sibling : path, name.count, err))
            return false;
    }
    return sort_tensors(g, err);
}

static gguf *gguf_new(error *err)
{
    arena memory = {0};
    gguf *g = ARENA_NEW(&memory, gguf, 1, err);
    if (g)
        g->memory = memory;
    return g;
}

gguf *gguf_open(const char *path, error *err)
{
    gguf *g = gguf_new(err);
    if (!g)
        return NULL;
    if (file_is_folder(path))
        path = model_in_folder(g, path, err);
    if (path && open_shards(g, path, err))
        return g;
    gguf_close(g);
    return NULL;
}

bool gguf_head_is_short(const gguf_head *head)
{
    arena memory = {0};
    error unused;
    header h = {.file = {(const uint8_t *)head->start.data, head->start.length},
                .bytes = head->bytes,
                .memory = &memory,
                .err = &unused};
    read_header(&h);
    arena_free(&memory);
    return h.is_short && head->start.length < head->bytes;
}

static bool add_head(gguf *g, const gguf_head *head, int count, error *err)
{
    const char *path = arena_text(&g->memory, head->path, strlen(head->path), err);
    const char *start = arena_text(&g->memory, head->start.data, head->start.length, err);
    g->shards[g->n_shards++].path = path;
    return path && start &&
           add_header(g, (mapping){(const uint8_t *)start, head->start.length}, head->bytes, count,
                      err);
}

gguf *gguf_open_heads(const gguf_head *heads, int count, error *err)
{
    gguf *g = gguf_new(err);
    if (!g)
        return NULL;
    g->heads_only = true;
    bool ok = check_shard_count(heads->path, count, err);
    for (int i = 0; ok && i < count; i++)
        ok = add_head(g, &heads[i], count, err);
    if (ok && sort_tensors(g, err))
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

size_t gguf_bytes_of_type(const gguf *g, weight_type type)
{
    size_t bytes = 0;
    for (size_t i = 0; i < g->n_tensors; i++)
        bytes += g->tensors[i].type == type ? g->tensors[i].bytes : 0;
    return bytes;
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

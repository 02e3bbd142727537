/* gguf.h - a GGUF model, whole or in shards, mapped and read in place.
 *
 * Opening checks every count, length and offset against the files, so whatever these functions
 * return can be trusted to lie inside them. All of it lives until gguf_close. */
#pragma once
#include "base/watch.h"
#include "format/quant.h"

typedef enum {
    GGUF_U8,
    GGUF_I8,
    GGUF_U16,
    GGUF_I16,
    GGUF_U32,
    GGUF_I32,
    GGUF_F32,
    GGUF_BOOL,
    GGUF_STRING,
    GGUF_ARRAY,
    GGUF_U64,
    GGUF_I64,
    GGUF_F64,
} gguf_kind;

/* The items of tokenizer.ggml.token_type. */
enum { GGUF_NORMAL = 1, GGUF_UNKNOWN, GGUF_CONTROL, GGUF_USER_DEFINED, GGUF_UNUSED };

/* A metadata value. A scalar reads as an array of one. */
typedef struct {
    const char *key;
    gguf_kind kind; /* of the items */
    bool is_array;
    size_t count;
    const uint8_t *items;
} gguf_value;

enum { GGUF_MAX_DIMS = 4, GGUF_MAX_SHARDS = 256 };

typedef struct {
    const char *name;
    weight_type type;
    uint64_t shape[GGUF_MAX_DIMS]; /* contiguous dimension first; unused ones are 1 */
    const uint8_t *data;           /* aligned to at least 16 bytes */
    size_t bytes;
} gguf_tensor;

typedef struct {
    const char *path; /* of the first shard */
    gguf_value *values;
    gguf_tensor *tensors; /* of all shards, sorted by name */
    size_t n_values, n_tensors;
    watched_file shards[GGUF_MAX_SHARDS];
    int n_shards;
    bool heads_only; /* the tensors' data is not here, and must not be read */
    arena memory;
} gguf;

/* `path` is a file, any shard of a split model, or a folder that holds one model. */
gguf *gguf_open(const char *path, error *err);
void gguf_close(gguf *g); /* accepts NULL */

/* The start of a shard that is not on this machine. */
typedef struct {
    const char *path;
    slice start;
    uint64_t bytes; /* of the whole file */
} gguf_head;

/* Whether more of the file is needed, since its header goes on past `start`. */
bool gguf_head_is_short(const gguf_head *head);

/* Checks a model as gguf_open does, from the heads of all its shards, which it copies. */
gguf *gguf_open_heads(const gguf_head *heads, int count, error *err);

const gguf_value *gguf_find(const gguf *g, const char *key);          /* or NULL */
const gguf_tensor *gguf_find_tensor(const gguf *g, const char *name); /* or NULL */
size_t gguf_bytes_of_type(const gguf *g, weight_type type);

/* Item i. False if `v` is NULL, too short or of another sort. Integers of any width and booleans
 * count as integers; integers and floats count as numbers. */
bool gguf_integer(const gguf_value *v, size_t i, int64_t *out);
bool gguf_number(const gguf_value *v, size_t i, double *out);
bool gguf_text(const gguf_value *v, slice *out);

/* Walks an array of strings: `*cursor` starts as v->items, and serves v->count calls. */
slice gguf_next_text(const uint8_t **cursor);

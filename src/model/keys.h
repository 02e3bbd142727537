/* keys.h - reads a file's sizes from the keys under one prefix, and checks their ranges.
 *
 * A reader keeps the first fault, so that a run of look-ups needs one check. After a fault each
 * look-up gives its lower bound. */
#pragma once
#include "format/gguf.h"

enum { KEY_REQUIRED = -1 }; /* in place of the value that an absent key has */

typedef struct {
    const gguf *file;
    const char *prefix;
    error *err;
    bool failed;
} key_reader;

#define KEY_FAIL(r, ...) ((r)->failed = (r)->failed || !error_set((r)->err, __VA_ARGS__))

const gguf_value *key_find(const key_reader *r, const char *key); /* or NULL */
int64_t key_item(key_reader *r, const char *key, int index, int64_t low, int64_t high);
int key_integer(key_reader *r, const char *key, int absent, int low, int high);
int key_multiple(key_reader *r, const char *key, int absent, int step, int high);
float key_positive(key_reader *r, const char *key, float absent); /* 0 requires it */

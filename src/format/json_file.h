/* json_file.h - JSON documents, read and built with json-c.
 *
 * The look-ups accept NULL and values of the wrong sort, so they chain without checks. What they
 * return lives as long as the document. */
#pragma once
#include <json-c/json.h>

#include "base/buffer.h"

enum { JSON_FILE_LIMIT = 100 << 20 };

/* Each gives an object or array, which the caller frees with json_object_put. */
json_object *document_parse(slice text, error *err);
json_object *document_read(const char *path, error *err); /* its errors name the path */

json_object *member_of(const json_object *object, const char *key);  /* NULL if absent or null */
const char *member_text(const json_object *object, const char *key); /* "" unless a string */
bool member_is_true(const json_object *object, const char *key);

const char *text_of(const json_object *value);   /* "" unless a string */
slice slice_of_string(const json_object *value); /* the text may hold NUL */
size_t items_in(const json_object *array);       /* 0 unless an array */
json_object *item_of(const json_object *array, size_t i);

/* False unless `value` is a whole number from 0 to `most`. */
bool count_from(const json_object *value, uint64_t most, uint64_t *out);
/* False unless `value` is a finite number. */
bool number_from(const json_object *value, double *out);

/* An object's members in order, linked by `next`. NULL if there are none. */
typedef struct lh_entry member_link;
const member_link *first_member(const json_object *object);
const char *member_key(const member_link *m);
json_object *member_value(const member_link *m);

void put_slice(json_object *object, const char *key, slice text);
void put_shared(json_object *object, const char *key, json_object *value); /* unless NULL */
json_object *add_part(json_object *array, const char *type); /* a new object, with that "type" */

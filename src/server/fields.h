/* fields.h - reads a request's JSON, and keeps the first thing that is wrong with it.
 *
 * A field that is absent or null gives the default. So does a wrong one, after it has been noted;
 * a reader therefore goes on without checks, and someone looks at the refusal at the end. */
#pragma once
#include "format/json_file.h"

/* Why a request gets no answer. */
typedef struct {
    int status; /* 0 while there is no reason */
    char param[64];
    int prompt_tokens, context; /* set if the prompt is too long; each API has its own words */
    error why;
} refusal;

const char *refusal_type(const refusal *r); /* such as "invalid_request_error" */

enum { MAX_JSON_VALUES = 1 << 20, MAX_NAME_BYTES = 256 };

typedef struct {
    refusal refusal;
    char place[48];                  /* such as "messages[3]", or empty */
    size_t values;                   /* parsed so far */
    struct picture_reader *pictures; /* NULL if they become notes */
} field_reader;

/* A 400 about the field `key`. */
void refuse(field_reader *r, const char *key, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* An object that the caller frees, or NULL with `err` set. Invalid UTF-8 becomes U+FFFD. */
json_object *parse_object(field_reader *r, slice text, error *err);

json_object *field_object(field_reader *r, json_object *from, const char *key);
json_object *field_array(field_reader *r, json_object *from, const char *key);
slice field_text(field_reader *r, json_object *from, const char *key); /* the default is "" */
const char *field_name(field_reader *r, json_object *from,
                       const char *key); /* a label that is required */
const char *field_label(field_reader *r, json_object *from, const char *key); /* a short text */
bool field_flag(field_reader *r, json_object *from, const char *key, bool otherwise);
double field_real(field_reader *r, json_object *from, const char *key, double low, double high,
                  double otherwise);
/* Numbers above INT_MAX count as INT_MAX. */
int field_count(field_reader *r, json_object *from, const char *key, int low, int high,
                int otherwise);

/* A field that would change the answer, and cannot be honoured. A zeroed one ends a list. */
typedef struct {
    const char *key, *advice;
} unsupported_field;

/* Refuses those that are set to anything but false, 0 or something empty. */
void refuse_unsupported(field_reader *r, json_object *from, const unsupported_field *fields);

/* Calls `visit` for each object of the array `key`, while nothing is wrong. Refusals name the
 * outermost of such places. */
typedef void object_visitor(void *context, json_object *object);
void each_object(field_reader *r, json_object *from, const char *key, object_visitor *visit,
                 void *context);

/* The bytes of all keys and strings, and one for each value. */
size_t text_bytes(json_object *value);

bool has_string(const json_object *array, const char *text);
slice without_bom(slice text);

static inline bool is_flag(const json_object *value)
{
    return json_object_is_type(value, json_type_boolean);
}

static inline bool is_string(const json_object *value)
{
    return json_object_is_type(value, json_type_string);
}

/* For types that end in a date, such as "bash_20250124". */
static inline bool type_starts_with(const json_object *object, const char *start)
{
    return slice_starts_with(slice_of(member_text(object, "type")), start);
}

static inline bool has_type(const json_object *object, const char *type)
{
    return slice_is(slice_of(member_text(object, "type")), type);
}

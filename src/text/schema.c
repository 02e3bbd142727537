#include "text/schema.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* What one question may visit. References can make a small schema stand for a vast one. */
enum { MAX_VISITS = 1 << 18, MAX_DEPTH = 128 };

unsigned type_of_value(const json_object *value)
{
    static const unsigned types[] = {
        [json_type_null] = JSON_NULL,       [json_type_boolean] = JSON_BOOLEAN,
        [json_type_double] = JSON_FRACTION, [json_type_int] = JSON_INTEGER,
        [json_type_object] = JSON_OBJECT,   [json_type_array] = JSON_ARRAY,
        [json_type_string] = JSON_STRING,
    };
    double number;
    if (number_from(value, &number) && number == floor(number))
        return JSON_INTEGER;
    return types[json_object_get_type(value)];
}

bool exact_number(const json_object *value, long double *out)
{
    double real;
    if (!number_from(value, &real))
        return false;
    *out = real;
    if (json_object_is_type(value, json_type_int))
        *out = real < 0 ? (long double)json_object_get_int64(value)
                        : (long double)json_object_get_uint64(value);
    return true;
}

bool may_be_clipped(const json_object *value)
{
    return json_object_is_type(value, json_type_int) &&
           (json_object_get_uint64(value) == UINT64_MAX ||
            json_object_get_int64(value) == INT64_MIN);
}

bool values_same(json_object *a, json_object *b)
{
    long double x, y;
    return exact_number(a, &x) && exact_number(b, &y) ? x == y : json_object_equal(a, b);
}

slice value_as_json(json_object *value)
{
    const char *text = json_object_to_json_string_ext(value, JSON_C_TO_STRING_NOSLASHESCAPE);
    return slice_of(text ? text : "");
}

unsigned type_by_name(const char *name)
{
    static const struct {
        const char *name;
        unsigned types;
    } names[] = {
        {"null", JSON_NULL},     {"boolean", JSON_BOOLEAN}, {"integer", JSON_INTEGER},
        {"number", JSON_NUMBER}, {"string", JSON_STRING},   {"array", JSON_ARRAY},
        {"object", JSON_OBJECT},
    };
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (!strcmp(name, names[i].name))
            return names[i].types;
    return 0;
}

/* Reads one step of a JSON Pointer in a URI, and returns the rest. */
static const char *read_step(const char *at, buffer *step)
{
    for (; *at && *at != '/'; at++) {
        char c = *at;
        if (c == '~' && (at[1] == '0' || at[1] == '1')) {
            c = *++at == '0' ? '~' : '/';
        } else if (c == '%' && isxdigit((uint8_t)at[1]) && isxdigit((uint8_t)at[2])) {
            c = (char)strtol((char[]){at[1], at[2], 0}, NULL, 16);
            at += 2;
        }
        buffer_append(step, &c, 1);
    }
    return at;
}

json_object *schema_resolve(json_object *root, const char *reference)
{
    if (*reference++ != '#')
        return NULL;
    buffer step = {0};
    while (root && *reference == '/') {
        buffer_truncate(&step, 0);
        reference = read_step(reference + 1, &step);
        const char *key = buffer_slice(&step).data;
        root = items_in(root) ? item_of(root, strtoull(key, NULL, 10)) : member_of(root, key);
    }
    buffer_free(&step);
    return *reference ? NULL : root;
}

typedef struct {
    json_object *root;
    int visits, depth;
    json_object *path[MAX_DEPTH]; /* the subschemas under way */
    bool named;                   /* the member was met */
} question;

unsigned schema_named_types(json_object *schema)
{
    json_object *type = member_of(schema, "type");
    unsigned named = type_by_name(text_of(type));
    for (size_t i = 0; i < items_in(type); i++)
        named |= type_by_name(text_of(item_of(type, i)));
    return named ? named : JSON_ANY;
}

static unsigned own_types(json_object *schema)
{
    json_object *choices = member_of(schema, "enum"), *only;
    unsigned listed = 0;
    for (size_t i = 0; i < items_in(choices); i++)
        listed |= type_of_value(item_of(choices, i));
    if (json_object_object_get_ex(schema, "const", &only))
        listed = type_of_value(only);
    unsigned types = schema_named_types(schema) & (listed ? listed : JSON_ANY);
    return member_is_true(schema, "nullable") ? types | JSON_NULL : types;
}

static unsigned types_in(question *q, json_object *schema, const char *key);

static unsigned own_member_types(question *q, json_object *schema, const char *key)
{
    json_object *member = member_of(member_of(schema, "properties"), key);
    json_object *required = member_of(schema, "required");
    q->named |= member != NULL;
    for (size_t i = 0; i < items_in(required) && !q->named; i++)
        q->named = !strcmp(key, text_of(item_of(required, i)));
    return types_in(q, member ? member : member_of(schema, "additionalProperties"), NULL);
}

/* A branch that says nothing about a member is taken not to have it. */
static unsigned types_in_any(question *q, json_object *branches, const char *key)
{
    unsigned types = 0;
    for (size_t i = 0; i < items_in(branches); i++) {
        unsigned branch = types_in(q, item_of(branches, i), key);
        types |= key && branch == JSON_ANY ? 0 : branch;
    }
    return types ? types : JSON_ANY;
}

/* With a key, the types of that member. */
static unsigned types_in(question *q, json_object *schema, const char *key)
{
    if (!first_member(schema) || ++q->visits > MAX_VISITS || q->depth == MAX_DEPTH)
        return JSON_ANY;
    int same = 0; /* a schema may be met once for a member's sake, and again as that member */
    for (int i = 0; i < q->depth; i++)
        same += q->path[i] == schema;
    if (same > 1)
        return JSON_ANY;
    q->path[q->depth++] = schema;
    unsigned types = key ? own_member_types(q, schema, key) : own_types(schema);
    types &= types_in(q, schema_resolve(q->root, member_text(schema, "$ref")), key);
    json_object *all = member_of(schema, "allOf");
    for (size_t i = 0; i < items_in(all); i++)
        types &= types_in(q, item_of(all, i), key);
    types &= types_in_any(q, member_of(schema, "anyOf"), key);
    types &= types_in_any(q, member_of(schema, "oneOf"), key);
    q->depth--;
    return types;
}

unsigned schema_member_types(json_object *root, const char *key)
{
    return types_in(&(question){.root = root}, root, key);
}

bool schema_names_member(json_object *root, const char *key)
{
    question q = {.root = root};
    types_in(&q, root, key);
    return q.named;
}

json_object *tool_by_name(json_object *tools, slice name)
{
    for (size_t i = 0; i < items_in(tools); i++) {
        json_object *function = member_of(item_of(tools, i), "function");
        if (slice_is(name, member_text(function, "name")))
            return function;
    }
    return NULL;
}

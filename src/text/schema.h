/* schema.h - what a JSON Schema says about types. Any JSON may be given as a schema, NULL too; what
 * makes no sense in it says nothing. */
#pragma once
#include "format/json_file.h"

enum {
    JSON_NULL = 1 << 0,
    JSON_BOOLEAN = 1 << 1,
    JSON_INTEGER = 1 << 2,  /* a whole number, however written */
    JSON_FRACTION = 1 << 3, /* any other number */
    JSON_STRING = 1 << 4,
    JSON_ARRAY = 1 << 5,
    JSON_OBJECT = 1 << 6,
    JSON_NUMBER = JSON_INTEGER | JSON_FRACTION,
    JSON_ANY = (1 << 7) - 1,
};

unsigned type_of_value(const json_object *value);
bool exact_number(const json_object *value, long double *out); /* false unless a finite number */
bool values_same(json_object *a, json_object *b);              /* 1 is the same as 1.0 */
bool may_be_clipped(
    const json_object *value);           /* json-c reads a longer integer as the last of 64 bits */
slice value_as_json(json_object *value); /* lives until the value is next printed or freed */

unsigned schema_named_types(json_object *schema); /* by its own "type" alone */
unsigned type_by_name(const char *name);          /* 0 if JSON Schema has no such type */

/* What a "$ref" such as "#/$defs/node" points to in `root`, or NULL. */
json_object *schema_resolve(json_object *root, const char *reference);

/* The types that a member may have in an object that fits `root`, by type, enum, const, $ref,
 * allOf, anyOf and oneOf. */
unsigned schema_member_types(json_object *root, const char *key);
bool schema_names_member(json_object *root, const char *key); /* in the same places */

/* The "function" of the tool with that name, or NULL. */
json_object *tool_by_name(json_object *tools, slice name);

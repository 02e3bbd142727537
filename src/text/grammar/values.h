/* values.h - a JSON Schema as rules.
 *
 * Whatever the rules allow fits the schema. The reverse need not hold: members come in the order
 * of "properties", and an object that has that keyword gets no others. */
#pragma once
#include "text/grammar/demands.h"

typedef enum {
    AS_JSON,
    AS_JSON_OBJECT, /* JSON objects alone */
    AS_JSON_KEY,    /* JSON strings alone */
    AS_PARAMETERS,  /* an object as the <parameter=KEY> elements of a call */
    AS_VALUE,       /* what such an element holds: a string is raw, and the rest is JSON */
} spelling;

/* The body of the values that fit the compiler's root. */
rule *schema_body(compiler *c, spelling how);

/* string_values.c. The demands have no unions left. */
rule *string_characters(compiler *c, const demands *d, bool quoted);
bool string_fits_patterns(compiler *c, const demands *d, slice text); /* of a listed value */

/* rivals.c. The branches of a oneOf, arranged so that each finds the few that it could be taken
 * for. */
typedef struct branch_index branch_index;

const branch_index *index_branches(compiler *c, json_object *branches);
void add_rival_branches(compiler *c, demands *chosen, const branch_index *index, size_t branch,
                        spelling how);

/* The types left once the rivals are avoided, and whether a listed value avoids them. Where they
 * can be neither avoided nor ruled out, their keyword cannot be enforced. */
unsigned types_despite_rivals(compiler *c, const demands *d, unsigned types);
bool value_avoids_rivals(compiler *c, const demands *d, json_object *value);

/* demands.h - all that a schema asks of one value.
 *
 * A value has to fit several schemas at once: its own, those that $ref and allOf bring in, and one
 * branch of each union. Keeping them as a list, and combining each keyword over the list when it is
 * needed, means that schemas never have to be merged. */
#pragma once
#include "text/grammar/intern.h"
#include "text/grammar/rules.h"
#include "text/schema.h"

/* One schema on its way to rules. Its owner frees `seen`. */
typedef struct {
    builder *b;
    json_object *root;
    bool strict;
    /* Of the <parameter> in hand: the types that the reply parser reads besides string, and those
     * of them that a raw string must not look like. */
    unsigned read_types, misread_types;
    intern_table seen; /* demands that have a body, or are getting one */
    rule **bodies;     /* by their number in `seen` */
} compiler;

/* Fails the job, unless the compiler is not strict. */
void cannot_enforce(compiler *c, const char *keyword);

typedef struct {
    json_object *schema;
    size_t settled; /* how many of its unions have had a branch chosen */
} demand;

/* A schema that the value must not fit: under `not`, or another branch of a oneOf. */
typedef struct rival {
    json_object *schema;
    const char *keyword;
    const struct rival *next;
} rival;

/* Zeroed, it asks for nothing. */
typedef struct {
    demand *items;
    size_t count;
    const rival *rivals;
    bool impossible;
} demands;

#define EACH_DEMAND(it, d) \
    for (const demand *it = (d)->items; it && it < (d)->items + (d)->count; it++)

void demands_add(compiler *c, demands *d, json_object *schema); /* accepts NULL */

void demands_add_rival(compiler *c, demands *d, json_object *schema, const char *keyword);

/* The branches of the next union, or NULL if none is left; and the demands once one is chosen. A
 * oneOf is `exclusive`, and its other branches are for the caller to add as rivals. */
json_object *demands_union(const demands *d, bool *exclusive);
demands demands_branch(compiler *c, const demands *d, size_t branch);

demands demands_on_member(compiler *c, const demands *d, const char *key); /* NULL: any other */
demands demands_on_item(compiler *c, const demands *d, size_t index);

json_object *demands_find(const demands *d, const char *keyword); /* the first, or NULL */
unsigned demands_types(const demands *d);
bool demands_require(compiler *c, const demands *d, const char *key);

/* A pair of keywords such as minItems and maxItems. */
typedef struct {
    uint32_t least, most;
} count_limits;

count_limits demands_counts(compiler *c, const demands *d, const char *least, const char *most);
bound demands_bound(compiler *c, const demands *d, bool upper);

/* The values that enum and const leave. False if there is neither keyword. */
typedef struct {
    json_object **values;
    size_t count;
} value_list;

bool demands_values(compiler *c, const demands *d, value_list *out);

/* The keys that "properties" and "required" name, each once, in that order. */
typedef struct {
    const char **keys;
    size_t count;
} key_list;

key_list demands_keys(compiler *c, const demands *d);

/* Whether an object's keys are free. `declared` is from demands_keys. */
bool demands_are_for_map(const demands *d, key_list declared);
bool demands_allow_key(compiler *c, const demands *d, const char *key);

/* values.c - the rules of a value: settles its unions, then offers each type that is left. */
#include "text/grammar/values.h"

#include <string.h>

#include "text/argument.h"

/* What a keyword constrains, and whether there are rules for it. The keywords that are not here
 * either apply to every value or are mere notes. */
static const struct {
    const char *name;
    unsigned types;
    enum { NEVER, UNLESS_LISTED } enforced; /* "listed": among the values of enum or const */
} keywords[] = {
    {"if", JSON_ANY, NEVER},
    {"$dynamicRef", JSON_ANY, NEVER},
    {"$recursiveRef", JSON_ANY, NEVER},
    {"multipleOf", JSON_NUMBER, NEVER},
    {"contains", JSON_ARRAY, NEVER},
    {"unevaluatedItems", JSON_ARRAY, NEVER},
    {"dependencies", JSON_OBJECT, NEVER},
    {"dependentRequired", JSON_OBJECT, NEVER},
    {"dependentSchemas", JSON_OBJECT, NEVER},
    {"patternProperties", JSON_OBJECT, NEVER},
    {"unevaluatedProperties", JSON_OBJECT, NEVER},
    {"items", JSON_ARRAY, UNLESS_LISTED},
    {"prefixItems", JSON_ARRAY, UNLESS_LISTED},
    {"minItems", JSON_ARRAY, UNLESS_LISTED},
    {"maxItems", JSON_ARRAY, UNLESS_LISTED},
    {"uniqueItems", JSON_ARRAY, UNLESS_LISTED},
    {"properties", JSON_OBJECT, UNLESS_LISTED},
    {"additionalProperties", JSON_OBJECT, UNLESS_LISTED},
    {"propertyNames", JSON_OBJECT, UNLESS_LISTED},
    {"required", JSON_OBJECT, UNLESS_LISTED},
    {"minProperties", JSON_OBJECT, UNLESS_LISTED},
    {"maxProperties", JSON_OBJECT, UNLESS_LISTED},
};

static void check_keywords(compiler *c, const demands *d, unsigned types, bool listed)
{
    job_spend(c->b->job, COUNT_OF(keywords) * d->count);
    for (size_t i = 0; i < COUNT_OF(keywords); i++)
        if (keywords[i].types & types && (listed || keywords[i].enforced == NEVER) &&
            demands_find(d, keywords[i].name))
            cannot_enforce(c, keywords[i].name);
}

static bool within_limits(compiler *c, const demands *d, json_object *value)
{
    long double number;
    job_spend(c->b->job, 4 * d->count);
    if (exact_number(value, &number)) {
        bound low = demands_bound(c, d, false), high = demands_bound(c, d, true);
        return (low.exclusive ? number > low.value : number >= low.value) &&
               (high.exclusive ? number < high.value : number <= high.value);
    }
    if (type_of_value(value) != JSON_STRING)
        return true;
    count_limits limits = demands_counts(c, d, "minLength", "maxLength");
    slice bytes = slice_of_string(value);
    size_t length = 0;
    job_spend(c->b->job, bytes.length / 16);
    for (size_t at = 0; at < bytes.length; at++)
        length += (bytes.data[at] & 0xC0) != 0x80;
    return length >= limits.least && length <= limits.most && string_fits_patterns(c, d, bytes);
}

/* Whether the reply parser would read a text in <parameter> tags as the value that it spells. */
static bool reads_back(compiler *c, slice text, bool raw)
{
    buffer json = {0};
    bool changes =
        raw && c->misread_types && argument_as_json(text, c->misread_types | JSON_STRING, &json);
    buffer_free(&json);
    return !changes && !breaks_guard(c->b, text);
}

static rule *listed_values(compiler *c, const demands *d, value_list listed, unsigned types,
                           spelling how)
{
    slice *texts = JOB_NEW(c->b->job, slice, listed.count);
    size_t count = 0;
    unsigned types_used = 0;
    if (how == AS_PARAMETERS) {
        cannot_enforce(c, demands_find(d, "enum") ? "enum" : "const");
        return object_body(c, d, true);
    }
    for (size_t i = 0; i < listed.count; i++) {
        json_object *value = listed.values[i];
        unsigned type = type_of_value(value);
        if (!(type & types) || !within_limits(c, d, value) || !value_avoids_rivals(c, d, value))
            continue;
        bool raw = how == AS_VALUE && type == JSON_STRING;
        texts[count] = raw ? slice_of_string(value) : value_as_json(value);
        job_spend(c->b->job, texts[count].length / 4);
        if (may_be_clipped(value) || !reads_back(c, texts[count], raw))
            cannot_enforce(c, demands_find(d, "enum") ? "enum" : "const");
        count += raw || json_is_valid(texts[count]);
        types_used |= type;
    }
    check_keywords(c, d, types_used, true);
    return rule_one_of(c->b, texts, count, c->b->end);
}

static rule *string_body(compiler *c, const demands *d, bool quoted)
{
    builder *b = c->b;
    rule *inside = string_characters(c, d, quoted);
    return quoted ? rule_text(b, "\"", rule_once(b, inside, rule_text(b, "\"", b->end))) : inside;
}

static rule *typed_values(compiler *c, const demands *d, unsigned types, spelling how)
{
    builder *b = c->b;
    rule *any = NULL;
    check_keywords(c, d, types, false);
    if (types & JSON_NULL)
        any = rule_text(b, "null", b->end);
    if (types & JSON_BOOLEAN)
        any = rule_either(b, any, rule_one_of(b, (slice[]){{"true", 4}, {"false", 5}}, 2, b->end));
    if (types & JSON_NUMBER)
        any = rule_either(b, any,
                          rule_number(b, !(types & JSON_FRACTION), demands_bound(c, d, false),
                                      demands_bound(c, d, true), b->end));
    if (types & JSON_STRING)
        any = rule_either(b, any, string_body(c, d, how != AS_VALUE));
    if (types & JSON_ARRAY)
        any = rule_either(b, any, array_body(c, d));
    if (types & JSON_OBJECT)
        any = rule_either(b, any, object_body(c, d, how == AS_PARAMETERS));
    return any;
}

/* A schema that names no type but describes members or items means an object or an array. */
static unsigned implied_types(const demands *d, spelling how)
{
    if (demands_find(d, "properties") || demands_find(d, "required"))
        return JSON_OBJECT;
    if (demands_find(d, "items") || demands_find(d, "prefixItems"))
        return JSON_ARRAY;
    /* The reply parser would read any other untyped value as a string. */
    return how == AS_VALUE ? JSON_STRING | JSON_ARRAY | JSON_OBJECT : JSON_ANY;
}

static rule *settled_body(compiler *c, const demands *d, spelling how)
{
    static const unsigned spellable[] = {[AS_JSON] = JSON_ANY,
                                         [AS_JSON_OBJECT] = JSON_OBJECT,
                                         [AS_JSON_KEY] = JSON_STRING,
                                         [AS_PARAMETERS] = JSON_OBJECT,
                                         [AS_VALUE] = JSON_ANY};
    unsigned types = demands_types(d) & spellable[how];
    unsigned readable = how == AS_VALUE ? c->read_types | JSON_STRING : JSON_ANY;
    value_list listed;
    if (types && demands_values(c, d, &listed))
        return listed_values(c, d, listed, types & readable, how);
    if (types == JSON_ANY)
        types = implied_types(d, how);
    return typed_values(c, d, types_despite_rivals(c, d, types & readable), how);
}

static rule *union_body(compiler *c, const demands *d, spelling how)
{
    if (d->impossible)
        return NULL;
    bool exclusive;
    json_object *branches = demands_union(d, &exclusive);
    const branch_index *index = branches && exclusive ? index_branches(c, branches) : NULL;
    job_enter(c->b->job);
    rule *any = branches ? NULL : settled_body(c, d, how);
    for (size_t i = 0; i < items_in(branches); i++) {
        demands chosen = demands_branch(c, d, i);
        if (index)
            add_rival_branches(c, &chosen, index, i, how);
        any = rule_either(c->b, any, union_body(c, &chosen, how));
    }
    job_leave(c->b->job);
    return any;
}

static size_t number_demands(compiler *c, const demands *d, spelling how)
{
    uint64_t *key = JOB_NEW(c->b->job, uint64_t, d->count + 1);
    for (size_t i = 0; i < d->count; i++)
        key[i] = (uintptr_t)d->items[i].schema;
    key[d->count] = how == AS_VALUE ? how | c->read_types << 8 | c->misread_types << 16 : how;
    int32_t number = intern(&c->seen, key, (d->count + 1) * sizeof *key);
    if (number < 0)
        job_fail(c->b->job, "out of memory");
    return (size_t)number;
}

/* The same demands get the same body, which is what lets a schema refer to itself. */
rule *value_body(compiler *c, const demands *d, spelling how)
{
    if (d->impossible)
        return NULL;
    size_t known = c->seen.count, number = number_demands(c, d, how);
    if (number < known)
        return c->bodies[number];
    rule *body = rule_later(c->b);
    c->bodies = job_grow(c->b->job, c->bodies, known, sizeof(rule *));
    c->bodies[number] = body;
    body->next = union_body(c, d, how);
    c->bodies[number] = body->next;
    return body->next;
}

rule *schema_body(compiler *c, spelling how)
{
    demands d = {0};
    demands_add(c, &d, c->root);
    return value_body(c, &d, how);
}

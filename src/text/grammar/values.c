/* values.c - the rules of a value: settles its unions, then offers each type that is left. */
#include "text/grammar/values.h"

#include <string.h>

#include "text/argument.h"

/* The only function here that takes demands with unions left. */
static rule *value_body(compiler *c, const demands *d, spelling how);

/* ---- Arrays and objects */

/* A JSON token, and the white space that may follow it. */
static rule *token(builder *b, const char *text, rule *next)
{
    return rule_text(b, text, rule_space(b, next));
}

static rule *spaced(builder *b, rule *body, rule *next)
{
    return rule_once(b, body, rule_space(b, next));
}

/* Elements between commas and then `close`. The last of the `count` bodies is for all the rest. */
static rule *elements(builder *b, rule **bodies, size_t count, count_limits limits, rule *close)
{
    uint32_t distinct = (uint32_t)MIN(count, limits.most);
    if (limits.least > limits.most)
        return NULL;
    uint32_t least = limits.least - MIN(limits.least, distinct);
    uint32_t most = limits.most == UNBOUNDED ? UNBOUNDED : limits.most - distinct;
    rule *another = token(b, ",", spaced(b, bodies[count - 1], b->end));
    rule *rest = rule_repeat(b, another, least, most, close);
    for (uint32_t i = distinct; i--;) {
        rest = spaced(b, bodies[i], rest);
        rest = rule_either(b, i ? token(b, ",", rest) : rest, i >= limits.least ? close : NULL);
    }
    return rest;
}

static rule *array_body(compiler *c, const demands *d)
{
    builder *b = c->b;
    count_limits limits = demands_counts(c, d, "minItems", "maxItems");
    size_t count = 1;
    EACH_DEMAND(it, d) {
        count = MAX(count, 1 + items_in(member_of(it->schema, "prefixItems")));
        count = MAX(count, 1 + items_in(member_of(it->schema, "items")));
        if (member_is_true(it->schema, "uniqueItems") && limits.most > 1)
            cannot_enforce(c, "uniqueItems");
    }
    rule **bodies = JOB_NEW(b->job, rule *, count);
    for (size_t i = 0; i < count; i++) {
        demands item = demands_on_item(c, d, i);
        bodies[i] = value_body(c, &item, AS_JSON);
    }
    return token(b, "[", elements(b, bodies, count, limits, rule_text(b, "]", b->end)));
}

/* Keys may repeat, so only the first member is sure to count. */
static rule *map_members(compiler *c, const demands *d, count_limits limits, rule *close)
{
    builder *b = c->b;
    if (limits.least > 1)
        cannot_enforce(c, "minProperties");
    demands name = {0}, member = demands_on_member(c, d, NULL);
    EACH_DEMAND(it, d)
        demands_add(c, &name, member_of(it->schema, "propertyNames"));
    rule *value = token(b, ":", value_body(c, &member, AS_JSON));
    rule *pair = spaced(b, value_body(c, &name, AS_JSON_KEY), value);
    return elements(b, &pair, 1, limits, close);
}

static rule *json_member(compiler *c, const char *key, const demands *member, rule *next)
{
    builder *b = c->b;
    rule *value = spaced(b, value_body(c, member, AS_JSON), next);
    return rule_quoted(b, key, rule_space(b, token(b, ":", value)));
}

/* The types that a raw string must not look like, lest it reach the client as a value that does not
 * fit. No harm comes of that if anything fits, or if it is a null that this very member allows. */
static unsigned misread_types(const compiler *c, const demands *d, const demands *member)
{
    bool has_union = demands_find(d, "anyOf") || demands_find(d, "oneOf");
    if (has_union)
        return c->read_types;
    return member->count ? c->read_types & ~(unsigned)JSON_NULL : 0;
}

/* As the reply parser does, it bears with a missing </parameter>. */
static rule *parameter(compiler *c, const demands *d, const char *key, const demands *member,
                       rule *next)
{
    builder *b = c->b;
    if (!is_label(key)) {
        cannot_enforce(c, "properties");
        return NULL;
    }
    c->read_types = argument_types(schema_member_types(c->root, key));
    c->misread_types = misread_types(c, d, member);
    rule *close = rule_either(b, rule_text(b, TAG_PARAMETER_END "\n", next), next);
    rule *value = rule_once(b, value_body(c, member, AS_VALUE), rule_text(b, "\n", close));
    rule *line = rule_text(b, "\n", value);
    if (line)
        line->guard = b->guard;
    return rule_text(b, TAG_PARAMETER, rule_text(b, key, rule_text(b, ">", line)));
}

static bool limits_names(const demands *d)
{
    EACH_DEMAND(it, d) {
        json_object *names = member_of(it->schema, "propertyNames");
        bool is_any_string =
            !strcmp(member_text(names, "type"), "string") && !first_member(names)->next;
        if (names && !is_any_string)
            return true;
    }
    return false;
}

/* From each key on there are two ways: with no member written yet, and with a comma due. */
static rule *declared_members(compiler *c, const demands *d, key_list declared, count_limits limits,
                              bool as_parameters, rule *close)
{
    builder *b = c->b;
    rule *first = limits.least ? NULL : close, *later = close;
    size_t n_required = 0;
    for (size_t i = declared.count; i--;) {
        const char *key = declared.keys[i];
        demands member = demands_on_member(c, d, key);
        rule *written = as_parameters ? parameter(c, d, key, &member, later)
                                      : json_member(c, key, &member, later);
        bool required = demands_require(c, d, key);
        first = rule_either(b, written, required ? NULL : first);
        later = rule_either(b, as_parameters ? written : token(b, ",", written),
                            required ? NULL : later);
        n_required += required;
    }
    if (limits.least > MAX(n_required, 1))
        cannot_enforce(c, "minProperties");
    if (limits.most < declared.count)
        cannot_enforce(c, "maxProperties");
    if (declared.count && limits_names(d))
        cannot_enforce(c, "propertyNames");
    return first;
}

static rule *object_body(compiler *c, const demands *d, bool as_parameters)
{
    builder *b = c->b;
    key_list declared = demands_keys(c, d);
    count_limits limits = demands_counts(c, d, "minProperties", "maxProperties");
    bool has_free_keys = !declared.count && demands_find(d, "additionalProperties") &&
                         !demands_on_member(c, d, NULL).impossible;
    if (as_parameters && has_free_keys)
        cannot_enforce(c, "additionalProperties");
    if (as_parameters)
        return declared_members(c, d, declared, limits, true, b->end);
    rule *close = rule_text(b, "}", b->end);
    return token(b, "{",
                 demands_are_for_map(d, declared)
                     ? map_members(c, d, limits, close)
                     : declared_members(c, d, declared, limits, false, close));
}

/* ---- Any value */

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
static rule *value_body(compiler *c, const demands *d, spelling how)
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

/* containers.c - the rules of arrays and objects. */
#include <string.h>

#include "text/argument.h"
#include "text/grammar/values.h"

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

rule *array_body(compiler *c, const demands *d)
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

typedef struct {
    const char **keys;
    size_t count;
} key_list;

static void add_key(compiler *c, key_list *list, const char *key)
{
    job_spend(c->b->job, 1 + list->count / 4);
    for (size_t i = 0; i < list->count; i++)
        if (!strcmp(key, list->keys[i]))
            return;
    list->keys = job_grow(c->b->job, list->keys, list->count, sizeof *list->keys);
    list->keys[list->count++] = key;
}

static key_list declared_keys(compiler *c, const demands *d)
{
    key_list list = {0};
    EACH_DEMAND(it, d)
        for (const member_link *m = first_member(member_of(it->schema, "properties")); m;
             m = m->next)
            add_key(c, &list, member_key(m));
    EACH_DEMAND(it, d) {
        json_object *required = member_of(it->schema, "required");
        for (size_t i = 0; i < items_in(required); i++)
            add_key(c, &list, text_of(item_of(required, i)));
    }
    return list;
}

/* An empty "properties" means no members, unless others are invited in so many words. */
static bool is_map(const demands *d, key_list declared)
{
    return !declared.count &&
           (!demands_find(d, "properties") || demands_find(d, "additionalProperties"));
}

bool object_may_have(compiler *c, const demands *d, const char *key)
{
    key_list declared = declared_keys(c, d);
    for (size_t i = 0; i < declared.count; i++)
        if (!strcmp(key, declared.keys[i]))
            return true;
    return is_map(d, declared);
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

rule *object_body(compiler *c, const demands *d, bool as_parameters)
{
    builder *b = c->b;
    key_list declared = declared_keys(c, d);
    count_limits limits = demands_counts(c, d, "minProperties", "maxProperties");
    bool has_free_keys = !declared.count && demands_find(d, "additionalProperties") &&
                         !demands_on_member(c, d, NULL).impossible;
    if (as_parameters && has_free_keys)
        cannot_enforce(c, "additionalProperties");
    if (as_parameters)
        return declared_members(c, d, declared, limits, true, b->end);
    rule *close = rule_text(b, "}", b->end);
    return token(b, "{",
                 is_map(d, declared) ? map_members(c, d, limits, close)
                                     : declared_members(c, d, declared, limits, false, close));
}

#include "text/grammar/demands.h"

#include <math.h>
#include <string.h>

enum { ANY_OF, ONE_OF };
static const char *const unions[] = {[ANY_OF] = "anyOf", [ONE_OF] = "oneOf"};

void cannot_enforce(compiler *c, const char *keyword)
{
    if (c->strict)
        job_fail(c->b->job, "cannot enforce the schema's \"%s\"", keyword);
}

void demands_add_rival(compiler *c, demands *d, json_object *schema, const char *keyword)
{
    job_spend(c->b->job, 1);
    rival *r = JOB_NEW(c->b->job, rival, 1);
    *r = (rival){schema, keyword, d->rivals};
    d->rivals = r;
}

static void append(compiler *c, demands *d, demand item)
{
    job_spend(c->b->job, 4);
    d->items = job_grow(c->b->job, d->items, d->count, sizeof item);
    d->items[d->count++] = item;
}

static bool is_type_name(json_object *name)
{
    return type_by_name(text_of(name));
}

static bool holds_reference(compiler *c, json_object *value)
{
    bool found = *member_text(value, "$ref");
    job_enter(c->b->job);
    for (const member_link *m = first_member(value); m && !found; m = m->next)
        found = holds_reference(c, member_value(m));
    for (size_t i = 0; i < items_in(value) && !found; i++)
        found = holds_reference(c, item_of(value, i));
    job_leave(c->b->job);
    return found;
}

/* A keyword whose value is of the wrong sort would otherwise be passed over in silence. */
static void check_form(compiler *c, json_object *schema)
{
    static const struct {
        const char *keyword;
        json_type type;
    } forms[] = {
        {"$ref", json_type_string},       {"allOf", json_type_array},
        {"anyOf", json_type_array},       {"oneOf", json_type_array},
        {"enum", json_type_array},        {"prefixItems", json_type_array},
        {"required", json_type_array},    {"pattern", json_type_string},
        {"properties", json_type_object},
    };
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        json_object *value = member_of(schema, forms[i].keyword);
        if (value && !json_object_is_type(value, forms[i].type))
            cannot_enforce(c, forms[i].keyword);
    }
    json_object *type = member_of(schema, "type");
    bool known = !type || is_type_name(type) || items_in(type);
    job_spend(c->b->job, items_in(type));
    for (size_t i = 0; i < items_in(type); i++)
        known &= is_type_name(item_of(type, i));
    if (!known)
        cannot_enforce(c, "type");
    json_object *required = member_of(schema, "required");
    job_spend(c->b->job, items_in(required));
    for (size_t i = 0; i < items_in(required); i++) {
        json_object *key = item_of(required, i);
        if (type_of_value(key) != JSON_STRING || !slice_is(slice_of_string(key), text_of(key)))
            cannot_enforce(c, "required");
    }
    /* References inside a schema with an address of its own start from there, not from the root. */
    if (schema != c->root && !strchr("#", *member_text(schema, "$id")) &&
        holds_reference(c, schema))
        cannot_enforce(c, "$id");
}

void demands_add(compiler *c, demands *d, json_object *schema)
{
    if (json_object_is_type(schema, json_type_boolean))
        d->impossible |= !json_object_get_boolean(schema);
    else if (schema && !json_object_is_type(schema, json_type_object) && c->strict)
        job_fail(c->b->job, "a schema must be an object or a boolean");
    job_spend(c->b->job, 8 + d->count);
    if (!first_member(schema))
        return;
    EACH_DEMAND(it, d)
        if (it->schema == schema)
            return;
    check_form(c, schema);
    append(c, d, (demand){schema, 0});
    if (member_of(schema, "not"))
        demands_add_rival(c, d, member_of(schema, "not"), "not");

    job_enter(c->b->job);
    json_object *target = schema_resolve(c->root, member_text(schema, "$ref"));
    if (!target && member_of(schema, "$ref"))
        cannot_enforce(c, "$ref");
    demands_add(c, d, target);
    json_object *all = member_of(schema, "allOf");
    for (size_t i = 0; i < items_in(all); i++)
        demands_add(c, d, item_of(all, i));
    job_leave(c->b->job);
}

/* The branches of the first union that is not settled, or NULL. */
static json_object *next_union(const demands *d, size_t *item, size_t *kind)
{
    for (*item = 0; *item < d->count; ++*item) {
        for (*kind = d->items[*item].settled; *kind < COUNT_OF(unions); ++*kind) {
            json_object *branches = member_of(d->items[*item].schema, unions[*kind]);
            if (items_in(branches))
                return branches;
        }
    }
    return NULL;
}

json_object *demands_union(const demands *d, bool *exclusive)
{
    size_t item, kind = ANY_OF;
    json_object *branches = next_union(d, &item, &kind);
    *exclusive = kind == ONE_OF;
    return branches;
}

demands demands_branch(compiler *c, const demands *d, size_t branch)
{
    size_t item = 0, kind = 0;
    json_object *branches = next_union(d, &item, &kind);
    demands chosen = {.rivals = d->rivals};
    for (size_t i = 0; i < d->count; i++)
        append(c, &chosen, i == item ? (demand){d->items[i].schema, kind + 1} : d->items[i]);
    demands_add(c, &chosen, item_of(branches, branch));
    return chosen;
}

demands demands_on_member(compiler *c, const demands *d, const char *key)
{
    demands member = {0};
    EACH_DEMAND(it, d) {
        json_object *own = key ? member_of(member_of(it->schema, "properties"), key) : NULL;
        if (own || !member_of(it->schema, "patternProperties"))
            demands_add(c, &member, own ? own : member_of(it->schema, "additionalProperties"));
    }
    return member;
}

/* Before 2020, a list under "items" was what "prefixItems" is now. */
demands demands_on_item(compiler *c, const demands *d, size_t index)
{
    demands item = {0};
    EACH_DEMAND(it, d) {
        json_object *prefix = member_of(it->schema, "prefixItems");
        json_object *rest = member_of(it->schema, "items");
        if (json_object_is_type(rest, json_type_array)) {
            prefix = rest;
            rest = member_of(it->schema, "additionalItems");
        }
        demands_add(c, &item, index < items_in(prefix) ? item_of(prefix, index) : rest);
    }
    return item;
}

json_object *demands_find(const demands *d, const char *keyword)
{
    EACH_DEMAND(it, d)
        if (member_of(it->schema, keyword))
            return member_of(it->schema, keyword);
    return NULL;
}

unsigned demands_types(const demands *d)
{
    unsigned types = d->impossible ? 0 : JSON_ANY;
    EACH_DEMAND(it, d)
        types &= schema_named_types(it->schema);
    return types;
}

bool demands_require(compiler *c, const demands *d, const char *key)
{
    EACH_DEMAND(it, d) {
        json_object *required = member_of(it->schema, "required");
        job_spend(c->b->job, 1 + items_in(required));
        for (size_t i = 0; i < items_in(required); i++)
            if (!strcmp(key, text_of(item_of(required, i))))
                return true;
    }
    return false;
}

static uint32_t count_in(compiler *c, json_object *schema, const char *keyword, uint32_t absent)
{
    double count;
    if (number_from(member_of(schema, keyword), &count) && count >= 0 && count == floor(count))
        return (uint32_t)MIN(count, UNBOUNDED);
    if (member_of(schema, keyword))
        cannot_enforce(c, keyword);
    return absent;
}

count_limits demands_counts(compiler *c, const demands *d, const char *least, const char *most)
{
    count_limits all = {0, UNBOUNDED};
    EACH_DEMAND(it, d) {
        count_limits own = {count_in(c, it->schema, least, 0),
                            count_in(c, it->schema, most, UNBOUNDED)};
        all = (count_limits){MAX(all.least, own.least), MIN(all.most, own.most)};
    }
    return all;
}

static void tighten(compiler *c, bound *b, bool upper, json_object *schema, const char *keyword,
                    bool exclusive)
{
    json_object *limit = member_of(schema, keyword);
    long double value;
    if (!exact_number(limit, &value)) {
        if (limit && !json_object_is_type(limit, json_type_boolean))
            cannot_enforce(c, keyword);
        return;
    }
    if (may_be_clipped(limit) && (value < 0) == upper)
        cannot_enforce(c, keyword);
    if (value == b->value ? exclusive : (value < b->value) == upper)
        *b = (bound){value, exclusive};
}

/* In draft 4 the exclusive keyword is a boolean that changes the other. */
bound demands_bound(compiler *c, const demands *d, bool upper)
{
    const char *inclusive = upper ? "maximum" : "minimum";
    const char *exclusive = upper ? "exclusiveMaximum" : "exclusiveMinimum";
    bound b = {upper ? INFINITY : -INFINITY, false};
    EACH_DEMAND(it, d) {
        tighten(c, &b, upper, it->schema, inclusive, member_is_true(it->schema, exclusive));
        tighten(c, &b, upper, it->schema, exclusive, true);
    }
    return b;
}

static void keep_listed(compiler *c, value_list *kept, bool first, value_list listed)
{
    if (first) {
        *kept = listed;
        return;
    }
    size_t count = 0;
    job_spend(c->b->job, kept->count * listed.count);
    for (size_t i = 0; i < kept->count; i++) {
        size_t k = 0;
        while (k < listed.count && !values_same(kept->values[i], listed.values[k]))
            k++;
        if (k < listed.count)
            kept->values[count++] = kept->values[i];
    }
    kept->count = count;
}

bool demands_values(compiler *c, const demands *d, value_list *out)
{
    int lists = 0;
    EACH_DEMAND(it, d) {
        json_object *choices = member_of(it->schema, "enum"), *only;
        size_t count = items_in(choices);
        job_spend(c->b->job, 1 + count);
        json_object **values = JOB_NEW(c->b->job, json_object *, count + 1);
        for (size_t i = 0; i < count; i++)
            values[i] = item_of(choices, i);
        if (json_object_is_type(choices, json_type_array))
            keep_listed(c, out, !lists++, (value_list){values, count});
        if (json_object_object_get_ex(it->schema, "const", &only)) {
            values[count] = only;
            keep_listed(c, out, !lists++, (value_list){values + count, 1});
        }
    }
    return lists;
}

static void add_key(compiler *c, key_list *list, const char *key)
{
    job_spend(c->b->job, 1 + list->count / 4);
    for (size_t i = 0; i < list->count; i++)
        if (!strcmp(key, list->keys[i]))
            return;
    list->keys = job_grow(c->b->job, list->keys, list->count, sizeof *list->keys);
    list->keys[list->count++] = key;
}

key_list demands_keys(compiler *c, const demands *d)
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
bool demands_are_for_map(const demands *d, key_list declared)
{
    return !declared.count &&
           (!demands_find(d, "properties") || demands_find(d, "additionalProperties"));
}

bool demands_allow_key(compiler *c, const demands *d, const char *key)
{
    key_list declared = demands_keys(c, d);
    for (size_t i = 0; i < declared.count; i++)
        if (!strcmp(key, declared.keys[i]))
            return true;
    return demands_are_for_map(d, declared);
}

/* rivals.c - `oneOf` and `not`, in the cases where a glance shows that a value cannot fit a schema:
 * by its type, by a list of values, or by a member that tells objects apart. */
#include <stdlib.h>
#include <string.h>

#include "text/grammar/values.h"

static demands demands_of(compiler *c, json_object *schema)
{
    demands d = {0};
    demands_add(c, &d, schema);
    return d;
}

/* Whether the type, and perhaps a list of values, is all that matters. */
static bool is_simple(const demands *d, bool with_values)
{
    static const char *const simple[] = {"type",        "$ref",     "allOf",    "title",
                                         "description", "default",  "examples", "$comment",
                                         "deprecated",  "readOnly", "writeOnly"};
    EACH_DEMAND(it, d) {
        for (const member_link *m = first_member(it->schema); m; m = m->next) {
            const char *keyword = member_key(m);
            bool known = with_values && (!strcmp(keyword, "enum") || !strcmp(keyword, "const"));
            for (size_t i = 0; i < COUNT_OF(simple); i++)
                known |= !strcmp(keyword, simple[i]);
            if (!known)
                return false;
        }
    }
    return true;
}

static bool rules_out(compiler *c, const demands *d, json_object *value)
{
    value_list listed;
    if (!(demands_types(d) & type_of_value(value)))
        return true;
    if (!demands_values(c, d, &listed))
        return false;
    for (size_t i = 0; i < listed.count; i++)
        if (values_same(value, listed.values[i]))
            return false;
    return true;
}

static bool are_apart(compiler *c, const demands *ours, const demands *theirs)
{
    value_list listed;
    if (!demands_values(c, ours, &listed))
        return !(demands_types(ours) & demands_types(theirs));
    for (size_t i = 0; i < listed.count; i++)
        if (!rules_out(c, theirs, listed.values[i]))
            return false;
    return true;
}

static bool member_tells_apart(compiler *c, const demands *ours, const demands *theirs,
                               const char *key)
{
    bool they_need_it = demands_require(c, theirs, key);
    if (they_need_it && !demands_allow_key(c, ours, key))
        return true;
    demands our_member = demands_on_member(c, ours, key);
    demands their_member = demands_on_member(c, theirs, key);
    return (they_need_it || demands_require(c, ours, key)) &&
           are_apart(c, &our_member, &their_member);
}

/* Tries the keys that `side`, which is one of the two, requires. */
static bool told_apart(compiler *c, const demands *ours, const demands *theirs, const demands *side)
{
    EACH_DEMAND(it, side) {
        json_object *required = member_of(it->schema, "required");
        for (size_t i = 0; i < items_in(required); i++)
            if (member_tells_apart(c, ours, theirs, text_of(item_of(required, i))))
                return true;
    }
    return false;
}

static unsigned possible_types(compiler *c, const demands *d)
{
    value_list listed;
    if (!demands_values(c, d, &listed))
        return demands_types(d);
    unsigned types = 0;
    for (size_t i = 0; i < listed.count; i++)
        types |= type_of_value(listed.values[i]);
    return types & demands_types(d);
}

unsigned types_despite_rivals(compiler *c, const demands *d, unsigned types)
{
    for (const rival *r = d->rivals; r; r = r->next) {
        demands theirs = demands_of(c, r->schema);
        unsigned shared = types & possible_types(c, &theirs);
        if (shared & JSON_OBJECT &&
            (told_apart(c, d, &theirs, d) || told_apart(c, d, &theirs, &theirs)))
            shared &= ~(unsigned)JSON_OBJECT;
        /* The rules for numbers cannot leave out the whole ones. */
        if (is_simple(&theirs, false) &&
            !(shared & JSON_INTEGER && types & ~shared & JSON_FRACTION))
            types &= ~shared;
        else if (shared)
            cannot_enforce(c, r->keyword);
    }
    return types;
}

bool value_avoids_rivals(compiler *c, const demands *d, json_object *value)
{
    for (const rival *r = d->rivals; r; r = r->next) {
        demands theirs = demands_of(c, r->schema);
        if (rules_out(c, &theirs, value))
            continue;
        if (is_simple(&theirs, true))
            return false;
        cannot_enforce(c, r->keyword);
    }
    return true;
}

/* ---- Large unions
 *
 * A branch's marks are hashes of the values that it lists: its own, or those of the member that
 * tells the branches apart. Two branches that have marks, and share none, exclude each other. */

typedef struct {
    uint64_t hash;
    size_t branch;
} mark;

typedef struct {
    mark *items;
    size_t count;
} mark_list;

struct branch_index {
    json_object *branches;
    const char *key;         /* of that member, or NULL */
    mark_list all, unmarked; /* `all` is sorted by hash */
};

static uint64_t hash_of(json_object *value)
{
    uint64_t hash = type_of_value(value);
    double number;
    if (number_from(value, &number) && number != 0)
        memcpy(&hash, &number, sizeof hash);
    slice text = slice_of_string(value);
    for (size_t i = 0; i < text.length; i++)
        hash = (hash ^ (uint8_t)text.data[i]) * 0x9E3779B97F4A7C15;
    return hash;
}

static bool marked_values(compiler *c, json_object *branch, const char *key, value_list *out)
{
    demands d = demands_of(c, branch);
    if (!key)
        return demands_values(c, &d, out);
    demands member = demands_on_member(c, &d, key);
    return demands_require(c, &d, key) && demands_values(c, &member, out);
}

/* A required member whose values differ between two branches, or NULL. */
static const char *telling_key(compiler *c, json_object *one, json_object *other)
{
    demands ours = demands_of(c, one), theirs = demands_of(c, other);
    value_list listed;
    EACH_DEMAND(it, &ours) {
        json_object *required = member_of(it->schema, "required");
        for (size_t i = 0; i < items_in(required); i++) {
            const char *key = text_of(item_of(required, i));
            demands our_member = demands_on_member(c, &ours, key);
            demands their_member = demands_on_member(c, &theirs, key);
            if (demands_values(c, &our_member, &listed) && are_apart(c, &our_member, &their_member))
                return key;
        }
    }
    return NULL;
}

static void add_mark(compiler *c, mark_list *list, mark m)
{
    job_spend(c->b->job, 4);
    list->items = job_grow(c->b->job, list->items, list->count, sizeof m);
    list->items[list->count++] = m;
}

static int compare_marks(const void *left, const void *right)
{
    uint64_t a = ((const mark *)left)->hash, b = ((const mark *)right)->hash;
    return (a > b) - (a < b);
}

const branch_index *index_branches(compiler *c, json_object *branches)
{
    size_t count = items_in(branches);
    branch_index *index = JOB_NEW(c->b->job, branch_index, 1);
    index->branches = branches;
    if (count > 2)
        index->key = telling_key(c, item_of(branches, count / 2), item_of(branches, count / 2 + 1));
    for (size_t i = 0; i < count; i++) {
        value_list listed = {0};
        if (!marked_values(c, item_of(branches, i), index->key, &listed))
            add_mark(c, &index->unmarked, (mark){.branch = i});
        for (size_t k = 0; k < listed.count; k++)
            add_mark(c, &index->all, (mark){.hash = hash_of(listed.values[k]), .branch = i});
    }
    if (index->all.count)
        qsort(index->all.items, index->all.count, sizeof(mark), compare_marks);
    return index;
}

/* The position of the first mark that has the hash. */
static size_t first_mark(mark_list sorted, uint64_t hash)
{
    size_t low = 0, high = sorted.count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (sorted.items[middle].hash < hash)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Of demands that require a member. With no type and nothing else to settle, that implies one. */
static bool gives_only_objects(compiler *c, const demands *d, spelling how)
{
    value_list listed;
    bool exclusive;
    return demands_types(d) == JSON_OBJECT ||
           (demands_types(d) == JSON_ANY && how != AS_JSON_KEY && !demands_union(d, &exclusive) &&
            !demands_values(c, d, &listed));
}

void add_rival_branches(compiler *c, demands *chosen, const branch_index *index, size_t branch,
                        spelling how)
{
    json_object *branches = index->branches;
    value_list listed = {0};
    bool is_marked = (!index->key || gives_only_objects(c, chosen, how)) &&
                     marked_values(c, item_of(branches, branch), index->key, &listed);
    for (size_t i = 0; i < (is_marked ? index->unmarked.count : items_in(branches)); i++) {
        size_t other = is_marked ? index->unmarked.items[i].branch : i;
        if (other != branch)
            demands_add_rival(c, chosen, item_of(branches, other), "oneOf");
    }
    for (size_t k = 0; k < listed.count; k++) {
        uint64_t hash = hash_of(listed.values[k]);
        const mark *marks = index->all.items;
        for (size_t i = first_mark(index->all, hash); i < index->all.count && marks[i].hash == hash;
             i++) {
            job_spend(c->b->job, 1);
            if (marks[i].branch != branch)
                demands_add_rival(c, chosen, item_of(branches, marks[i].branch), "oneOf");
        }
    }
}

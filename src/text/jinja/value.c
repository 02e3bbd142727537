#include "text/jinja/value.h"

#include <string.h>

#include "format/json_file.h"

value bool_value(bool truth)
{
    return (value){.kind = VALUE_BOOL, .integer = truth};
}

value integer_value(int64_t integer)
{
    return (value){.kind = VALUE_INTEGER, .integer = integer};
}

value real_value(double real)
{
    return (value){.kind = VALUE_REAL, .real = real};
}

value string_value(text string)
{
    return (value){.kind = VALUE_STRING, .string = string};
}

value list_value(list items)
{
    return (value){.kind = VALUE_LIST, .list = items};
}

static value pair_value(job *j, value first, value second)
{
    value *items = JOB_NEW(j, value, 2);
    items[0] = first;
    items[1] = second;
    return (value){.kind = VALUE_TUPLE, .list = {items, 2}};
}

value dict_value(job *j)
{
    return (value){.kind = VALUE_DICT, .dict = JOB_NEW(j, dict, 1)};
}

void list_add(job *j, list *l, value item)
{
    job_spend(j, 1);
    l->items = job_grow(j, l->items, l->count, sizeof item);
    l->items[l->count++] = item;
}

value *dict_find(job *j, const dict *d, value key)
{
    for (size_t i = 0; i < d->keys.count; i++)
        if (values_equal(j, d->keys.items[i], key))
            return &d->values.items[i];
    return NULL;
}

value *dict_find_name(job *j, const dict *d, const char *name)
{
    return dict_find(j, d, string_value(text_literal(name)));
}

void dict_set(job *j, dict *d, value key, value item)
{
    value *existing = dict_find(j, d, key);
    if (existing) {
        *existing = item;
        return;
    }
    list_add(j, &d->keys, key);
    list_add(j, &d->values, item);
}

list dict_items(job *j, const dict *d)
{
    list pairs = {0};
    for (size_t i = 0; i < d->keys.count; i++)
        list_add(j, &pairs, pair_value(j, d->keys.items[i], d->values.items[i]));
    return pairs;
}

static value container_from_json(job *j, json_object *json, text_origin origin)
{
    if (json_object_is_type(json, json_type_array)) {
        list items = {0};
        for (size_t i = 0; i < json_object_array_length(json); i++)
            list_add(j, &items, value_from_json(j, json_object_array_get_idx(json, i), origin));
        return list_value(items);
    }
    value object = dict_value(j);
    for (const member_link *m = first_member(json); m; m = m->next) {
        text key = text_import(j, slice_of(member_key(m)), origin);
        list_add(j, &object.dict->keys, string_value(key));
        list_add(j, &object.dict->values, value_from_json(j, member_value(m), origin));
    }
    return object;
}

value value_from_json(job *j, json_object *json, text_origin origin)
{
    switch (json_object_get_type(json)) {
    case json_type_null:
        return NONE;
    case json_type_boolean:
        return bool_value(json_object_get_boolean(json));
    case json_type_double:
        return real_value(json_object_get_double(json));
    case json_type_int: {
        uint64_t large = json_object_get_uint64(json);
        if (large > INT64_MAX)
            return (value){.kind = VALUE_REAL, .real = (double)large, .exact = large};
        return integer_value(json_object_get_int64(json));
    }
    case json_type_string:
        return string_value(text_import(j, slice_of_string(json), origin));
    default: {
        job_enter(j);
        value container = container_from_json(j, json, origin);
        job_leave(j);
        return container;
    }
    }
}

const char *kind_name(value v)
{
    static const char *const names[] = {
        [VALUE_UNDEFINED] = "an undefined value",
        [VALUE_NONE] = "none",
        [VALUE_BOOL] = "a boolean",
        [VALUE_INTEGER] = "an integer",
        [VALUE_REAL] = "a float",
        [VALUE_STRING] = "a string",
        [VALUE_LIST] = "a list",
        [VALUE_TUPLE] = "a tuple",
        [VALUE_DICT] = "a mapping",
        [VALUE_NAMESPACE] = "a namespace",
        [VALUE_LOOP] = "a loop",
        [VALUE_MACRO] = "a macro",
        [VALUE_FUNCTION] = "a function",
    };
    return names[v.kind];
}

bool is_integer(value v)
{
    return v.kind == VALUE_INTEGER || v.kind == VALUE_BOOL;
}

bool is_number(value v)
{
    return is_integer(v) || v.kind == VALUE_REAL;
}

bool is_list(value v)
{
    return v.kind == VALUE_LIST || v.kind == VALUE_TUPLE;
}

bool is_true(value v)
{
    if (is_number(v))
        return is_integer(v) ? v.integer != 0 : v.real != 0;
    if (is_list(v))
        return v.list.count;
    if (v.kind == VALUE_STRING)
        return v.string.length;
    if (v.kind == VALUE_DICT)
        return v.dict->keys.count;
    return v.kind != VALUE_UNDEFINED && v.kind != VALUE_NONE;
}

static bool lists_equal(job *j, list a, list b)
{
    bool equal = a.count == b.count;
    for (size_t i = 0; equal && i < a.count; i++)
        equal = values_equal(j, a.items[i], b.items[i]);
    return equal;
}

static bool dicts_equal(job *j, const dict *a, const dict *b)
{
    bool equal = a->keys.count == b->keys.count;
    for (size_t i = 0; equal && i < a->keys.count; i++) {
        const value *other = dict_find(j, b, a->keys.items[i]);
        equal = other && values_equal(j, a->values.items[i], *other);
    }
    return equal;
}

bool values_equal(job *j, value a, value b)
{
    bool equal;
    job_enter(j);
    if (is_number(a) && is_number(b))
        equal = is_integer(a) && is_integer(b) ? a.integer == b.integer
                                               : as_real(j, a) == as_real(j, b);
    else if (a.kind != b.kind)
        equal = false;
    else if (a.kind == VALUE_STRING)
        equal = a.string.length == b.string.length && !text_compare(j, a.string, b.string);
    else if (is_list(a))
        equal = lists_equal(j, a.list, b.list);
    else if (a.kind == VALUE_DICT)
        equal = dicts_equal(j, a.dict, b.dict);
    else if (a.kind == VALUE_NAMESPACE)
        equal = a.dict == b.dict;
    else
        equal = a.kind == VALUE_NONE || a.kind == VALUE_UNDEFINED;
    job_leave(j);
    return equal;
}

void fail_kind(job *j, value v, const char *wanted)
{
    if (v.kind == VALUE_UNDEFINED && v.missing)
        job_fail(j, "'%s' is undefined", v.missing);
    job_fail(j, "expected %s, not %s", wanted, kind_name(v));
}

int64_t as_integer(job *j, value v)
{
    if (!is_integer(v))
        fail_kind(j, v, "an integer");
    return v.integer;
}

double as_real(job *j, value v)
{
    if (!is_number(v))
        fail_kind(j, v, "a number");
    return is_integer(v) ? (double)v.integer : v.real;
}

text as_string(job *j, value v)
{
    if (v.kind != VALUE_STRING)
        fail_kind(j, v, "a string");
    return v.string;
}

list as_items(job *j, value v)
{
    list characters = {0};
    if (is_list(v))
        return v.list;
    if (v.kind == VALUE_DICT)
        return v.dict->keys;
    if (v.kind == VALUE_UNDEFINED)
        return characters;
    if (v.kind != VALUE_STRING)
        fail_kind(j, v, "a list, a mapping or a string");
    for (size_t at = 0; at < v.string.length;) {
        size_t start = at;
        text_next(v.string, &at);
        list_add(j, &characters, string_value(text_part(v.string, start, at)));
    }
    return characters;
}

size_t value_length(job *j, value v)
{
    return v.kind == VALUE_STRING ? text_count(j, v.string) : as_items(j, v).count;
}

static int lists_order(job *j, list a, list b)
{
    for (size_t i = 0; i < a.count && i < b.count; i++)
        if (!values_equal(j, a.items[i], b.items[i]))
            return values_order(j, a.items[i], b.items[i]);
    return (a.count > b.count) - (a.count < b.count);
}

int values_order(job *j, value a, value b)
{
    int order;
    job_enter(j);
    if (a.kind == VALUE_STRING)
        order = text_compare(j, a.string, as_string(j, b));
    else if (is_list(a) && a.kind == b.kind)
        order = lists_order(j, a.list, b.list);
    else if (is_integer(a) && is_integer(b))
        order = (a.integer > b.integer) - (a.integer < b.integer);
    else
        order = (as_real(j, a) > as_real(j, b)) - (as_real(j, a) < as_real(j, b));
    job_leave(j);
    return order;
}

/* A merge sort of positions. qsort would not do: a comparison may jump out of it. */
static void sort_positions(job *j, list keys, int sign, size_t *positions, size_t *scratch,
                           size_t count)
{
    if (count < 2)
        return;
    size_t half = count / 2;
    sort_positions(j, keys, sign, positions, scratch, half);
    sort_positions(j, keys, sign, positions + half, scratch, count - half);
    memcpy(scratch, positions, count * sizeof *scratch);
    for (size_t out = 0, left = 0, right = half; out < count; out++) {
        bool take_left =
            right == count ||
            (left < half &&
             sign * values_order(j, keys.items[scratch[left]], keys.items[scratch[right]]) <= 0);
        positions[out] = scratch[take_left ? left++ : right++];
    }
}

list sorted_by(job *j, list items, list keys, bool reverse)
{
    size_t *positions = JOB_NEW(j, size_t, 2 * items.count);
    for (size_t i = 0; i < items.count; i++)
        positions[i] = i;
    sort_positions(j, keys, reverse ? -1 : 1, positions, positions + items.count, items.count);
    list sorted = {0};
    for (size_t i = 0; i < items.count; i++)
        list_add(j, &sorted, items.items[positions[i]]);
    return sorted;
}

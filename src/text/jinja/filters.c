/* filters.c - the filters that chat templates use. Where Jinja gives a generator, these give a
 * list. */
#include <math.h>
#include <stdlib.h>

#include "text/jinja/builtins.h"

static value filter_string(value subject, const arguments *a)
{
    return string_value(value_text(a->job, subject));
}

static value filter_default(value subject, const arguments *a)
{
    bool replace = subject.kind == VALUE_UNDEFINED ||
                   (is_true(argument(a, 1, "boolean", NONE)) && !is_true(subject));
    return replace ? argument(a, 0, "default_value", string_value(text_literal(""))) : subject;
}

static value filter_length(value subject, const arguments *a)
{
    return integer_value((int64_t)value_length(a->job, subject));
}

/* A string, or a count of spaces. */
static text indentation(job *j, value width)
{
    return width.kind == VALUE_STRING
               ? width.string
               : op_multiply(j, string_value(text_literal(" ")), width).string;
}

/* transformers' own, which escapes no HTML and keeps the order of keys. */
static value filter_tojson(value subject, const arguments *a)
{
    job *j = a->job;
    value width = argument(a, 1, "indent", NONE), separators = argument(a, 2, "separators", NONE);
    text indent;
    json_style style = {.comma = text_literal(", "),
                        .colon = text_literal(": "),
                        .ascii = is_true(argument(a, 0, "ensure_ascii", NONE)),
                        .sorted = is_true(argument(a, 3, "sort_keys", NONE))};
    if (width.kind != VALUE_NONE) {
        indent = indentation(j, width);
        style.indent = &indent;
        style.comma = text_literal(",");
    }
    if (separators.kind != VALUE_NONE) {
        style.comma = as_string(j, value_get(j, separators, integer_value(0)));
        style.colon = as_string(j, value_get(j, separators, integer_value(1)));
    }
    writer w = {.job = j};
    write_json(&w, subject, &style);
    return string_value(written(&w));
}

static value filter_indent(value subject, const arguments *a)
{
    text indent = indentation(a->job, argument(a, 0, "width", integer_value(4)));
    bool first = is_true(argument(a, 1, "first", NONE));
    bool blank = is_true(argument(a, 2, "blank", NONE));
    value ended = op_add(a->job, subject, string_value(text_literal("\n")));
    list lines = string_splitlines(ended, &(arguments){.job = a->job}).list;
    writer w = {.job = a->job};
    for (size_t i = 0; i < lines.count; i++) {
        write_literal(&w, i ? "\n" : "");
        if (i ? blank || lines.items[i].string.length : first)
            write_text(&w, indent);
        write_text(&w, lines.items[i].string);
    }
    return string_value(written(&w));
}

/* NaN for what is no number. */
static double read_real(job *j, value v)
{
    if (is_number(v) || v.kind == VALUE_UNDEFINED)
        return as_real(j, v);
    if (v.kind != VALUE_STRING)
        return NAN;
    char *end;
    const char *digits = text_terminated(j, text_strip(j, v.string, NULL, BOTH_ENDS));
    double real = strtod(digits, &end);
    return end > digits && !*end ? real : NAN;
}

static value filter_float(value subject, const arguments *a)
{
    double real = read_real(a->job, subject);
    return isnan(real) ? argument(a, 0, "default", real_value(0)) : real_value(real);
}

static value filter_int(value subject, const arguments *a)
{
    if (is_integer(subject))
        return integer_value(subject.integer);
    double real = read_real(a->job, subject);
    return fabs(real) < 0x1p63 ? integer_value((int64_t)real)
                               : argument(a, 0, "default", integer_value(0));
}

static value filter_abs(value subject, const arguments *a)
{
    binary_operator *apply = as_real(a->job, subject) < 0 ? op_subtract : op_add;
    return apply(a->job, integer_value(0), subject);
}

static value filter_list(value subject, const arguments *a)
{
    return list_value(as_items(a->job, subject));
}

static value filter_items(value subject, const arguments *a)
{
    if (subject.kind == VALUE_UNDEFINED)
        return list_value((list){0});
    if (subject.kind != VALUE_DICT)
        fail_kind(a->job, subject, "a mapping");
    return list_value(dict_items(a->job, subject.dict));
}

static value filter_first(value subject, const arguments *a)
{
    return value_get(a->job, filter_list(subject, a), integer_value(0));
}

static value filter_last(value subject, const arguments *a)
{
    return value_get(a->job, filter_list(subject, a), integer_value(-1));
}

static value filter_reverse(value subject, const arguments *a)
{
    value sequence = subject.kind == VALUE_STRING ? subject : filter_list(subject, a);
    return value_slice(a->job, sequence, NONE, NONE, integer_value(-1));
}

/* Follows a path such as "function.name", or an index. None leads to the item itself. */
static value follow(job *j, value item, value path)
{
    job_spend(j, 1);
    if (path.kind != VALUE_STRING)
        return path.kind == VALUE_NONE ? item : value_get(j, item, path);
    for (size_t start = 0; start <= path.string.length;) {
        size_t dot = text_find(j, path.string, text_literal("."), start);
        size_t end = MIN(dot, path.string.length);
        value key = string_value(text_part(path.string, start, end));
        if (is_list(item))
            key = filter_int(key, &(arguments){.job = j, .positional = {&key, 1}});
        item = value_get(j, item, key);
        start = end + 1;
    }
    return item;
}

static value filter_join(value subject, const arguments *a)
{
    list items = as_items(a->job, subject);
    value separator = argument(a, 0, "d", UNDEFINED), path = argument(a, 1, "attribute", NONE);
    writer w = {.job = a->job};
    for (size_t i = 0; i < items.count; i++) {
        if (i)
            write_value(&w, separator);
        write_value(&w, follow(a->job, items.items[i], path));
    }
    return string_value(written(&w));
}

static value filter_sum(value subject, const arguments *a)
{
    list items = as_items(a->job, subject);
    value path = argument(a, 0, "attribute", NONE), sum = argument(a, 1, "start", integer_value(0));
    for (size_t i = 0; i < items.count; i++)
        sum = op_add(a->job, sum, follow(a->job, items.items[i], path));
    return sum;
}

/* What is left for another filter or a test, after `count` positional arguments. */
static arguments arguments_after(const arguments *a, size_t count)
{
    arguments rest = *a;
    rest.positional = (list){a->positional.items + count, a->positional.count - count};
    return rest;
}

/* For map and select, anything false is an empty list. */
static list items_if_any(job *j, value subject)
{
    return is_true(subject) ? as_items(j, subject) : (list){0};
}

static value filter_map(value subject, const arguments *a)
{
    list items = items_if_any(a->job, subject), results = {0};
    for (size_t i = 0; i < items.count; i++) {
        value result;
        if (a->positional.count) {
            arguments rest = arguments_after(a, 1);
            result = apply_filter(as_string(a->job, a->positional.items[0]), items.items[i], &rest);
        } else {
            result = follow(a->job, items.items[i], argument(a, 0, "attribute", NONE));
            if (result.kind == VALUE_UNDEFINED)
                result = argument(a, 0, "default", result);
        }
        list_add(a->job, &results, result);
    }
    return list_value(results);
}

/* The arguments are a path if `by_path`, then perhaps a test's name and its arguments. */
static value items_where(value subject, const arguments *a, bool by_path, bool wanted)
{
    list items = items_if_any(a->job, subject), chosen = {0};
    value path = by_path ? argument(a, 0, "", UNDEFINED) : NONE;
    for (size_t i = 0; i < items.count; i++) {
        value tested = follow(a->job, items.items[i], path);
        bool holds = is_true(tested);
        if (a->positional.count > by_path) {
            arguments rest = arguments_after(a, by_path + 1);
            holds = apply_test(as_string(a->job, a->positional.items[by_path]), tested, &rest);
        }
        if (holds == wanted)
            list_add(a->job, &chosen, items.items[i]);
    }
    return list_value(chosen);
}

static value filter_select(value subject, const arguments *a)
{
    return items_where(subject, a, false, true);
}

static value filter_reject(value subject, const arguments *a)
{
    return items_where(subject, a, false, false);
}

static value filter_selectattr(value subject, const arguments *a)
{
    return items_where(subject, a, true, true);
}

static value filter_rejectattr(value subject, const arguments *a)
{
    return items_where(subject, a, true, false);
}

/* What items are compared by. The argument at `position` says whether case matters. */
static list keys_of(list items, value path, const arguments *a, size_t position)
{
    bool fold = !is_true(argument(a, position, "case_sensitive", NONE));
    list keys = {0};
    for (size_t i = 0; i < items.count; i++) {
        value key = follow(a->job, items.items[i], path);
        list_add(a->job, &keys, fold && key.kind == VALUE_STRING ? string_lower(key, a) : key);
    }
    return keys;
}

static value filter_sort(value subject, const arguments *a)
{
    list items = as_items(a->job, subject);
    list keys = keys_of(items, argument(a, 2, "attribute", NONE), a, 1);
    return list_value(sorted_by(a->job, items, keys, is_true(argument(a, 0, "reverse", NONE))));
}

static value filter_dictsort(value subject, const arguments *a)
{
    list pairs = filter_items(subject, a).list;
    bool by_value = text_is(value_text(a->job, argument(a, 1, "by", NONE)), "value");
    list keys = keys_of(pairs, integer_value(by_value), a, 0);
    return list_value(sorted_by(a->job, pairs, keys, is_true(argument(a, 2, "reverse", NONE))));
}

static value extreme(value subject, const arguments *a, bool largest)
{
    list items = as_items(a->job, subject);
    list keys = keys_of(items, argument(a, 1, "attribute", NONE), a, 0);
    return filter_first(list_value(sorted_by(a->job, items, keys, largest)), a);
}

static value filter_min(value subject, const arguments *a)
{
    return extreme(subject, a, false);
}

static value filter_max(value subject, const arguments *a)
{
    return extreme(subject, a, true);
}

static value filter_unique(value subject, const arguments *a)
{
    list items = as_items(a->job, subject);
    list keys = keys_of(items, argument(a, 1, "attribute", NONE), a, 0);
    dict firsts = {0};
    for (size_t i = 0; i < items.count; i++)
        if (!dict_find(a->job, &firsts, keys.items[i]))
            dict_set(a->job, &firsts, keys.items[i], items.items[i]);
    return list_value(firsts.values);
}

static const builtin filters[] = {
    {"abs", filter_abs},
    {"capitalize", string_capitalize},
    {"count", filter_length},
    {"d", filter_default},
    {"default", filter_default},
    {"dictsort", filter_dictsort},
    {"first", filter_first},
    {"float", filter_float},
    {"indent", filter_indent},
    {"int", filter_int},
    {"items", filter_items},
    {"join", filter_join},
    {"last", filter_last},
    {"length", filter_length},
    {"list", filter_list},
    {"lower", string_lower},
    {"map", filter_map},
    {"max", filter_max},
    {"min", filter_min},
    {"reject", filter_reject},
    {"rejectattr", filter_rejectattr},
    {"replace", string_replace},
    {"reverse", filter_reverse},
    {"safe", filter_string},
    {"select", filter_select},
    {"selectattr", filter_selectattr},
    {"sort", filter_sort},
    {"string", filter_string},
    {"sum", filter_sum},
    {"title", string_title},
    {"tojson", filter_tojson},
    {"trim", string_strip},
    {"unique", filter_unique},
    {"upper", string_upper},
    {NULL, NULL},
};

value apply_filter(text name, value subject, const arguments *a)
{
    const builtin *filter = builtin_find(filters, name);
    if (!filter)
        job_fail(a->job, "unknown filter %s", text_terminated(a->job, name));
    job_enter(a->job);
    value result = filter->call(subject, a);
    job_leave(a->job);
    return result;
}

/* methods.c - the methods of strings and mappings. As in transformers' sandbox, none changes its
 * subject. */
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "text/jinja/builtins.h"

static value strip_ends(value subject, const arguments *a, text_ends ends)
{
    value chars = argument(a, 0, "chars", NONE);
    text set = chars.kind == VALUE_NONE ? text_literal("") : as_string(a->job, chars);
    return string_value(text_strip(a->job, value_text(a->job, subject),
                                   chars.kind == VALUE_NONE ? NULL : &set, ends));
}

value string_strip(value subject, const arguments *a)
{
    return strip_ends(subject, a, BOTH_ENDS);
}

static value string_lstrip(value subject, const arguments *a)
{
    return strip_ends(subject, a, LEFT);
}

static value string_rstrip(value subject, const arguments *a)
{
    return strip_ends(subject, a, RIGHT);
}

/* The part of a string between a method's second and third arguments. */
typedef struct {
    text text;
    int64_t start; /* in characters */
    bool exists;   /* false if it would end before it starts, when not even "" is found in it */
} window;

static int64_t position_in(const arguments *a, size_t which, int64_t length, int64_t absent)
{
    value given = argument(a, which, "", NONE);
    int64_t position = given.kind == VALUE_NONE ? absent : as_integer(a->job, given);
    return position < 0 ? MAX(position + length, 0) : position;
}

static window window_of(text t, const arguments *a)
{
    if (a->positional.count < 2)
        return (window){.text = t, .exists = true};
    int64_t length = (int64_t)text_count(a->job, t);
    int64_t start = position_in(a, 1, length, 0), end = position_in(a, 2, length, length);
    end = MIN(end, length);
    text part = text_part(t, text_offset(a->job, t, (size_t)MIN(start, end)),
                          text_offset(a->job, t, (size_t)end));
    return (window){.text = part, .start = start, .exists = start <= end};
}

static text first_string(const arguments *a)
{
    return as_string(a->job, argument(a, 0, "", UNDEFINED));
}

static bool has_affix(job *j, text t, text part, text_ends end)
{
    size_t from = end == LEFT ? 0 : t.length - part.length;
    return part.length <= t.length &&
           !text_compare(j, text_part(t, from, from + part.length), part);
}

/* The argument is a string or a tuple of them. */
static value has_at_end(text t, const arguments *a, text_ends end)
{
    window w = window_of(t, a);
    value wanted = argument(a, 0, "", UNDEFINED);
    list choices = is_list(wanted) ? wanted.list : (list){&wanted, 1};
    job_spend(a->job, choices.count);
    for (size_t i = 0; i < choices.count; i++)
        if (has_affix(a->job, w.text, as_string(a->job, choices.items[i]), end))
            return bool_value(w.exists);
    return bool_value(false);
}

static value string_startswith(value subject, const arguments *a)
{
    return has_at_end(subject.string, a, LEFT);
}

static value string_endswith(value subject, const arguments *a)
{
    return has_at_end(subject.string, a, RIGHT);
}

static value string_removeprefix(value subject, const arguments *a)
{
    text t = subject.string, part = first_string(a);
    return has_affix(a->job, t, part, LEFT) ? string_value(text_part(t, part.length, t.length))
                                            : subject;
}

static value string_removesuffix(value subject, const arguments *a)
{
    text t = subject.string, part = first_string(a);
    return has_affix(a->job, t, part, RIGHT) ? string_value(text_part(t, 0, t.length - part.length))
                                             : subject;
}

/* `most` limits the cuts, unless it is negative. */
static list split_at_spaces(job *j, text t, int64_t most)
{
    list words = {0};
    while ((t = text_strip(j, t, NULL, LEFT)).length) {
        size_t end = (int64_t)words.count == most ? t.length : 0;
        for (size_t at = end; at < t.length && !is_python_space(text_next(t, &at));)
            end = at;
        job_spend(j, end / 8);
        list_add(j, &words, string_value(text_part(t, 0, end)));
        t = text_part(t, end, t.length);
    }
    return words;
}

static list split_at(job *j, text t, text separator, int64_t most)
{
    if (!separator.length)
        job_fail(j, "a separator is empty");
    list parts = {0};
    size_t start = 0, end;
    while ((int64_t)parts.count != most && (end = text_find(j, t, separator, start)) != NOT_FOUND) {
        list_add(j, &parts, string_value(text_part(t, start, end)));
        start = end + separator.length;
    }
    list_add(j, &parts, string_value(text_part(t, start, t.length)));
    return parts;
}

static value string_split(value subject, const arguments *a)
{
    value separator = argument(a, 0, "sep", NONE);
    int64_t most = as_integer(a->job, argument(a, 1, "maxsplit", integer_value(-1)));
    return list_value(separator.kind == VALUE_NONE
                          ? split_at_spaces(a->job, subject.string, most)
                          : split_at(a->job, subject.string, as_string(a->job, separator), most));
}

static value reversed(job *j, value v)
{
    return v.kind == VALUE_NONE ? v : value_slice(j, v, NONE, NONE, integer_value(-1));
}

/* Splitting from the right is splitting the mirror image. */
static value string_rsplit(value subject, const arguments *a)
{
    value mirrored[] = {reversed(a->job, argument(a, 0, "sep", NONE)),
                        argument(a, 1, "maxsplit", integer_value(-1))};
    value parts = string_split(reversed(a->job, subject),
                               &(arguments){.job = a->job, .positional = {mirrored, 2}});
    for (size_t i = 0; i < parts.list.count; i++)
        parts.list.items[i] = reversed(a->job, parts.list.items[i]);
    return reversed(a->job, parts);
}

value string_splitlines(value subject, const arguments *a)
{
    text t = value_text(a->job, subject);
    list lines = {0};
    size_t start = 0;
    bool keeps_ends = is_true(argument(a, 0, "keepends", NONE));
    job_spend(a->job, t.length / 8);
    for (size_t at = 0; at < t.length;) {
        size_t end = at;
        int32_t c = text_next(t, &at);
        if ((c >= '\n' && c <= '\r') || (c >= 0x1C && c <= 0x1E) || c == 0x85 || c == 0x2028 ||
            c == 0x2029) {
            at += c == '\r' && at < t.length && t.data[at] == '\n';
            list_add(a->job, &lines, string_value(text_part(t, start, keeps_ends ? at : end)));
            start = at;
        }
    }
    if (start < t.length)
        list_add(a->job, &lines, string_value(text_part(t, start, t.length)));
    return list_value(lines);
}

static value joined(job *j, list parts, text separator)
{
    writer w = {.job = j};
    job_spend(j, parts.count);
    for (size_t i = 0; i < parts.count; i++) {
        if (i)
            write_text(&w, separator);
        write_text(&w, as_string(j, parts.items[i]));
    }
    return string_value(written(&w));
}

static value string_join(value subject, const arguments *a)
{
    return joined(a->job, as_items(a->job, argument(a, 0, "", UNDEFINED)), subject.string);
}

value string_replace(value subject, const arguments *a)
{
    text old = as_string(a->job, argument(a, 0, "old", UNDEFINED));
    text replacement = as_string(a->job, argument(a, 1, "new", UNDEFINED));
    int64_t most = as_integer(a->job, argument(a, 2, "count", integer_value(-1)));
    return joined(a->job, split_at(a->job, value_text(a->job, subject), old, most), replacement);
}

/* The byte offset of the first or the last `part`, or NOT_FOUND. */
static size_t search_from(job *j, text t, text part, text_ends end)
{
    return end == LEFT ? text_find(j, t, part, 0) : text_find_last(j, t, part);
}

static value position_of(value subject, const arguments *a, text_ends end)
{
    window w = window_of(subject.string, a);
    size_t at = search_from(a->job, w.text, first_string(a), end);
    if (at == NOT_FOUND || !w.exists)
        return integer_value(-1);
    return integer_value(w.start + (int64_t)text_count(a->job, text_part(w.text, 0, at)));
}

static value string_find(value subject, const arguments *a)
{
    return position_of(subject, a, LEFT);
}

static value string_rfind(value subject, const arguments *a)
{
    return position_of(subject, a, RIGHT);
}

static value sure_position_of(value subject, const arguments *a, text_ends end)
{
    value position = position_of(subject, a, end);
    if (position.integer < 0)
        job_fail(a->job, "the substring is not found");
    return position;
}

static value string_index(value subject, const arguments *a)
{
    return sure_position_of(subject, a, LEFT);
}

static value string_rindex(value subject, const arguments *a)
{
    return sure_position_of(subject, a, RIGHT);
}

static value partitioned(text t, const arguments *a, text_ends end)
{
    text separator = first_string(a);
    if (!separator.length)
        job_fail(a->job, "a separator is empty");
    size_t at = search_from(a->job, t, separator, end);
    size_t from = at != NOT_FOUND ? at : end == LEFT ? t.length : 0;
    size_t cuts[] = {0, from, at == NOT_FOUND ? from : from + separator.length, t.length};
    value parts = {.kind = VALUE_TUPLE, .list = {0}};
    for (size_t i = 1; i < COUNT_OF(cuts); i++)
        list_add(a->job, &parts.list, string_value(text_part(t, cuts[i - 1], cuts[i])));
    return parts;
}

static value string_partition(value subject, const arguments *a)
{
    return partitioned(subject.string, a, LEFT);
}

static value string_rpartition(value subject, const arguments *a)
{
    return partitioned(subject.string, a, RIGHT);
}

static value string_count(value subject, const arguments *a)
{
    window w = window_of(subject.string, a);
    text part = first_string(a);
    size_t count =
        part.length ? split_at(a->job, w.text, part, -1).count - 1 : text_count(a->job, w.text) + 1;
    return integer_value(w.exists ? (int64_t)count : 0);
}

/* Sets of Unicode's general categories, and a bit for Python's white space. */
#define CATEGORY(name) (1u << UTF8PROC_CATEGORY_##name)
#define CASED (CATEGORY(LU) | CATEGORY(LL) | CATEGORY(LT))
#define LETTERS (CASED | CATEGORY(LM) | CATEGORY(LO))
#define SPACES (1u << 31)

/* Whether, of the characters in `among`, there are some and all are in `wanted`. */
static value consists_of(value subject, const arguments *a, uint32_t wanted, uint32_t among)
{
    uint32_t seen = 0;
    job_spend(a->job, subject.string.length / 8);
    for (size_t at = 0; at < subject.string.length;) {
        int32_t c = text_next(subject.string, &at);
        seen |= among & (is_python_space(c) ? SPACES : 1u << utf8proc_category(c));
    }
    return bool_value(seen && !(seen & ~wanted));
}

static value string_isalpha(value subject, const arguments *a)
{
    return consists_of(subject, a, LETTERS, UINT32_MAX);
}

static value string_isalnum(value subject, const arguments *a)
{
    return consists_of(subject, a, LETTERS | CATEGORY(ND) | CATEGORY(NL) | CATEGORY(NO),
                       UINT32_MAX);
}

static value string_isdecimal(value subject, const arguments *a)
{
    return consists_of(subject, a, CATEGORY(ND), UINT32_MAX);
}

static value string_isspace(value subject, const arguments *a)
{
    return consists_of(subject, a, SPACES, UINT32_MAX);
}

static value string_islower(value subject, const arguments *a)
{
    return consists_of(subject, a, CATEGORY(LL), CASED);
}

static value string_isupper(value subject, const arguments *a)
{
    return consists_of(subject, a, CATEGORY(LU), CASED);
}

/* Fills `ends` of the string, after its first `kept` bytes, up to the width in the first argument.
 */
static value padded(text t, const arguments *a, text fill, text_ends ends, size_t kept)
{
    int64_t width = as_integer(a->job, argument(a, 0, "", UNDEFINED));
    int64_t length = (int64_t)text_count(a->job, t), lack = MAX(width, length) - length;
    int64_t before = ends == LEFT ? lack : ends == RIGHT ? 0 : lack / 2 + (lack & width & 1);
    if (text_count(a->job, fill) != 1)
        job_fail(a->job, "the fill must be one character");
    job_spend(a->job, (size_t)lack);
    writer w = {.job = a->job};
    write_text(&w, text_part(t, 0, kept));
    for (int64_t i = 0; i <= lack; i++)
        write_text(&w, i == before ? text_part(t, kept, t.length) : fill);
    return string_value(written(&w));
}

static value justified(value subject, const arguments *a, text_ends ends)
{
    text fill = as_string(a->job, argument(a, 1, "", string_value(text_literal(" "))));
    return padded(subject.string, a, fill, ends, 0);
}

static value string_ljust(value subject, const arguments *a)
{
    return justified(subject, a, RIGHT);
}

static value string_rjust(value subject, const arguments *a)
{
    return justified(subject, a, LEFT);
}

static value string_center(value subject, const arguments *a)
{
    return justified(subject, a, BOTH_ENDS);
}

static value string_zfill(value subject, const arguments *a)
{
    text t = subject.string;
    bool is_signed = t.length && (t.data[0] == '-' || t.data[0] == '+');
    return padded(t, a, text_literal("0"), LEFT, is_signed);
}

typedef enum { CASE_LOWER, CASE_UPPER, CASE_SENTENCE, CASE_TITLE } letter_case;

static value recased(job *j, value subject, letter_case wanted)
{
    text t = value_text(j, subject);
    writer w = {.job = j};
    bool in_word = false;
    job_spend(j, t.length / 2);
    for (size_t at = 0; at < t.length;) {
        size_t start = at;
        int32_t c = text_next(t, &at);
        bool upper = wanted == CASE_UPPER || (wanted == CASE_SENTENCE && !start) ||
                     (wanted == CASE_TITLE && !in_word);
        write_char(&w, upper ? utf8proc_toupper(c) : utf8proc_tolower(c),
                   t.origins ? t.origins[start] : ORIGIN_TEMPLATE);
        in_word = utf8proc_toupper(c) != utf8proc_tolower(c);
    }
    return string_value(written(&w));
}

value string_lower(value subject, const arguments *a)
{
    return recased(a->job, subject, CASE_LOWER);
}

value string_upper(value subject, const arguments *a)
{
    return recased(a->job, subject, CASE_UPPER);
}

value string_capitalize(value subject, const arguments *a)
{
    return recased(a->job, subject, CASE_SENTENCE);
}

value string_title(value subject, const arguments *a)
{
    return recased(a->job, subject, CASE_TITLE);
}

/* The argument that a field stands for. `next` counts the fields that are empty. */
static value field_value(const arguments *a, text field, size_t *next)
{
    const char *name = text_terminated(a->job, field);
    bool is_position = strspn(name, "0123456789") == field.length;
    size_t position = !is_position ? SIZE_MAX : field.length ? strtoull(name, NULL, 10) : (*next)++;
    const value *found = find_argument(a, position, name);
    if (!found)
        job_fail(a->job, "format takes only {}, {0} and {name} fields, with an argument for each");
    return *found;
}

static value string_format(value subject, const arguments *a)
{
    text t = subject.string;
    writer w = {.job = a->job};
    job_spend(a->job, t.length / 2);
    for (size_t at = 0, next = 0; at < t.length; at++) {
        char c = t.data[at];
        bool is_brace = c == '{' || c == '}';
        if (!is_brace || (at + 1 < t.length && t.data[at + 1] == c)) {
            write_text(&w, text_part(t, at, at + 1));
            at += is_brace;
            continue;
        }
        size_t end = text_find(a->job, t, text_literal("}"), at);
        if (end == NOT_FOUND || end == at)
            job_fail(a->job, "a brace in a format has no partner");
        write_value(&w, field_value(a, text_part(t, at + 1, end), &next));
        at = end;
    }
    return string_value(written(&w));
}

static const builtin string_methods[] = {
    {"capitalize", string_capitalize},
    {"center", string_center},
    {"count", string_count},
    {"endswith", string_endswith},
    {"find", string_find},
    {"format", string_format},
    {"index", string_index},
    {"isalnum", string_isalnum},
    {"isalpha", string_isalpha},
    {"isdecimal", string_isdecimal},
    {"isdigit", string_isdecimal},
    {"islower", string_islower},
    {"isspace", string_isspace},
    {"isupper", string_isupper},
    {"join", string_join},
    {"ljust", string_ljust},
    {"lower", string_lower},
    {"lstrip", string_lstrip},
    {"partition", string_partition},
    {"removeprefix", string_removeprefix},
    {"removesuffix", string_removesuffix},
    {"replace", string_replace},
    {"rfind", string_rfind},
    {"rindex", string_rindex},
    {"rjust", string_rjust},
    {"rpartition", string_rpartition},
    {"rsplit", string_rsplit},
    {"rstrip", string_rstrip},
    {"split", string_split},
    {"splitlines", string_splitlines},
    {"startswith", string_startswith},
    {"strip", string_strip},
    {"title", string_title},
    {"upper", string_upper},
    {"zfill", string_zfill},
    {NULL, NULL},
};

static value mapping_get(value subject, const arguments *a)
{
    const value *found = dict_find(a->job, subject.dict, argument(a, 0, "", UNDEFINED));
    return found ? *found : argument(a, 1, "", NONE);
}

static value mapping_items(value subject, const arguments *a)
{
    return list_value(dict_items(a->job, subject.dict));
}

static value mapping_keys(value subject, const arguments *a)
{
    (void)a;
    return list_value(subject.dict->keys);
}

static value mapping_values(value subject, const arguments *a)
{
    (void)a;
    return list_value(subject.dict->values);
}

static const builtin mapping_methods[] = {
    {"get", mapping_get},   {"items", mapping_items},
    {"keys", mapping_keys}, {"values", mapping_values},
    {NULL, NULL},
};

const builtin *method_find(value subject, const char *name)
{
    if (subject.kind == VALUE_STRING)
        return builtin_find(string_methods, text_literal(name));
    return subject.kind == VALUE_DICT ? builtin_find(mapping_methods, text_literal(name)) : NULL;
}

/* pattern.c - reads a schema's regular expression.
 *
 * It knows ECMAScript's characters, classes, groups, alternatives, counts, anchors and look-ahead.
 * Look-behind, back references, \b and \p are refused. */
#include "text/grammar/pattern.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

enum { MAX_COUNT = 1000000, MAX_GROUP_DEPTH = 50 };

typedef struct {
    job *job;
    const char *at;
    bool refused;
    int depth;
} reader;

static const struct {
    char letter;
    char_range ranges[12]; /* up to one that ends at 0 */
} classes[] = {
    {'d', {{'0', '9'}}},
    {'w', {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}}},
    {'s',
     {{'\t', '\r'},
      {' ', ' '},
      {0xA0, 0xA0},
      {0x1680, 0x1680},
      {0x2000, 0x200A},
      {0x2028, 0x2029},
      {0x202F, 0x202F},
      {0x205F, 0x205F},
      {0x3000, 0x3000},
      {0xFEFF, 0xFEFF}}},
};

/* Also ends the reading. */
static void refuse(reader *r)
{
    r->refused = true;
    r->at = "";
}

static bool takes(reader *r, const char *text)
{
    bool found = !strncmp(r->at, text, strlen(text));
    r->at += found ? strlen(text) : 0;
    return found;
}

static void add_range(reader *r, char_set *set, int32_t first, int32_t last)
{
    job_spend(r->job, 16);
    set->ranges = job_grow(r->job, set->ranges, set->count, sizeof *set->ranges);
    set->ranges[set->count++] = (char_range){first, last};
}

static int compare_ranges(const void *a, const void *b)
{
    return ((const char_range *)a)->first - ((const char_range *)b)->first;
}

static void add_complement(reader *r, char_set *set, char_set of)
{
    int32_t next = 0;
    if (of.count)
        qsort(of.ranges, of.count, sizeof *of.ranges, compare_ranges);
    for (size_t i = 0; i < of.count; i++) {
        if (next < of.ranges[i].first)
            add_range(r, set, next, of.ranges[i].first - 1);
        next = MAX(next, of.ranges[i].last + 1);
    }
    add_range(r, set, next, LAST_CHAR);
}

/* Adds \d, \W and the like, if one is next. */
static bool read_class_escape(reader *r, char_set *set)
{
    for (size_t i = 0; i < COUNT_OF(classes) && r->at[0] == '\\'; i++) {
        if (tolower((uint8_t)r->at[1]) != classes[i].letter)
            continue;
        bool negated = r->at[1] != classes[i].letter;
        char_set others = {0};
        for (const char_range *range = classes[i].ranges; range->last; range++)
            add_range(r, negated ? &others : set, range->first, range->last);
        if (negated)
            add_complement(r, set, others);
        r->at += 2;
        return true;
    }
    return false;
}

static int32_t read_hex(reader *r, size_t count)
{
    char digits[5] = {0};
    if (strspn(r->at, "0123456789abcdefABCDEF") < count)
        return -1;
    memcpy(digits, r->at, count);
    r->at += count;
    return (int32_t)strtol(digits, NULL, 16);
}

static int32_t read_char(reader *r)
{
    static const char letters[] = "tnvfr"; /* U+0009 to U+000D */
    bool escaped = takes(r, "\\");
    int32_t c = -1;
    if (*r->at)
        r->at += MAX(utf8proc_iterate((const uint8_t *)r->at, -1, &c), 0);
    if (escaped && (c == 'x' || c == 'u'))
        c = read_hex(r, c == 'x' ? 2 : 4);
    else if (escaped && c > 0 && c < 0x80 && isalnum(c))
        c = strchr(letters, c) ? '\t' + (int32_t)(strchr(letters, c) - letters) : -1;
    if (utf8proc_codepoint_valid(c))
        return c;
    refuse(r);
    return 0;
}

static void read_class(reader *r, char_set *set)
{
    bool negated = takes(r, "^");
    char_set others = {0}, *listed = negated ? &others : set;
    while (!r->refused && !takes(r, "]")) {
        if (read_class_escape(r, listed))
            continue;
        int32_t first = read_char(r), last = first;
        if (r->at[0] == '-' && r->at[1] != ']' && takes(r, "-"))
            last = read_char(r);
        if (last < first)
            refuse(r);
        add_range(r, listed, first, last);
    }
    if (negated)
        add_complement(r, set, others);
}

static void add_part(reader *r, pattern *whole, pattern part)
{
    job_spend(r->job, 4);
    whole->parts = job_grow(r->job, whole->parts, whole->count, sizeof part);
    whole->parts[whole->count++] = part;
    whole->needs_automaton |= part.needs_automaton;
    if (whole->kind == MATCH_SEQUENCE)
        whole->may_be_empty &= part.may_be_empty;
    else
        whole->may_be_empty |= part.may_be_empty;
}

static pattern assertion(match_kind kind)
{
    return (pattern){.kind = kind, .may_be_empty = true, .needs_automaton = true};
}

/* As rules, rounds that may be empty would all have to be counted through at once. */
static pattern repeated(reader *r, pattern part, uint32_t least, uint32_t most)
{
    pattern whole = {.kind = MATCH_REPEAT,
                     .least = least,
                     .most = most,
                     .may_be_empty = !least,
                     .needs_automaton =
                         part.may_be_empty && (least > 1 || (most > 1 && most != UNBOUNDED))};
    add_part(r, &whole, part);
    return whole;
}

static pattern read_alternatives(reader *r);

static void pass_group_name(reader *r)
{
    while (isalnum((uint8_t)*r->at) || *r->at == '_')
        r->at++;
    if (!takes(r, ">"))
        refuse(r);
}

static pattern read_group(reader *r)
{
    bool ahead = takes(r, "?="), not_ahead = !ahead && takes(r, "?!");
    if (!ahead && !not_ahead && !takes(r, "?:") && (takes(r, "?<") || takes(r, "?P<")))
        pass_group_name(r);
    if (r->depth == MAX_GROUP_DEPTH)
        refuse(r);
    r->depth++;
    pattern group = read_alternatives(r);
    r->depth--;
    if (!takes(r, ")"))
        refuse(r);
    if (!ahead && !not_ahead)
        return group;
    pattern look = assertion(ahead ? MATCH_AHEAD : MATCH_NOT_AHEAD);
    add_part(r, &look, group);
    return look;
}

static pattern read_atom(reader *r)
{
    char_set set = {0};
    if (takes(r, "("))
        return read_group(r);
    if (strchr("*+?", *r->at)) {
        refuse(r);
    } else if (takes(r, "[")) {
        read_class(r, &set);
    } else if (takes(r, ".")) {
        char_range line_ends[] = {{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}};
        add_complement(r, &set, (char_set){line_ends, COUNT_OF(line_ends)});
    } else if (!read_class_escape(r, &set)) {
        int32_t c = read_char(r);
        add_range(r, &set, c, c);
    }
    return (pattern){.kind = MATCH_CHAR, .set = set};
}

static uint32_t read_count(reader *r)
{
    char *end;
    uint64_t count = strtoull(r->at, &end, 10);
    if (isdigit((uint8_t)*r->at) && count <= MAX_COUNT)
        r->at = end;
    else
        refuse(r);
    return (uint32_t)count;
}

static pattern read_term(reader *r)
{
    if (takes(r, "^"))
        return assertion(MATCH_START);
    if (takes(r, "$"))
        return assertion(MATCH_END);
    pattern atom = read_atom(r);
    uint32_t least, most;
    char sign = *r->at;
    if (takes(r, "*") || takes(r, "+") || takes(r, "?")) {
        least = sign == '+';
        most = sign == '?' ? 1 : UNBOUNDED;
    } else if (takes(r, "{")) {
        least = read_count(r);
        most = !takes(r, ",") ? least : *r->at == '}' ? UNBOUNDED : read_count(r);
        if (!takes(r, "}") || least > most)
            refuse(r);
    } else {
        return atom;
    }
    takes(r, "?"); /* a lazy count allows the same strings */
    return repeated(r, atom, least, most);
}

static pattern anything(reader *r)
{
    pattern any = {.kind = MATCH_CHAR};
    add_range(r, &any.set, 0, LAST_CHAR);
    return repeated(r, any, 0, UNBOUNDED);
}

/* Where an outermost alternative has no anchor, anything may stand. */
static pattern read_sequence(reader *r)
{
    pattern all = {.kind = MATCH_SEQUENCE, .may_be_empty = true};
    bool outermost = !r->depth;
    if (outermost && !takes(r, "^"))
        add_part(r, &all, anything(r));
    while (!strchr("|)", *r->at) && !(outermost && *r->at == '$' && strchr("|", r->at[1])))
        add_part(r, &all, read_term(r));
    if (outermost && !takes(r, "$"))
        add_part(r, &all, anything(r));
    return all;
}

static pattern read_alternatives(reader *r)
{
    pattern any = {.kind = MATCH_EITHER};
    do
        add_part(r, &any, read_sequence(r));
    while (takes(r, "|"));
    return any;
}

const pattern *pattern_read(job *j, slice source)
{
    reader r = {.job = j, .at = source.data};
    pattern *whole = JOB_NEW(j, pattern, 1);
    *whole = read_alternatives(&r);
    return !r.refused && r.at == source.data + source.length ? whole : NULL;
}

static rule *character_body(builder *b, char_set set, bool quoted)
{
    if (set.count == 1 && !set.ranges->first && set.ranges->last == LAST_CHAR)
        return any_character(b, quoted);
    return character_in(b, set.ranges, set.count, quoted);
}

static rule *pattern_then(builder *b, const pattern *p, bool quoted, rule *next)
{
    rule *any = NULL;
    switch (p->kind) {
    case MATCH_CHAR:
        return rule_once(b, character_body(b, p->set, quoted), next);
    case MATCH_REPEAT:
        return rule_repeat(b, pattern_body(b, p->parts, quoted), p->least, p->most, next);
    case MATCH_SEQUENCE:
        for (size_t i = p->count; i--;)
            next = pattern_then(b, &p->parts[i], quoted, next);
        return next;
    default:
        for (size_t i = 0; i < p->count; i++)
            any = rule_either(b, any, pattern_then(b, &p->parts[i], quoted, next));
        return any;
    }
}

rule *pattern_body(builder *b, const pattern *p, bool quoted)
{
    return p->kind == MATCH_CHAR ? character_body(b, p->set, quoted)
                                 : pattern_then(b, p, quoted, b->end);
}

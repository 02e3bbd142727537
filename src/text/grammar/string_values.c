/* string_values.c - the strings that fit all of a value's patterns, formats and limits on length.
 */
#include "text/grammar/pattern.h"
#include "text/grammar/values.h"

/* What is asked of a string, and what has been made of that. Schemas ask the same many times. */
typedef struct string_kind {
    slice *sources; /* of the patterns */
    size_t count;
    count_limits limits;
    const pattern **patterns;   /* NULL if one cannot be read */
    const automaton *automaton; /* once it was needed, unless it is too large */
    bool has_tried;
    rule *bodies[2]; /* by `quoted` */
    struct string_kind *older;
} string_kind;

/* Raw text in <parameter> tags that the reply parser might take for a value of another type. */
#define AROUND(json) "^(?![ \\t\\n\\r]*(" json ")[ \\t\\n\\r]*$)"
static const struct {
    unsigned types;
    const char *pattern;
} lookalikes[] = {
    {JSON_NULL, AROUND("null|None")},
    {JSON_BOOLEAN, AROUND("[Tt]rue|[Ff]alse")},
    {JSON_NUMBER, AROUND("-?(0|[1-9]\\d*)(\\.\\d+)?([eE][-+]?\\d+)?")},
    {JSON_ARRAY, AROUND("\\[\\s*(([-\\d\"[{]|true|false|null)[^]*)?\\]")},
    {JSON_OBJECT, AROUND("\\{\\s*(\"[^]*)?\\}")},
};

static void add_source(compiler *c, string_kind *kind, slice source)
{
    job_spend(c->b->job, 1 + source.length / 16);
    kind->sources = job_grow(c->b->job, kind->sources, kind->count, sizeof source);
    kind->sources[kind->count++] = source;
}

static bool are_same(compiler *c, const string_kind *a, const string_kind *b)
{
    bool same = a->count == b->count && a->limits.least == b->limits.least &&
                a->limits.most == b->limits.most;
    job_spend(c->b->job, 1);
    for (size_t i = 0; same && i < a->count; i++) {
        job_spend(c->b->job, a->sources[i].length / 256);
        same = !slice_order(a->sources[i], b->sources[i]);
    }
    return same;
}

static string_kind *kind_of(compiler *c, const demands *d, bool with_formats, unsigned misread)
{
    string_kind asked = {.limits = demands_counts(c, d, "minLength", "maxLength"),
                         .older = c->b->strings};
    EACH_DEMAND(it, d) {
        const string_format *format = format_by_name(member_text(it->schema, "format"));
        if (member_of(it->schema, "pattern"))
            add_source(c, &asked, slice_of_string(member_of(it->schema, "pattern")));
        if (format && with_formats) {
            add_source(c, &asked, slice_of(format->pattern));
            asked.limits.most = MIN(asked.limits.most, format->longest);
        }
    }
    for (size_t i = 0; i < COUNT_OF(lookalikes); i++)
        if (misread & lookalikes[i].types)
            add_source(c, &asked, slice_of(lookalikes[i].pattern));
    if (!asked.count)
        return NULL;
    for (string_kind *known = c->b->strings; known; known = known->older)
        if (are_same(c, known, &asked))
            return known;

    asked.patterns = JOB_NEW(c->b->job, const pattern *, asked.count);
    for (size_t i = 0; asked.patterns && i < asked.count; i++) {
        asked.patterns[i] = pattern_read(c->b->job, asked.sources[i]);
        asked.patterns = asked.patterns[i] ? asked.patterns : NULL;
    }
    c->b->strings = JOB_NEW(c->b->job, string_kind, 1);
    *c->b->strings = asked;
    return c->b->strings;
}

static const automaton *automaton_of(compiler *c, string_kind *kind)
{
    if (kind->patterns && !kind->has_tried)
        kind->automaton = automaton_new(c->b->job, kind->patterns, kind->count, kind->limits.least,
                                        kind->limits.most);
    kind->has_tried = true;
    return kind->automaton;
}

/* False if the kind cannot be enforced. The body is NULL if no string fits. */
static bool body_of(compiler *c, string_kind *kind, bool quoted, rule **body)
{
    bool is_direct = kind->patterns && kind->count == 1 && !kind->patterns[0]->needs_automaton &&
                     !kind->limits.least && kind->limits.most == UNBOUNDED;
    if (!is_direct && !automaton_of(c, kind))
        return false;
    if (!kind->bodies[quoted])
        kind->bodies[quoted] = is_direct ? pattern_body(c->b, kind->patterns[0], quoted)
                                         : automaton_body(c->b, kind->automaton, quoted);
    *body = kind->bodies[quoted];
    return true;
}

/* A format's pattern has only its usual spellings. So where it leaves no string, the format is
 * refused; the value is not taken to be impossible. */
rule *string_characters(compiler *c, const demands *d, bool quoted)
{
    builder *b = c->b;
    unsigned misread = quoted ? 0 : c->misread_types;
    string_kind *all = kind_of(c, d, true, misread), *unformatted = kind_of(c, d, false, misread);
    rule *body = NULL;
    if (all && body_of(c, all, quoted, &body) && (body || all == unformatted))
        return body;
    if (unformatted && !body_of(c, unformatted, quoted, &body))
        cannot_enforce(c, demands_find(d, "pattern") ? "pattern" : "minLength");
    else if (all != unformatted)
        cannot_enforce(c, "format");
    count_limits limits = demands_counts(c, d, "minLength", "maxLength");
    return body ? body
                : rule_repeat(b, any_character(b, quoted), limits.least, limits.most, b->end);
}

/* Whether `text` is of the kind. Where that cannot be told, `keyword` cannot be enforced. */
static bool is_of_kind(compiler *c, string_kind *kind, slice text, const char *keyword)
{
    if (!kind)
        return true;
    job_spend(c->b->job, text.length);
    if (automaton_of(c, kind))
        return automaton_accepts(kind->automaton, text);
    cannot_enforce(c, keyword);
    return true;
}

bool string_fits_patterns(compiler *c, const demands *d, slice text)
{
    if (!is_of_kind(c, kind_of(c, d, false, 0), text, "pattern"))
        return false;
    if (!is_of_kind(c, kind_of(c, d, true, 0), text, "format"))
        cannot_enforce(c, "format");
    return true;
}

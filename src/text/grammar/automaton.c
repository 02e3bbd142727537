/* automaton.c - several patterns, their look-aheads and a string's limits on length as one DFA.
 *
 * Each place where a pattern takes a character is a variable, which stands for "the rest of the
 * string fits from here". What is asked of the rest is then a formula: alternatives are OR, and a
 * look-ahead or a second pattern is AND. A character turns each variable into the formula that
 * follows it, or into false. The formulas that can be reached are the states.
 *
 * A state also counts characters up to the least length. The greatest may be huge, so the machine
 * counts towards that, and takes a move only while the shortest way on from there still fits. */
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "text/grammar/formula.h"
#include "text/grammar/pattern.h"

enum { NO_STATE = -1, MAX_STATES = 100000 };

typedef struct {
    formula rest;
    uint32_t count; /* of characters, as far as the least length */
} state_key;

typedef struct {
    int32_t *moves;    /* [n_classes] */
    uint32_t shortest; /* characters to an end, or UNBOUNDED */
} state;

struct automaton {
    uint32_t least, most;
    char_set *classes; /* of characters that no pattern tells apart */
    size_t n_classes;
    state *states; /* state 0 is the start */
    size_t n_states;
};

typedef struct {
    const char_set *set;
    formula next;
} variable;

enum { AT_END, AT_START, FIRST_CHAR };          /* variables */
enum { PAST_START, NOTHING_LEFT, FIRST_CLASS }; /* substitutions */

typedef struct {
    automaton *a;
    const pattern *const *patterns;
    size_t n_patterns;
    formulas f;
    intern_table keys;
    variable *variables; /* from FIRST_CHAR */
    size_t n_variables, next_variable;
    int32_t *cuts; /* where some set starts or stops */
    size_t n_cuts;
    const char_set **sets;
    size_t n_sets;
} maker;

static bool set_has(const char_set *set, int32_t c)
{
    for (size_t i = 0; i < set->count; i++)
        if (c >= set->ranges[i].first && c <= set->ranges[i].last)
            return true;
    return false;
}

/* ---- Classes of characters */

static void add_cut(maker *m, int32_t c)
{
    m->cuts = job_grow(m->f.job, m->cuts, m->n_cuts, sizeof *m->cuts);
    m->cuts[m->n_cuts++] = c;
}

static void collect_sets(maker *m, const pattern *p)
{
    job_spend(m->f.job, 1 + p->set.count);
    for (size_t i = 0; i < p->count; i++)
        collect_sets(m, &p->parts[i]);
    if (p->kind != MATCH_CHAR)
        return;
    m->sets = job_grow(m->f.job, m->sets, m->n_sets, sizeof *m->sets);
    m->sets[m->n_sets++] = &p->set;
    for (size_t i = 0; i < p->set.count; i++) {
        add_cut(m, p->set.ranges[i].first);
        add_cut(m, p->set.ranges[i].last + 1);
    }
}

static int compare_cuts(const void *a, const void *b)
{
    return *(const int32_t *)a - *(const int32_t *)b;
}

static bool are_alike(const maker *m, int32_t a, int32_t b)
{
    for (size_t i = 0; i < m->n_sets; i++) {
        job_spend(m->f.job, 1 + m->sets[i]->count / 8);
        if (set_has(m->sets[i], a) != set_has(m->sets[i], b))
            return false;
    }
    return true;
}

static void make_classes(maker *m)
{
    static const int32_t ends[] = {0, 0xD800, 0xE000, LAST_CHAR + 1}; /* around the surrogates */
    automaton *a = m->a;
    for (size_t i = 0; i < COUNT_OF(ends); i++)
        add_cut(m, ends[i]);
    for (size_t i = 0; i < m->n_patterns; i++)
        collect_sets(m, m->patterns[i]);
    qsort(m->cuts, m->n_cuts, sizeof *m->cuts, compare_cuts);
    for (size_t i = 1; i < m->n_cuts; i++) {
        char_range range = {m->cuts[i - 1], m->cuts[i] - 1};
        if (range.first > range.last || !utf8proc_codepoint_valid(range.first))
            continue;
        size_t k = 0;
        while (k < a->n_classes && !are_alike(m, range.first, a->classes[k].ranges->first))
            k++;
        if (k == a->n_classes)
            a->classes = job_grow(m->f.job, a->classes, a->n_classes++, sizeof *a->classes);
        char_set *class = &a->classes[k];
        class->ranges = job_grow(m->f.job, class->ranges, class->count, sizeof range);
        class->ranges[class->count++] = range;
    }
}

/* ---- Patterns as formulas */

/* Only the first state can still hold AT_START, so wherever it is met, it is true. */
static formula value_of(void *context, int32_t name, int32_t number)
{
    maker *m = context;
    if (name == PAST_START)
        return number == AT_START ? FORMULA_FALSE : formula_variable(&m->f, number);
    if (name == NOTHING_LEFT || number < FIRST_CHAR)
        return number == AT_START || (number == AT_END && name == NOTHING_LEFT);
    const variable *v = &m->variables[number - FIRST_CHAR];
    job_spend(m->f.job, v->set->count / 8);
    return set_has(v->set, m->a->classes[name - FIRST_CLASS].ranges->first) ? v->next
                                                                            : FORMULA_FALSE;
}

static formula substitute(maker *m, formula of, size_t name)
{
    substitution s = {.name = (int32_t)name, .value_of = value_of, .context = m};
    return formula_substitute(&m->f, of, &s);
}

static formula fits(maker *m, const pattern *p, formula next);

static formula char_fits(maker *m, const pattern *p, formula next)
{
    if (m->next_variable == m->n_variables)
        m->variables = job_grow(m->f.job, m->variables, m->n_variables++, sizeof(variable));
    m->variables[m->next_variable] = (variable){.set = &p->set, .next = next};
    return formula_variable(&m->f, (int32_t)(FIRST_CHAR + m->next_variable++));
}

/* A loop leads to itself. The first pass learns how it starts, and the second, over the same
 * variables, gives them that to go on with. */
static formula loop_fits(maker *m, const pattern *body, formula next)
{
    size_t first = m->next_variable;
    formula loop = formula_or(&m->f, fits(m, body, FORMULA_FALSE), next);
    m->next_variable = first;
    fits(m, body, loop);
    return loop;
}

static formula repeat_fits(maker *m, const pattern *p, formula next)
{
    formula rest = next;
    if (p->most >= m->a->most)
        rest = loop_fits(m, p->parts, next);
    else
        for (uint32_t i = p->least; i < p->most; i++)
            rest = formula_or(&m->f, fits(m, p->parts, rest), next);
    for (uint32_t i = 0; i < p->least; i++)
        rest = fits(m, p->parts, rest);
    return rest;
}

/* That the rest of the string starts with `p`, after which `next` holds. */
static formula fits(maker *m, const pattern *p, formula next)
{
    formulas *f = &m->f;
    formula any = FORMULA_FALSE;
    job_spend(f->job, 8);
    switch (p->kind) {
    case MATCH_CHAR:
        return char_fits(m, p, next);
    case MATCH_SEQUENCE:
        for (size_t i = p->count; i--;)
            next = fits(m, &p->parts[i], next);
        return next;
    case MATCH_EITHER:
        for (size_t i = 0; i < p->count; i++)
            any = formula_or(f, fits(m, &p->parts[i], next), any);
        return any;
    case MATCH_REPEAT:
        return repeat_fits(m, p, next);
    case MATCH_AHEAD:
        return formula_and(f, fits(m, p->parts, FORMULA_TRUE), next);
    case MATCH_NOT_AHEAD:
        return formula_if(f, fits(m, p->parts, FORMULA_TRUE), FORMULA_FALSE, next);
    default:
        return formula_and(f, formula_variable(f, p->kind == MATCH_END ? AT_END : AT_START), next);
    }
}

/* ---- States */

static int32_t number_state(maker *m, state_key key)
{
    int32_t number = intern(&m->keys, &key, sizeof key);
    if (number < 0 || number == MAX_STATES)
        job_fail(m->f.job, "too many states");
    return number;
}

static void add_state(maker *m, state_key key)
{
    automaton *a = m->a;
    job_spend(m->f.job, a->n_classes);
    bool may_end = key.count == a->least && substitute(m, key.rest, NOTHING_LEFT) == FORMULA_TRUE;
    state s = {.moves = JOB_NEW(m->f.job, int32_t, a->n_classes),
               .shortest = may_end ? 0 : UNBOUNDED};
    for (size_t k = 0; k < a->n_classes; k++) {
        state_key next = {.rest = substitute(m, key.rest, FIRST_CLASS + k),
                          .count = key.count + (key.count < a->least)};
        s.moves[k] = next.rest == FORMULA_FALSE ? NO_STATE : number_state(m, next);
    }
    a->states = job_grow(m->f.job, a->states, a->n_states, sizeof s);
    a->states[a->n_states++] = s;
}

/* Most moves lead to a later state, so a few passes backwards are enough. */
static void measure_ways(job *j, automaton *a)
{
    for (bool changed = true; changed;) {
        changed = false;
        job_spend(j, a->n_states * (1 + a->n_classes / 8));
        for (size_t i = a->n_states; i--;) {
            state *s = &a->states[i];
            for (size_t k = 0; k < a->n_classes; k++) {
                uint64_t way =
                    s->moves[k] == NO_STATE ? UNBOUNDED : a->states[s->moves[k]].shortest;
                changed |= way + 1 < s->shortest;
                s->shortest = (uint32_t)MIN(way + 1, s->shortest);
            }
        }
    }
}

static void make(job *j, void *context)
{
    maker *m = context;
    make_classes(m);
    state_key key = {.rest = FORMULA_TRUE};
    for (size_t i = 0; i < m->n_patterns; i++) {
        formula own = fits(m, m->patterns[i], formula_variable(&m->f, AT_END));
        key.rest = formula_and(&m->f, key.rest, own);
    }
    for (size_t i = 0; i < m->n_variables; i++)
        m->variables[i].next = substitute(m, m->variables[i].next, PAST_START);
    number_state(m, key);
    while (m->a->n_states < m->keys.count) {
        memcpy(&key, intern_key(&m->keys, (int32_t)m->a->n_states).data, sizeof key);
        add_state(m, key);
    }
    measure_ways(j, m->a);
}

/* The work is a job of its own, with half of the steps that are left, so that `j` can go on. */
const automaton *automaton_new(job *j, const pattern *const *patterns, size_t count, uint32_t least,
                               uint32_t most)
{
    automaton *a = JOB_NEW(j, automaton, 1);
    *a = (automaton){.least = least, .most = most};
    size_t withheld = (JOB_MAX_STEPS - j->steps) / 2;
    job inner = {.subject = j->subject, .memory = j->memory, .steps = j->steps + withheld};
    maker m = {.a = a, .patterns = patterns, .n_patterns = count, .f.job = &inner};
    error unused;
    bool ok = job_run(&inner, make, &m, &unused);
    intern_free(&m.f.nodes);
    intern_free(&m.keys);
    j->memory = inner.memory;
    j->steps = inner.steps - withheld;
    return ok ? a : NULL;
}

/* Whether a string that is in this state after so many characters can still be completed. */
static bool is_viable(const automaton *a, int32_t at, uint64_t count)
{
    return at != NO_STATE && a->states[at].shortest != UNBOUNDED &&
           count + a->states[at].shortest <= a->most;
}

bool automaton_is_empty(const automaton *a)
{
    return !is_viable(a, 0, 0);
}

bool automaton_accepts(const automaton *a, slice text)
{
    int32_t at = 0, c;
    size_t count = 0;
    for (size_t i = 0; i < text.length && at != NO_STATE; count++) {
        i += (size_t)MAX(1, utf8proc_iterate((const uint8_t *)text.data + i,
                                             (utf8proc_ssize_t)(text.length - i), &c));
        size_t k = 0;
        while (k < a->n_classes && !set_has(&a->classes[k], c))
            k++;
        at = k < a->n_classes ? a->states[at].moves[k] : NO_STATE;
    }
    return is_viable(a, at, count) && !a->states[at].shortest;
}

/* ---- Rules */

/* The body that takes a character of some classes, and the bodies with one more class. */
typedef struct class_group {
    rule *body;
    struct class_group *wider; /* [n_classes], or NULL */
} class_group;

typedef struct {
    builder *b;
    const automaton *a;
    rule **of_class, **of_state;
    class_group none, **leading_to; /* [n_states], from the state in hand */
} weaver;

static class_group *widen(weaver *w, class_group *group, size_t class)
{
    if (!group->wider) {
        job_spend(w->b->job, w->a->n_classes);
        group->wider = JOB_NEW(w->b->job, class_group, w->a->n_classes);
    }
    if (!group->wider[class].body)
        group->wider[class].body = rule_either(w->b, group->body, w->of_class[class]);
    return &group->wider[class];
}

static rule *moves_from(weaver *w, const state *s)
{
    const automaton *a = w->a;
    for (size_t k = 0; k < a->n_classes; k++) {
        int32_t to = s->moves[k];
        if (is_viable(a, to, 1))
            w->leading_to[to] = widen(w, w->leading_to[to] ? w->leading_to[to] : &w->none, k);
    }
    rule *any = s->shortest ? NULL : w->b->end;
    for (size_t k = 0; k < a->n_classes; k++) {
        int32_t to = s->moves[k];
        if (to == NO_STATE || !w->leading_to[to])
            continue;
        rule *move = rule_once(w->b, w->leading_to[to]->body, w->of_state[to]);
        if (a->most != UNBOUNDED)
            move = rule_count(w->b, a->most - a->states[to].shortest, move);
        any = rule_either(w->b, any, move);
        w->leading_to[to] = NULL;
    }
    return any;
}

rule *automaton_body(builder *b, const automaton *a, bool quoted)
{
    if (automaton_is_empty(a))
        return NULL;
    weaver w = {.b = b,
                .a = a,
                .of_class = JOB_NEW(b->job, rule *, a->n_classes),
                .of_state = JOB_NEW(b->job, rule *, a->n_states),
                .leading_to = JOB_NEW(b->job, class_group *, a->n_states)};
    for (size_t k = 0; k < a->n_classes; k++)
        w.of_class[k] = character_in(b, a->classes[k].ranges, a->classes[k].count, quoted);
    for (size_t i = 0; i < a->n_states; i++) {
        if (is_viable(a, (int32_t)i, 0)) {
            w.of_state[i] = rule_later(b);
            w.of_state[i]->live = true;
        }
    }
    for (size_t i = 0; i < a->n_states; i++)
        if (w.of_state[i])
            w.of_state[i]->next = moves_from(&w, &a->states[i]);
    return rule_once(b, w.of_state[0], b->end); /* the body whose characters are counted */
}

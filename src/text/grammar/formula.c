#include "text/grammar/formula.h"

#include <string.h>

enum { N_MEMOS = 1 << 12, MAX_DEPTH = 2000, FIRST_NODE = 2 };

/* `high` if the variable is true, and otherwise `low`. Both have only lesser variables. */
typedef struct {
    int32_t variable;
    formula low, high;
    int32_t padding;
} node;

/* A recent result. Another may take its place. */
typedef struct formula_memo {
    int32_t question[3];
    formula answer;
} memo;

static node node_of(const formulas *f, formula of)
{
    node n = {.variable = -1, .low = of, .high = of};
    if (of >= FIRST_NODE)
        memcpy(&n, intern_key(&f->nodes, of - FIRST_NODE).data, sizeof n);
    return n;
}

static formula number_node(formulas *f, node n)
{
    if (n.low == n.high)
        return n.low;
    int32_t number = intern(&f->nodes, &n, sizeof n);
    if (number < 0)
        job_fail(f->job, "out of memory");
    return number + FIRST_NODE;
}

formula formula_variable(formulas *f, int32_t variable)
{
    return number_node(f, (node){.variable = variable, .low = FORMULA_FALSE, .high = FORMULA_TRUE});
}

/* Where the answer to `m`'s question is kept, if it is. */
static memo *memo_for(formulas *f, const memo *m)
{
    if (!f->memos)
        f->memos = JOB_NEW(f->job, memo, N_MEMOS);
    uint64_t hash = 0;
    for (size_t i = 0; i < COUNT_OF(m->question); i++)
        hash = (hash ^ (uint32_t)m->question[i]) * 0x9E3779B97F4A7C15;
    return &f->memos[(hash >> 40) % N_MEMOS];
}

static void descend(formulas *f)
{
    job_spend(f->job, 1);
    if (++f->depth > MAX_DEPTH)
        job_fail(f->job, "a formula is too deep");
}

formula formula_if(formulas *f, formula test, formula then, formula otherwise)
{
    if (test < FIRST_NODE || then == otherwise)
        return test == FORMULA_TRUE ? then : otherwise;
    if (then == FORMULA_TRUE && otherwise == FORMULA_FALSE)
        return test;
    memo m = {.question = {test, then, otherwise}}, *kept = memo_for(f, &m);
    if (!memcmp(kept->question, m.question, sizeof m.question))
        return kept->answer;

    node parts[] = {node_of(f, test), node_of(f, then), node_of(f, otherwise)};
    node top = {.variable = MAX(parts[0].variable, MAX(parts[1].variable, parts[2].variable))};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (parts[i].variable != top.variable)
            parts[i].low = parts[i].high = m.question[i];
    descend(f);
    top.low = formula_if(f, parts[0].low, parts[1].low, parts[2].low);
    top.high = formula_if(f, parts[0].high, parts[1].high, parts[2].high);
    f->depth--;
    m.answer = number_node(f, top);
    *kept = m;
    return m.answer;
}

formula formula_substitute(formulas *f, formula of, const substitution *s)
{
    if (of < FIRST_NODE)
        return of;
    memo m = {.question = {of, -1, s->name}}, *kept = memo_for(f, &m);
    if (!memcmp(kept->question, m.question, sizeof m.question))
        return kept->answer;

    node top = node_of(f, of);
    descend(f);
    formula test = s->value_of(s->context, s->name, top.variable);
    formula high = test == FORMULA_FALSE ? test : formula_substitute(f, top.high, s);
    formula low = test == FORMULA_TRUE ? test : formula_substitute(f, top.low, s);
    m.answer = formula_if(f, test, high, low);
    f->depth--;
    *kept = m;
    return m.answer;
}

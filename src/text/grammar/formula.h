/* formula.h - Boolean formulas as binary decision diagrams, so that equal ones have one number. */
#pragma once
#include "text/grammar/intern.h"
#include "text/job.h"

typedef int32_t formula;
enum { FORMULA_FALSE, FORMULA_TRUE };

/* Start with the job alone, whose steps bound the work. Its owner frees `nodes`. */
typedef struct {
    job *job;
    intern_table nodes;
    struct formula_memo *memos;
    int depth;
} formulas;

formula formula_variable(formulas *f, int32_t variable); /* from 0 */
formula formula_if(formulas *f, formula test, formula then, formula otherwise);

static inline formula formula_and(formulas *f, formula a, formula b)
{
    return formula_if(f, a, b, FORMULA_FALSE);
}

static inline formula formula_or(formulas *f, formula a, formula b)
{
    return formula_if(f, a, FORMULA_TRUE, b);
}

/* What to put in place of each variable. Results are remembered by `name`, which is from 0, so one
 * name must always give the same values. */
typedef struct {
    int32_t name;
    formula (*value_of)(void *context, int32_t name, int32_t variable);
    void *context;
} substitution;

formula formula_substitute(formulas *f, formula of, const substitution *s);

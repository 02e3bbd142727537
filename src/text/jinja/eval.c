/* eval.c - walks the tree. A macro call and each pass of a loop have a scope of their own; an `if`
 * has none. */
#include "text/jinja/eval.h"

#include <string.h>

#include "text/jinja/builtins.h"

typedef struct binding {
    const char *name;
    value value;
    struct binding *next;
} binding;

typedef struct scope {
    job *job;
    const dict *variables; /* what the template was given */
    binding *bindings;
    struct scope *outer;
} scope;

typedef enum { FLOW_NEXT, FLOW_BREAK, FLOW_CONTINUE } flow;

static value eval(scope *s, const node *n);
static flow run_all(scope *s, const node *statements, writer *out);

/* In the arena, since a macro may outlive the pass that defined it. */
static scope *scope_inside(scope *outer)
{
    scope *s = JOB_NEW(outer->job, scope, 1);
    *s = (scope){.job = outer->job, .variables = outer->variables, .outer = outer};
    return s;
}

static binding *find_here(const scope *s, const char *name)
{
    binding *b = s->bindings;
    size_t passed = 0;
    for (; b && strcmp(b->name, name) != 0; b = b->next)
        passed++;
    job_spend(s->job, passed * (1 + strlen(name) / 64) / 8);
    return b;
}

static void bind_name(scope *s, const char *name, value v)
{
    binding *b = find_here(s, name);
    if (!b) {
        b = JOB_NEW(s->job, binding, 1);
        *b = (binding){.name = name, .next = s->bindings};
        s->bindings = b;
    }
    b->value = v;
}

static value look_up(const scope *s, const char *name)
{
    for (const scope *at = s; at; at = at->outer) {
        const binding *b = find_here(at, name);
        if (b)
            return b->value;
    }
    const value *given = dict_find_name(s->job, s->variables, name);
    if (given)
        return *given;
    const builtin *function = builtin_find(jinja_functions, text_literal(name));
    return function ? (value){.kind = VALUE_FUNCTION, .function = function}
                    : (value){.kind = VALUE_UNDEFINED, .missing = name};
}

static list eval_all(scope *s, const node *items)
{
    list values = {0};
    for (; items; items = items->next)
        list_add(s->job, &values, eval(s, items));
    return values;
}

static arguments eval_arguments(scope *s, const node *items)
{
    arguments a = {.job = s->job};
    for (; items; items = items->next) {
        value v = eval(s, items);
        if (items->keyword)
            dict_set(s->job, &a.named, string_value(text_literal(items->keyword)), v);
        else
            list_add(s->job, &a.positional, v);
    }
    return a;
}

static value capture(scope *s, const node *statements)
{
    writer out = {.job = s->job};
    run_all(s, statements, &out);
    return string_value(written(&out));
}

static value call_macro(value macro, const arguments *a)
{
    const node *definition = macro.macro.definition;
    scope *s = scope_inside(macro.macro.scope);
    size_t position = 0, used = 0;
    for (const node *p = definition->items; p; p = p->next, position++) {
        const value *given = find_argument(a, position, p->name);
        value absent = {.kind = VALUE_UNDEFINED, .missing = p->name};
        bind_name(s, p->name, given ? *given : p->subject ? eval(s, p->subject) : absent);
        used += given != NULL;
    }
    if (used < a->positional.count + a->named.keys.count)
        job_fail(s->job, "the macro %s is given an argument that it does not take",
                 definition->name);
    return capture(s, definition->body);
}

static value get_attribute(job *j, value subject, const char *name)
{
    value v = value_get(j, subject, string_value(text_literal(name)));
    if (v.kind == VALUE_UNDEFINED)
        v.missing = name;
    return v;
}

static value eval_call(scope *s, const node *n)
{
    bool is_member = n->subject->kind == NODE_MEMBER;
    value callee = eval(s, is_member ? n->subject->subject : n->subject);
    arguments a = eval_arguments(s, n->items);
    if (is_member) {
        const builtin *method = method_find(callee, n->subject->name);
        if (method)
            return method->call(callee, &a);
        if (callee.kind != VALUE_UNDEFINED && callee.kind != VALUE_NAMESPACE)
            job_fail(s->job, "%s has no method %s", kind_name(callee), n->subject->name);
        callee = get_attribute(s->job, callee, n->subject->name);
    }
    if (callee.kind == VALUE_MACRO)
        return call_macro(callee, &a);
    if (callee.kind != VALUE_FUNCTION)
        fail_kind(s->job, callee, "a macro or a function");
    return callee.function->call(UNDEFINED, &a);
}

static value eval_dict(scope *s, const node *n)
{
    value result = dict_value(s->job);
    list items = eval_all(s, n->items);
    for (size_t i = 0; i < items.count; i += 2)
        dict_set(s->job, result.dict, items.items[i], items.items[i + 1]);
    return result;
}

/* The kinds that start by evaluating their subject. */
static value eval_on(scope *s, const node *n, value subject)
{
    switch (n->kind) {
    case NODE_MEMBER:
        return get_attribute(s->job, subject, n->name);
    case NODE_INDEX:
        return value_get(s->job, subject, eval(s, n->other));
    case NODE_SLICE: {
        value start = eval(s, n->items), stop = eval(s, n->items->next);
        return value_slice(s->job, subject, start, stop, eval(s, n->items->next->next));
    }
    case NODE_FILTER:
    case NODE_TEST: {
        arguments a = eval_arguments(s, n->items);
        return n->kind == NODE_FILTER ? apply_filter(text_literal(n->name), subject, &a)
                                      : bool_value(apply_test(text_literal(n->name), subject, &a));
    }
    case NODE_NOT:
        return bool_value(!is_true(subject));
    case NODE_AND:
        return is_true(subject) ? eval(s, n->other) : subject;
    case NODE_OR:
        return is_true(subject) ? subject : eval(s, n->other);
    default:
        return n->apply(s->job, subject, eval(s, n->other));
    }
}

static value eval_node(scope *s, const node *n)
{
    switch (n->kind) {
    case NODE_CONSTANT:
        return n->constant;
    case NODE_NAME:
        return look_up(s, n->name);
    case NODE_LIST:
        return list_value(eval_all(s, n->items));
    case NODE_TUPLE:
        return (value){.kind = VALUE_TUPLE, .list = eval_all(s, n->items)};
    case NODE_DICT:
        return eval_dict(s, n);
    case NODE_CALL:
        return eval_call(s, n);
    case NODE_CHOICE:
        if (is_true(eval(s, n->condition)))
            return eval(s, n->subject);
        return n->other ? eval(s, n->other) : UNDEFINED;
    case NODE_CAPTURE:
        return capture(scope_inside(s), n->body);
    default:
        return eval_on(s, n, eval(s, n->subject));
    }
}

static value eval(scope *s, const node *n)
{
    int line = s->job->line;
    s->job->line = n->line;
    job_enter(s->job);
    value v = eval_node(s, n);
    job_leave(s->job);
    s->job->line = line;
    return v;
}

static void assign(scope *s, const node *target, value v)
{
    job_spend(s->job, 1);
    if (target->kind == NODE_NAME) {
        bind_name(s, target->name, v);
    } else if (target->kind == NODE_MEMBER) {
        value space = eval(s, target->subject);
        if (space.kind != VALUE_NAMESPACE)
            fail_kind(s->job, space, "a namespace");
        dict_set(s->job, space.dict, string_value(text_literal(target->name)), v);
    } else {
        list items = as_items(s->job, v);
        const node *part = target->items;
        size_t i = 0;
        for (; part && i < items.count; part = part->next)
            assign(s, part, items.items[i++]);
        if (part || i < items.count)
            job_fail(s->job, "%zu values do not fit the names given for them", items.count);
    }
}

static list loop_items(scope *s, const node *n)
{
    list items = as_items(s->job, eval(s, n->subject)), chosen = {0};
    if (!n->condition)
        return items;
    scope *trial = scope_inside(s);
    for (size_t i = 0; i < items.count; i++) {
        assign(trial, n->target, items.items[i]);
        if (is_true(eval(trial, n->condition)))
            list_add(s->job, &chosen, items.items[i]);
    }
    return chosen;
}

static flow run_for(scope *s, const node *n, writer *out)
{
    list items = loop_items(s, n);
    for (size_t i = 0; i < items.count; i++) {
        scope *pass = scope_inside(s);
        job_spend(s->job, 4); /* a scope costs more than other steps */
        bind_name(pass, "loop", (value){.kind = VALUE_LOOP, .loop = {items, i}});
        assign(pass, n->target, items.items[i]);
        if (run_all(pass, n->body, out) == FLOW_BREAK)
            break;
    }
    return items.count ? FLOW_NEXT : run_all(scope_inside(s), n->other, out);
}

static flow run(scope *s, const node *n, writer *out)
{
    s->job->line = n->line;
    switch (n->kind) {
    case NODE_IF:
        return run_all(s, is_true(eval(s, n->condition)) ? n->body : n->other, out);
    case NODE_FOR:
        return run_for(s, n, out);
    case NODE_BREAK:
        return FLOW_BREAK;
    case NODE_CONTINUE:
        return FLOW_CONTINUE;
    case NODE_SET:
        assign(s, n->target, eval(s, n->subject));
        return FLOW_NEXT;
    case NODE_MACRO:
        job_spend(s->job, 1);
        bind_name(s, n->name, (value){.kind = VALUE_MACRO, .macro = {n, s}});
        return FLOW_NEXT;
    default:
        write_value(out, eval(s, n->subject));
        return FLOW_NEXT;
    }
}

static flow run_all(scope *s, const node *statements, writer *out)
{
    flow then = FLOW_NEXT;
    job_enter(s->job);
    for (; statements && then == FLOW_NEXT; statements = statements->next)
        then = run(s, statements, out);
    job_leave(s->job);
    return then;
}

text eval_template(job *j, const node *statements, dict *variables)
{
    scope top = {.job = j, .variables = variables};
    text output = capture(&top, statements).string;
    j->line = 0;
    return output;
}

/* parser.c - recursive descent over Jinja's grammar: expressions first, then statements. */
#include "text/jinja/parser.h"

#include <string.h>

#include "text/jinja/lexer.h"

typedef struct {
    job *job;
    const lexeme *next;
    bool in_loop;
} parser;

/* From the loosest binding to the tightest. */
typedef enum { LEVEL_COMPARE, LEVEL_SUM, LEVEL_JOIN, LEVEL_PRODUCT, LEVEL_POWER } level;

static const struct {
    const char *spelling;
    level level;
    binary_operator *apply;
} operators[] = {
    {"==", LEVEL_COMPARE, op_equal},   {"!=", LEVEL_COMPARE, op_unequal},
    {"<", LEVEL_COMPARE, op_less},     {"<=", LEVEL_COMPARE, op_at_most},
    {">", LEVEL_COMPARE, op_greater},  {">=", LEVEL_COMPARE, op_at_least},
    {"in", LEVEL_COMPARE, op_in},      {"+", LEVEL_SUM, op_add},
    {"-", LEVEL_SUM, op_subtract},     {"~", LEVEL_JOIN, op_concatenate},
    {"*", LEVEL_PRODUCT, op_multiply}, {"/", LEVEL_PRODUCT, op_divide},
    {"%", LEVEL_PRODUCT, op_modulo},   {"//", LEVEL_PRODUCT, op_floor_divide},
    {"**", LEVEL_POWER, op_power},
};

static bool spells(const lexeme *l, const char *spelling)
{
    return (l->kind == LEX_SYMBOL || l->kind == LEX_NAME) && !strcmp(l->spelling, spelling);
}

static bool sees(const parser *p, const char *spelling)
{
    return spells(p->next, spelling);
}

static const lexeme *take(parser *p)
{
    p->job->line = p->next->line;
    return p->next++;
}

static bool takes(parser *p, const char *spelling)
{
    return sees(p, spelling) && take(p);
}

static bool takes_both(parser *p, const char *first, const char *second)
{
    return sees(p, first) && spells(p->next + 1, second) && take(p) && take(p);
}

static _Noreturn void fail_expecting(parser *p, const char *wanted)
{
    p->job->line = p->next->line;
    job_fail(p->job, "expected %s but found %s", wanted, p->next->spelling);
}

static void expect(parser *p, const char *spelling)
{
    if (!takes(p, spelling))
        fail_expecting(p, spelling);
}

static const char *expect_name(parser *p)
{
    if (p->next->kind != LEX_NAME)
        fail_expecting(p, "a name");
    return take(p)->spelling;
}

static node *make(parser *p, node_kind kind, node *subject)
{
    node *n = JOB_NEW(p->job, node, 1);
    *n = (node){.kind = kind, .line = p->job->line, .subject = subject};
    return n;
}

static node *make_constant(parser *p, value constant)
{
    node *n = make(p, NODE_CONSTANT, NULL);
    n->constant = constant;
    return n;
}

static node *make_binary(parser *p, binary_operator *apply, node *left, node *right)
{
    node *n = make(p, NODE_BINARY, left);
    n->apply = apply;
    n->other = right;
    return n;
}

/* Puts `n` at the end of a chain, and returns the new end. */
static node **append(node **end, node *n)
{
    *end = n;
    return &n->next;
}

static node *parse_expression(parser *p);

/* Whether another item comes before `closer`, which it passes. A last comma is allowed. */
static bool more_items(parser *p, bool first, const char *closer)
{
    if (first || takes(p, ","))
        return !takes(p, closer);
    expect(p, closer);
    return false;
}

static node *parse_collection(parser *p, node_kind kind, const char *closer)
{
    node *n = make(p, kind, NULL), **end = &n->items;
    while (more_items(p, end == &n->items, closer)) {
        end = append(end, parse_expression(p));
        if (kind == NODE_DICT) {
            expect(p, ":");
            end = append(end, parse_expression(p));
        }
    }
    return n;
}

static node *parse_arguments(parser *p)
{
    node *arguments = NULL, **end = &arguments;
    const char *keyword = NULL;
    while (more_items(p, end == &arguments, ")")) {
        if (p->next->kind == LEX_NAME && spells(p->next + 1, "=")) {
            keyword = take(p)->spelling;
            take(p);
        } else if (keyword) {
            fail_expecting(p, "another argument by name");
        }
        node *argument = parse_expression(p);
        argument->keyword = keyword;
        end = append(end, argument);
    }
    return arguments;
}

/* One item, or with commas a tuple that needs no brackets. */
static node *parse_tuple(parser *p, node *(*parse_item)(parser *))
{
    node *first = parse_item(p);
    if (!sees(p, ","))
        return first;
    node *tuple = make(p, NODE_TUPLE, NULL), **end = append(&tuple->items, first);
    while (takes(p, ",") && !sees(p, ")") && !sees(p, "%}") && !sees(p, "}}"))
        end = append(end, parse_item(p));
    return tuple;
}

static node *parse_constant(parser *p)
{
    value constant = take(p)->constant;
    while (constant.kind == VALUE_STRING && p->next->kind == LEX_CONSTANT &&
           p->next->constant.kind == VALUE_STRING)
        constant = op_add(p->job, constant, take(p)->constant);
    return make_constant(p, constant);
}

static node *parse_name(parser *p)
{
    const char *name = expect_name(p);
    node *n = make(p, NODE_NAME, NULL);
    n->name = name;
    return n;
}

static node *parse_primary(parser *p)
{
    if (p->next->kind == LEX_CONSTANT)
        return parse_constant(p);
    if (takes(p, "true") || takes(p, "True"))
        return make_constant(p, bool_value(true));
    if (takes(p, "false") || takes(p, "False"))
        return make_constant(p, bool_value(false));
    if (takes(p, "none") || takes(p, "None"))
        return make_constant(p, NONE);
    if (p->next->kind == LEX_NAME)
        return parse_name(p);
    if (takes(p, "["))
        return parse_collection(p, NODE_LIST, "]");
    if (takes(p, "{"))
        return parse_collection(p, NODE_DICT, "}");
    if (!takes(p, "("))
        fail_expecting(p, "an expression");
    node *inner = sees(p, ")") ? make(p, NODE_TUPLE, NULL) : parse_tuple(p, parse_expression);
    expect(p, ")");
    return inner;
}

static node *parse_bound(parser *p)
{
    return sees(p, ":") || sees(p, "]") ? make_constant(p, NONE) : parse_expression(p);
}

static node *parse_subscript(parser *p, node *subject)
{
    node *n = make(p, NODE_INDEX, subject);
    node *first = sees(p, ":") ? parse_bound(p) : parse_expression(p);
    if (takes(p, ":")) {
        n->kind = NODE_SLICE;
        node **end = append(append(&n->items, first), parse_bound(p));
        append(end, takes(p, ":") ? parse_bound(p) : make_constant(p, NONE));
    } else {
        n->other = first;
    }
    expect(p, "]");
    return n;
}

static node *parse_attribute(parser *p, node *subject)
{
    node *n = make(p, p->next->kind == LEX_CONSTANT ? NODE_INDEX : NODE_MEMBER, subject);
    if (n->kind == NODE_INDEX)
        n->other = parse_constant(p);
    else
        n->name = expect_name(p);
    return n;
}

static node *parse_postfix(parser *p, node *n)
{
    for (;;) {
        if (takes(p, ".")) {
            n = parse_attribute(p, n);
        } else if (takes(p, "[")) {
            n = parse_subscript(p, n);
        } else if (takes(p, "(")) {
            n = make(p, NODE_CALL, n);
            n->items = parse_arguments(p);
        } else {
            return n;
        }
    }
}

static node *parse_filter(parser *p, node *subject)
{
    node *n = make(p, NODE_FILTER, subject);
    n->name = expect_name(p);
    n->items = takes(p, "(") ? parse_arguments(p) : NULL;
    return n;
}

/* A test's one argument needs no brackets, as in `n is divisibleby 3`. */
static node *parse_test(parser *p, node *subject)
{
    bool negated = takes(p, "not");
    node *n = make(p, NODE_TEST, subject);
    n->name = expect_name(p);
    bool is_operand = p->next->kind == LEX_NAME && !sees(p, "else") && !sees(p, "and") &&
                      !sees(p, "or") && !sees(p, "if");
    if (takes(p, "("))
        n->items = parse_arguments(p);
    else if (is_operand || p->next->kind == LEX_CONSTANT || sees(p, "[") || sees(p, "{"))
        n->items = parse_postfix(p, parse_primary(p));
    return negated ? make(p, NODE_NOT, n) : n;
}

static node *parse_signed(parser *p)
{
    if (!sees(p, "-") && !sees(p, "+"))
        return parse_postfix(p, parse_primary(p));
    binary_operator *apply = spells(take(p), "-") ? op_subtract : op_add;
    job_enter(p->job);
    node *operand = parse_signed(p);
    job_leave(p->job);
    return make_binary(p, apply, make_constant(p, integer_value(0)), operand);
}

static node *parse_operand(parser *p)
{
    node *n = parse_signed(p);
    for (;;) {
        if (takes(p, "|"))
            n = parse_filter(p, n);
        else if (takes(p, "is"))
            n = parse_test(p, n);
        else
            return n;
    }
}

static binary_operator *take_operator(parser *p, level wanted)
{
    if (wanted == LEVEL_COMPARE && takes_both(p, "not", "in"))
        return op_not_in;
    for (size_t i = 0; i < COUNT_OF(operators); i++)
        if (operators[i].level == wanted && takes(p, operators[i].spelling))
            return operators[i].apply;
    return NULL;
}

static node *parse_arithmetic(parser *p, level at)
{
    if (at > LEVEL_POWER)
        return parse_operand(p);
    node *n = parse_arithmetic(p, at + 1);
    for (binary_operator *apply; (apply = take_operator(p, at));)
        n = make_binary(p, apply, n, parse_arithmetic(p, at + 1));
    return n;
}

/* a < b < c means a < b and b < c. */
static node *parse_comparison(parser *p)
{
    node *left = parse_arithmetic(p, LEVEL_SUM), *all = NULL;
    for (binary_operator *apply; (apply = take_operator(p, LEVEL_COMPARE));) {
        node *comparison = make_binary(p, apply, left, parse_arithmetic(p, LEVEL_SUM));
        if (all) {
            all = make(p, NODE_AND, all);
            all->other = comparison;
        } else {
            all = comparison;
        }
        left = comparison->other;
    }
    return all ? all : left;
}

static node *parse_not(parser *p)
{
    job_enter(p->job);
    node *n = takes(p, "not") ? make(p, NODE_NOT, parse_not(p)) : parse_comparison(p);
    job_leave(p->job);
    return n;
}

static node *parse_and(parser *p)
{
    node *n = parse_not(p);
    while (takes(p, "and")) {
        n = make(p, NODE_AND, n);
        n->other = parse_not(p);
    }
    return n;
}

static node *parse_or(parser *p)
{
    node *n = parse_and(p);
    while (takes(p, "or")) {
        n = make(p, NODE_OR, n);
        n->other = parse_and(p);
    }
    return n;
}

static node *parse_expression(parser *p)
{
    job_enter(p->job);
    node *n = parse_or(p);
    while (takes(p, "if")) {
        n = make(p, NODE_CHOICE, n);
        n->condition = parse_or(p);
        n->other = takes(p, "else") ? parse_expression(p) : NULL;
    }
    job_leave(p->job);
    return n;
}

/* Statements. Each function starts after its keyword, and stops before its last %}. */

static node *parse_statements(parser *p);

/* The end of a tag, and the statements up to a tag that begins none. */
static node *parse_body(parser *p)
{
    takes(p, ":");
    expect(p, "%}");
    return parse_statements(p);
}

static void expect_end(parser *p, const char *keyword)
{
    takes(p, "{%");
    expect(p, keyword);
}

/* Statements whose output is a value. A loop around them cannot be left from inside. */
static node *parse_capture(parser *p, const char *end)
{
    bool in_loop = p->in_loop;
    node *n = make(p, NODE_CAPTURE, NULL);
    p->in_loop = false;
    n->body = parse_body(p);
    p->in_loop = in_loop;
    expect_end(p, end);
    return n;
}

static node *parse_if(parser *p)
{
    node *first = make(p, NODE_IF, NULL), *n = first;
    for (;;) {
        n->condition = parse_tuple(p, parse_expression);
        n->body = parse_body(p);
        if (!takes_both(p, "{%", "elif"))
            break;
        n->other = make(p, NODE_IF, NULL);
        n = n->other;
    }
    if (takes_both(p, "{%", "else"))
        n->other = parse_body(p);
    expect_end(p, "endif");
    return first;
}

static node *parse_target(parser *p)
{
    if (!takes(p, "(")) {
        node *n = parse_name(p);
        if (!takes(p, "."))
            return n;
        n = make(p, NODE_MEMBER, n);
        n->name = expect_name(p);
        return n;
    }
    job_enter(p->job);
    node *targets = parse_tuple(p, parse_target);
    job_leave(p->job);
    expect(p, ")");
    return targets;
}

static node *parse_for(parser *p)
{
    bool in_loop = p->in_loop;
    node *n = make(p, NODE_FOR, NULL);
    n->target = parse_tuple(p, parse_target);
    expect(p, "in");
    n->subject = parse_tuple(p, parse_or);
    n->condition = takes(p, "if") ? parse_expression(p) : NULL;
    p->in_loop = true;
    n->body = parse_body(p);
    p->in_loop = in_loop;
    if (takes_both(p, "{%", "else"))
        n->other = parse_body(p);
    expect_end(p, "endfor");
    return n;
}

/* Filters, and then the block that they apply to. */
static node *parse_filtered_block(parser *p, bool has_filter, const char *end)
{
    node *block = make(p, NODE_CAPTURE, NULL), *n = block;
    for (; has_filter; has_filter = takes(p, "|"))
        n = parse_filter(p, n);
    *block = *parse_capture(p, end);
    return n;
}

static node *parse_set(parser *p)
{
    node *n = make(p, NODE_SET, NULL);
    n->target = parse_tuple(p, parse_target);
    n->subject = takes(p, "=") ? parse_tuple(p, parse_expression)
                               : parse_filtered_block(p, takes(p, "|"), "endset");
    return n;
}

static node *parse_macro(parser *p)
{
    node *n = make(p, NODE_MACRO, NULL), **end = &n->items;
    n->name = expect_name(p);
    expect(p, "(");
    while (more_items(p, end == &n->items, ")")) {
        node *parameter = parse_name(p);
        parameter->subject = takes(p, "=") ? parse_expression(p) : NULL;
        end = append(end, parameter);
    }
    n->body = parse_capture(p, "endmacro")->body;
    return n;
}

static node *parse_filter_block(parser *p)
{
    return make(p, NODE_OUTPUT, parse_filtered_block(p, true, "endfilter"));
}

/* transformers marks the assistant's text with this, for training. */
static node *parse_generation(parser *p)
{
    return make(p, NODE_OUTPUT, parse_capture(p, "endgeneration"));
}

static node *parse_jump(parser *p)
{
    const lexeme *keyword = p->next - 1;
    if (!p->in_loop)
        job_fail(p->job, "%s is outside a loop", keyword->spelling);
    return make(p, spells(keyword, "break") ? NODE_BREAK : NODE_CONTINUE, NULL);
}

static const struct {
    const char *keyword;
    node *(*parse)(parser *p);
} statements[] = {
    {"if", parse_if},
    {"for", parse_for},
    {"set", parse_set},
    {"macro", parse_macro},
    {"break", parse_jump},
    {"continue", parse_jump},
    {"filter", parse_filter_block},
    {"generation", parse_generation},
};

/* NULL if no statement begins here. */
static node *parse_statement(parser *p)
{
    if (p->next->kind == LEX_TEXT)
        return make(p, NODE_OUTPUT, make_constant(p, take(p)->constant));
    if (takes(p, "{{")) {
        node *n = make(p, NODE_OUTPUT, parse_tuple(p, parse_expression));
        expect(p, "}}");
        return n;
    }
    for (size_t i = 0; i < COUNT_OF(statements); i++) {
        if (takes_both(p, "{%", statements[i].keyword)) {
            node *n = statements[i].parse(p);
            expect(p, "%}");
            return n;
        }
    }
    return NULL;
}

static node *parse_statements(parser *p)
{
    node *first = NULL, **end = &first;
    job_enter(p->job);
    for (node *n; (n = parse_statement(p));)
        end = append(end, n);
    job_leave(p->job);
    return first;
}

const node *parse_template(job *j, slice source)
{
    parser p = {.job = j, .next = lex_template(j, source)};
    const node *all = parse_statements(&p);
    if (takes(&p, "{%"))
        fail_expecting(&p, "a statement that hearth knows");
    return all;
}

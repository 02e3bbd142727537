/* grammar.c - puts a reply's rules together, and answers for tokens. The parts are in grammar/:
 *
 *   schema -> demands -> values -> rules -> machine -> token_index -> mask */
#include "text/grammar.h"

#include <stdlib.h>

#include "text/grammar/token_index.h"
#include "text/grammar/values.h"
#include "text/tags.h"

enum { KEPT_MASKS = 61 };

/* What would make the reply parser end a value in <parameter> tags, or doubt where it ends. */
#define VALUE_GUARD \
    TAG_PARAMETER_END "|" TAG_CALL "|" TAG_CALL_END "|\n" TAG_PARAMETER "|\n" TAG_FUNCTION
_Static_assert(sizeof VALUE_GUARD <= 64, "a guard has a bit for each byte");

struct grammar {
    const token_index *index;
    job job; /* owns the rules */
    const rule *start;
    machine machine;
    int32_t state;
    struct {
        int32_t state;
        uint64_t *bits;
    } masks[KEPT_MASKS]; /* by state, modulo their count */
};

typedef struct {
    const grammar_options *options;
    builder builder;
    compiler compiler;
    const char *tool; /* in hand, for errors */
    rule *start;
    struct strict_tool {
        const char *name;
        const rule *arguments;
    } * strict;
    size_t n_strict;
} building;

static rule *compile(building *w, json_object *schema, bool strict, spelling how)
{
    intern_free(&w->compiler.seen);
    w->compiler = (compiler){.b = &w->builder, .root = schema, .strict = strict};
    return schema_body(&w->compiler, how);
}

static rule *arguments_of(building *w, json_object *function, rule *next)
{
    builder *b = &w->builder;
    bool strict = member_is_true(function, "strict");
    w->tool = member_text(function, "name");
    if (!is_label(w->tool))
        job_fail(b->job, "a model cannot write that name in a call");
    rule *body = compile(w, member_of(function, "parameters"), strict,
                         w->options->form == CALLS_XML ? AS_PARAMETERS : AS_JSON_OBJECT);
    if (strict) {
        w->strict = job_grow(b->job, w->strict, w->n_strict, sizeof *w->strict);
        w->strict[w->n_strict++] = (struct strict_tool){.name = w->tool, .arguments = body};
    }
    w->tool = NULL;
    return rule_once(b, body, next);
}

/* The part of a call that differs by tool. */
static rule *name_and_arguments(building *w, json_object *function, rule *next)
{
    builder *b = &w->builder;
    const char *name = member_text(function, "name");
    rule *arguments = arguments_of(w, function, next);
    return w->options->form == CALLS_XML
               ? rule_text(b, name, rule_text(b, ">\n", arguments))
               : rule_quoted(b, name, rule_text(b, ", \"arguments\": ", arguments));
}

/* The token that ended a name may have gone on, so white space is not prescribed here. A call
 * starts with its tool's name and a newline, which only choose the rules. */
static rule *calls_after_name(building *w)
{
    builder *b = &w->builder;
    const grammar_options *o = w->options;
    bool is_xml = o->form == CALLS_XML;
    rule *anything = rule_repeat(b, rule_range(b, 0, 255, b->end), 0, UNBOUNDED, b->end);
    rule *close = rule_space(b, rule_text(b, TAG_CALL_END, anything)), *any = NULL;
    close =
        is_xml ? rule_text(b, TAG_FUNCTION_END, close) : rule_space(b, rule_text(b, "}", close));
    for (size_t i = 0; i < items_in(o->tools); i++) {
        json_object *function = member_of(item_of(o->tools, i), "function");
        if (!member_is_true(function, "strict"))
            continue;
        rule *rest = rule_space(b, arguments_of(w, function, close));
        if (is_xml) {
            rest = rule_either(b, rest, rule_text(b, "\n", rest));
        } else {
            rest = rule_text(b, "\"arguments\"", rule_space(b, rule_text(b, ":", rest)));
            rest = rule_space(b, rule_text(b, ",", rule_space(b, rest)));
        }
        rest = rule_text(b, member_text(function, "name"), rule_text(b, "\n", rest));
        any = rule_either(b, any, rest);
    }
    return any;
}

typedef struct {
    const char *opener, *before_name, *after_arguments, *between, *closer;
} call_syntax;

static const call_syntax SYNTAXES[] = {
    [CALLS_JSON] = {"", TAG_CALL "\n{\"name\": ", "}\n" TAG_CALL_END, "\n", ""},
    [CALLS_XML] = {"", TAG_CALL "\n" TAG_FUNCTION, TAG_FUNCTION_END "\n" TAG_CALL_END, "\n", ""},
    [CALLS_LIST] = {TAG_CALL "[", "{\"name\": ", "}", ", ", "]"},
};

static rule *calls(building *w)
{
    builder *b = &w->builder;
    const grammar_options *o = w->options;
    const call_syntax *syntax = &SYNTAXES[o->form];
    rule *close = rule_text(b, syntax->after_arguments, b->end), *any = NULL;
    bool found = false;
    for (size_t i = 0; i < items_in(o->tools); i++) {
        json_object *function = member_of(item_of(o->tools, i), "function");
        if (!o->tool_name || !strcmp(o->tool_name, member_text(function, "name"))) {
            any = rule_either(b, any, name_and_arguments(w, function, close));
            found = true;
        }
    }
    if (!found)
        job_fail(b->job, "there is no tool %s", o->tool_name ? o->tool_name : "to call");
    rule *call = rule_text(b, syntax->before_name, any);
    rule *more = rule_repeat(b, rule_text(b, syntax->between, call), 0, o->one_call ? 0 : UNBOUNDED,
                             rule_text(b, syntax->closer, b->end));
    return rule_text(b, syntax->opener, rule_once(b, call, more));
}

static void build(job *j, void *context)
{
    building *w = context;
    builder *b = &w->builder;
    const grammar_options *o = w->options;
    builder_init(b, j);
    if (o->schema || o->json_object)
        w->start = compile(w, o->schema, true, o->json_object ? AS_JSON_OBJECT : AS_JSON);
    if (o->form == CALLS_XML)
        builder_guard_strings(b, VALUE_GUARD);
    if (o->tools || o->tool_name)
        w->start = rule_either(b, w->start, o->after_name ? calls_after_name(w) : calls(w));
    if (o->thinking) {
        rule *gap = rule_repeat(b, rule_text(b, "\n", b->end), 0, 2, w->start);
        w->start = rule_until(b, TAG_THINK_END, gap);
    }
    rules_mark_live(b);
    for (size_t i = 0; i < w->n_strict; i++)
        if (!w->strict[i].arguments || !w->strict[i].arguments->live)
            job_fail(j, "tool \"%s\": no output fits the schema", w->strict[i].name);
    if (!w->start || !w->start->live)
        job_fail(j, "no output fits the schema");
}

static bool machine_ok(const grammar *g, error *err)
{
    return !g->machine.failed || error_set(err, "following the schema takes too much memory");
}

grammar *grammar_new(const token_index *index, const grammar_options *options, error *err)
{
    grammar *g = malloc(sizeof *g);
    if (!g) {
        error_write(err, "out of memory");
        return NULL;
    }
    *g = (grammar){.index = index, .job.subject = "the schema"};
    building w = {.options = options};
    bool ok = job_run(&g->job, build, &w, err);
    intern_free(&w.compiler.seen);
    g->start = w.start;
    if (ok)
        g->state = machine_start(&g->machine, w.start);
    else if (w.tool)
        error_prepend(err, "tool \"%s\"", w.tool);
    if (ok && machine_ok(g, err))
        return g;
    grammar_free(g);
    return NULL;
}

void grammar_free(grammar *g)
{
    if (!g)
        return;
    machine_free(&g->machine);
    arena_free(&g->job.memory);
    free(g);
}

size_t grammar_bytes(const grammar *g)
{
    return g ? g->job.memory.bytes : 0;
}

static int32_t state_after(grammar *g, int32_t token)
{
    const tokenizer *t = g->index->words;
    if (!token_is_text(t, token))
        return tokenizer_is_stop(t, token) && grammar_complete(g) ? g->state : STATE_DEAD;
    slice piece = tokenizer_piece(t, token);
    int32_t state = g->state;
    for (size_t at = 0; at < piece.length && state != STATE_DEAD; at++)
        state = machine_move(&g->machine, state, (uint8_t)piece.data[at]);
    return state;
}

bool grammar_allows(grammar *g, int32_t token)
{
    return state_after(g, token) != STATE_DEAD;
}

const uint64_t *grammar_mask(grammar *g, error *err)
{
    size_t slot = (size_t)g->state % KEPT_MASKS;
    if (!g->masks[slot].bits)
        g->masks[slot].bits = ARENA_NEW(&g->job.memory, uint64_t, g->index->mask_words, err);
    if (g->masks[slot].bits && g->masks[slot].state != g->state) {
        token_index_mask(g->index, &g->machine, g->state, g->masks[slot].bits);
        g->masks[slot].state = g->state;
    }
    return machine_ok(g, err) ? g->masks[slot].bits : NULL;
}

static void move_to(grammar *g, int32_t state)
{
    g->state = state;
    if (machine_trim(&g->machine, &g->state))
        for (size_t slot = 0; slot < KEPT_MASKS; slot++)
            g->masks[slot].state = STATE_DEAD;
}

bool grammar_accept(grammar *g, int32_t token, error *err)
{
    int32_t state = state_after(g, token);
    if (state == STATE_DEAD)
        return machine_ok(g, err) && error_set(err, "token %d does not fit the schema", token);
    move_to(g, state);
    return machine_ok(g, err);
}

bool grammar_take(grammar *g, slice text)
{
    for (size_t at = 0; at < text.length && g->state != STATE_DEAD; at++)
        move_to(g, machine_move(&g->machine, g->state, (uint8_t)text.data[at]));
    return g->state != STATE_DEAD;
}

bool grammar_begin_call(grammar *g, const char *tool)
{
    g->state = machine_start(&g->machine, g->start);
    return grammar_take(g, slice_of(tool)) && grammar_take(g, slice_of("\n"));
}

bool grammar_complete(const grammar *g)
{
    return !g->machine.failed && machine_facts(&g->machine, g->state).complete;
}

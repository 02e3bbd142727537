#include "text/strict_calls.h"

#include <stdlib.h>

#include "format/json_file.h"
#include "text/tags.h"

struct strict_calls {
    const token_index *index;
    json_object *tools;
    struct {
        bool tried;
        grammar *grammar;
    } forms[2];    /* by is_xml; compiled when first needed */
    size_t call;   /* the parser's number for the one that is followed, or 0 */
    grammar *open; /* its grammar */
};

bool has_strict_tool(json_object *tools)
{
    for (size_t i = 0; i < items_in(tools); i++)
        if (member_is_true(member_of(item_of(tools, i), "function"), "strict"))
            return true;
    return false;
}

static grammar *compile(const token_index *index, json_object *tools, call_form form, error *err)
{
    return grammar_new(index, &(grammar_options){.tools = tools, .form = form, .after_name = true},
                       err);
}

bool strict_calls_check(const token_index *index, json_object *tools, call_form form, error *err)
{
    grammar *g = compile(index, tools, form, err);
    bool ok = g;
    grammar_free(g);
    return ok;
}

strict_calls *strict_calls_new(const token_index *index, json_object *tools)
{
    strict_calls *s = malloc(sizeof *s);
    if (s)
        *s = (strict_calls){.index = index, .tools = tools};
    return s;
}

static grammar *grammar_of_form(strict_calls *s, bool is_xml)
{
    error unused;
    if (!s->forms[is_xml].tried)
        s->forms[is_xml].grammar =
            compile(s->index, s->tools, is_xml ? CALLS_XML : CALLS_JSON, &unused);
    s->forms[is_xml].tried = true;
    return s->forms[is_xml].grammar;
}

void strict_calls_free(strict_calls *s)
{
    if (!s)
        return;
    for (size_t i = 0; i < COUNT_OF(s->forms); i++)
        grammar_free(s->forms[i].grammar);
    free(s);
}

/* The grammar that stands where the call has got to. NULL if the call has already left it. */
static grammar *catch_up(strict_calls *s, reply_call call)
{
    grammar *g = grammar_of_form(s, call.is_xml);
    s->call = 0;
    return g && grammar_begin_call(g, member_text(call.tool, "name")) && grammar_take(g, call.rest)
               ? g
               : NULL;
}

bool strict_calls_admit(void *judge, reply_call call)
{
    if (!member_is_true(call.tool, "strict"))
        return true;
    grammar *g = catch_up(judge, call);
    if (g && !grammar_complete(g))
        grammar_take(g, slice_of(TAG_CALL_END));
    return g && grammar_complete(g);
}

grammar *strict_calls_follow(strict_calls *s, const reply_parser *p)
{
    reply_call call;
    size_t number = reply_open_call(p, &call);
    if (!number || !member_is_true(call.tool, "strict"))
        return NULL;
    if (number != s->call)
        s->open = catch_up(s, call);
    s->call = number;
    return s->open;
}

#include "server/thinking.h"

#include <limits.h>
#include <string.h>

void set_thinking(request *r, bool on)
{
    json_object_object_add(r->kwargs, "enable_thinking", json_object_new_boolean(on));
}

/* Returns whether `asked` is a level that clients know. */
static bool set_effort(request *r, slice asked)
{
    static const struct {
        const char *asked, *given; /* NULL turns thinking off */
    } efforts[] = {{"none", NULL},       {"off", NULL},     {"minimal", NULL},  {"low", "low"},
                   {"medium", "medium"}, {"high", "xhigh"}, {"xhigh", "xhigh"}, {"max", "xhigh"}};
    for (size_t i = 0; i < COUNT_OF(efforts); i++) {
        if (!slice_is(asked, efforts[i].asked))
            continue;
        json_object_object_del(r->kwargs, "reasoning_effort");
        if (efforts[i].given)
            put_slice(r->kwargs, "reasoning_effort", slice_of(efforts[i].given));
        else
            set_thinking(r, false);
        return true;
    }
    return false;
}

void read_effort(request *r, json_object *from, const char *key)
{
    slice asked = field_text(&r->in, from, key);
    if (asked.length && !set_effort(r, asked))
        refuse(&r->in, key, "must be none, minimal, low, medium, high, xhigh or max");
}

typedef struct {
    bool on, off;
} votes;

static void read_switch(request *r, json_object *from, const char *key, votes *v)
{
    if (member_of(from, key))
        *(field_flag(&r->in, from, key, true) ? &v->on : &v->off) = true;
}

/* The model cannot think only between calls, and Anthropic's own stand-in for that is "disabled".
 */
static void read_type(request *r, json_object *thinking, votes *v)
{
    if (has_type(thinking, "enabled") || has_type(thinking, "adaptive"))
        v->on = true;
    else if (has_type(thinking, "disabled") || has_type(thinking, "between_tools"))
        v->off = true;
    else if (member_of(thinking, "type"))
        refuse(&r->in, "thinking", "its type must be enabled, adaptive, between_tools or disabled");
}

static void read_budget(request *r, json_object *from, const char *key)
{
    int budget = field_count(&r->in, from, key, -1, INT_MAX, -1);
    r->has_budget |= !!member_of(from, key);
    if (budget >= 0)
        r->thinking_budget = MIN(r->thinking_budget, budget);
}

void read_thinking(request *r)
{
    json_object *body = r->body, *thinking = member_of(body, "thinking"),
                *reasoning = member_of(body, "reasoning");
    bool think_is_level = is_string(member_of(body, "think"));
    votes v = {.on = think_is_level};
    read_switch(r, body, "enable_thinking", &v);
    if (!think_is_level)
        read_switch(r, body, "think", &v);
    if (is_flag(thinking))
        read_switch(r, body, "thinking", &v);
    else
        read_type(r, field_object(&r->in, body, "thinking"), &v);
    if (is_flag(reasoning))
        read_switch(r, body, "reasoning", &v);
    else
        read_switch(r, field_object(&r->in, body, "reasoning"), "enabled", &v);
    if (v.on || v.off)
        set_thinking(r, !v.off);

    if (think_is_level)
        read_effort(r, body, "think");
    read_effort(r, reasoning, "effort");
    read_effort(r, body, "reasoning_effort");

    read_budget(r, thinking, "budget_tokens");
    read_budget(r, reasoning, "max_tokens");
    read_budget(r, body, "thinking_budget");
    read_budget(r, body, "thinking_token_budget");
}

/* Templates test `is false`, which the string "false" would fail. */
static void read_kwarg_switch(request *r, json_object *kwargs, const char *key)
{
    json_object *value = member_of(kwargs, key);
    const char *word = is_flag(value) || is_string(value) ? json_object_get_string(value) : "";
    if (text_is_nocase(word, "true") || text_is_nocase(word, "false"))
        set_thinking(r, text_is_nocase(word, "true"));
    else if (value && !strcmp(key, "enable_thinking"))
        refuse(&r->in, "chat_template_kwargs", "%s must be true or false", key);
}

static void put_all(request *r, json_object *kwargs)
{
    for (const member_link *kwarg = first_member(kwargs); kwarg; kwarg = kwarg->next)
        put_shared(r->kwargs, member_key(kwarg), member_value(kwarg));
}

static void take_kwargs(request *r, json_object *kwargs, bool is_own)
{
    put_all(r, kwargs);
    set_effort(r, slice_of_string(member_of(kwargs, "reasoning_effort")));
    read_kwarg_switch(r, kwargs, "thinking");
    read_kwarg_switch(r, kwargs, "enable_thinking");
    if (is_own || !r->has_budget)
        read_budget(r, kwargs, "thinking_budget");
}

/* A request that names an effort wants thinking, and one that wants none has no use for an effort.
 */
static void put_settings_beneath(request *r, const options *o)
{
    json_object *own = r->kwargs, *wish = member_of(own, "enable_thinking");
    json_object *given =
        o->template_kwargs ? document_parse(slice_of(o->template_kwargs), &(error){0}) : NULL;
    r->kwargs = json_object_new_object();
    take_kwargs(r, given, false);
    if (o->effort)
        set_effort(r, slice_of(o->effort));
    if (o->no_think)
        set_thinking(r, false);
    if (member_of(own, "reasoning_effort"))
        json_object_object_del(r->kwargs, "enable_thinking");
    if (wish && !json_object_get_boolean(wish))
        json_object_object_del(r->kwargs, "reasoning_effort");
    put_all(r, own);
    if (!r->has_budget && o->thinking_budget != AUTO)
        r->thinking_budget = o->thinking_budget;
    json_object_put(own);
    json_object_put(given);
}

void read_kwargs(request *r)
{
    take_kwargs(r, field_object(&r->in, r->body, "chat_template_kwargs"), true);
    put_settings_beneath(r, r->served->options);
}

/* pattern.h - the regular expressions of schemas: reading them, and making rules of them. */
#pragma once
#include "text/grammar/rules.h"

typedef struct {
    char_range *ranges;
    size_t count;
} char_set;

typedef enum {
    MATCH_CHAR,     /* one of `set` */
    MATCH_SEQUENCE, /* the parts in turn */
    MATCH_EITHER,   /* one of the parts */
    MATCH_REPEAT,   /* its one part, from `least` to `most` times */
    MATCH_START,
    MATCH_END,
    MATCH_AHEAD, /* nothing, where what follows starts with its one part */
    MATCH_NOT_AHEAD,
} match_kind;

typedef struct pattern pattern;
struct pattern {
    match_kind kind;
    char_set set;
    pattern *parts;
    size_t count;
    uint32_t least, most;
    bool may_be_empty;
    bool needs_automaton; /* rules that follow its structure would be wrong, or slow */
};

/* pattern.c. The whole strings that hold a match of `source`, which has a NUL after it. NULL if
 * that cannot be read. */
const pattern *pattern_read(job *j, slice source);
rule *pattern_body(builder *b, const pattern *p, bool quoted); /* unless it needs an automaton */

/* formats.c */

typedef struct {
    const char *name, *pattern;
    uint32_t longest;
} string_format;

const string_format *format_by_name(const char *name); /* or NULL */

/* automaton.c. The strings that fit several patterns and have from `least` to `most` characters. */
typedef struct automaton automaton;

/* NULL if it would be too large. */
const automaton *automaton_new(job *j, const pattern *const *patterns, size_t count, uint32_t least,
                               uint32_t most);
bool automaton_is_empty(const automaton *a);
bool automaton_accepts(const automaton *a, slice text);
rule *automaton_body(builder *b, const automaton *a, bool quoted);

/* rules.h - a grammar over bytes, as a network of rules.
 *
 * A rule stands for all that may be written from there on, so networks are built from the end: each
 * function takes the rule that follows. NULL is the rule that nothing fits. A body is a network
 * that ends in the builder's `end`; it can be used from many places, itself included. */
#pragma once
#include "base/buffer.h"
#include "text/job.h"

#define UNBOUNDED UINT32_MAX

typedef enum {
    RULE_BYTE,   /* one from low to high, then next */
    RULE_FORK,   /* next or other */
    RULE_REPEAT, /* the body `other`, from least to most times, then next */
    RULE_COUNT,  /* next, if this is at most the `most`th count in the body under way */
    RULE_END,    /* of a body, or of the whole output */
} rule_kind;

typedef struct rule rule;
struct rule {
    rule_kind kind;
    uint8_t low, high;
    bool live;      /* some text leads from here to an end */
    bool any_plain; /* this is a body that takes any one plain character: see token_index.h */
    uint32_t least, most;
    rule *next, *other;
    /* Tags that consecutive bytes with this guard must not spell, with '|' between them: under 64
     * bytes in all. Each starts with '<' or a newline. */
    const char *guard;
    rule *newer;
};

typedef struct {
    job *job;
    rule *end, *newest; /* `end` is the oldest */
    size_t count;
    const char *guard; /* for the characters of strings */
    rule *space, *any_character[2];
    struct string_kind *strings; /* for string_values.c */
} builder;

void builder_init(builder *b, job *j);
void builder_guard_strings(builder *b, const char *guard); /* all later strings */
void rules_mark_live(builder *b);

rule *rule_range(builder *b, int low, int high, rule *next);
rule *rule_text(builder *b, const char *text, rule *next);
rule *rule_one_of(builder *b, slice *texts, size_t count, rule *next); /* sorts `texts` */
rule *rule_either(builder *b, rule *one, rule *other);
rule *rule_repeat(builder *b, rule *body, uint32_t least, uint32_t most, rule *next);
rule *rule_once(builder *b, rule *body, rule *next);
rule *rule_count(builder *b, uint32_t most, rule *next); /* only in a body that is taken once */
rule *rule_later(builder *b); /* a rule that is what its `next` will be */

bool breaks_guard(const builder *b, slice text); /* as a line of its own */

rule *rule_space(builder *b, rule *next);                  /* what may stand between JSON tokens */
rule *rule_until(builder *b, const char *tag, rule *next); /* any bytes, then the tag */

/* strings.c. With `quoted`, characters are written as inside a JSON string. */

typedef struct {
    int32_t first, last;
} char_range;

enum { LAST_CHAR = 0x10FFFF };

rule *rule_quoted(builder *b, const char *text, rule *next); /* that one JSON string */

/* Bodies that take one character. */
rule *character_in(builder *b, const char_range *ranges, size_t count, bool quoted);
rule *any_character(builder *b, bool quoted);

/* numbers.c */

typedef struct {
    long double value; /* infinite if there is no bound */
    bool exclusive;
} bound;

rule *rule_number(builder *b, bool whole, bound low, bound high, rule *next);

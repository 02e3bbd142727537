#include "text/grammar/rules.h"

#include <stdlib.h>
#include <string.h>

#include "base/libc.h"

enum { MAX_RULES = 1000000, MAX_INDENT = 20 };

static rule *add(builder *b, rule r)
{
    if (++b->count > MAX_RULES)
        job_fail(b->job, "%s needs more than %d rules", b->job->subject, MAX_RULES);
    rule *added = JOB_NEW(b->job, rule, 1);
    *added = r;
    if (b->newest)
        b->newest->newer = added;
    b->newest = added;
    return added;
}

void builder_init(builder *b, job *j)
{
    *b = (builder){.job = j};
    b->end = add(b, (rule){.kind = RULE_END, .live = true});
    rule *blank = rule_either(b, rule_text(b, " ", b->end), rule_text(b, "\t", b->end));
    rule *new_line = rule_text(b, "\n", rule_repeat(b, blank, 0, MAX_INDENT, b->end));
    b->space = rule_either(b, rule_text(b, " ", b->end), new_line);
}

void builder_guard_strings(builder *b, const char *guard)
{
    b->guard = guard;
    b->any_character[0] = b->any_character[1] = NULL;
    b->strings = NULL;
}

static bool is_live(const rule *r)
{
    return r && r->live;
}

static bool leads_to_end(const rule *r)
{
    if (r->kind == RULE_FORK)
        return is_live(r->next) || is_live(r->other);
    return is_live(r->next) && (r->kind != RULE_REPEAT || !r->least || is_live(r->other));
}

/* A rule is newer than those it leads to, so only recursion makes this take further passes. */
void rules_mark_live(builder *b)
{
    for (bool changed = true; changed;) {
        changed = false;
        job_spend(b->job, b->count);
        for (rule *r = b->end; r; r = r->newer) {
            if (!r->live && leads_to_end(r)) {
                r->live = true;
                changed = true;
            }
        }
    }
}

rule *rule_range(builder *b, int low, int high, rule *next)
{
    if (!next || low > high)
        return NULL;
    return add(b, (rule){RULE_BYTE, .low = (uint8_t)low, .high = (uint8_t)high, .next = next});
}

static rule *rule_bytes(builder *b, const char *bytes, size_t length, rule *next)
{
    while (length--)
        next = rule_range(b, (uint8_t)bytes[length], (uint8_t)bytes[length], next);
    return next;
}

rule *rule_text(builder *b, const char *text, rule *next)
{
    return rule_bytes(b, text, strlen(text), next);
}

rule *rule_either(builder *b, rule *one, rule *other)
{
    if (!one || !other)
        return one ? one : other;
    return add(b, (rule){RULE_FORK, .next = one, .other = other});
}

rule *rule_later(builder *b)
{
    return add(b, (rule){.kind = RULE_FORK});
}

rule *rule_repeat(builder *b, rule *body, uint32_t least, uint32_t most, rule *next)
{
    if (!next || least > most)
        return NULL;
    return add(b, (rule){RULE_REPEAT, .least = least, .most = most, .next = next, .other = body});
}

rule *rule_once(builder *b, rule *body, rule *next)
{
    return rule_repeat(b, body, 1, 1, next);
}

rule *rule_count(builder *b, uint32_t most, rule *next)
{
    return next ? add(b, (rule){.kind = RULE_COUNT, .most = most, .next = next}) : NULL;
}

bool breaks_guard(const builder *b, slice text)
{
    for (const char *tag = b->guard; tag && *tag; tag += *tag == '|') {
        size_t length = strcspn(tag, "|");
        if (slice_find(text, (slice){tag, length}) ||
            (*tag == '\n' && text.length >= length - 1 && !memcmp(text.data, tag + 1, length - 1)))
            return true;
        tag += length;
    }
    return false;
}

rule *rule_space(builder *b, rule *next)
{
    return rule_repeat(b, b->space, 0, 1, next);
}

rule *rule_until(builder *b, const char *tag, rule *next)
{
    rule *any = rule_range(b, 0, 255, b->end);
    any->guard = tag;
    any->any_plain = true;
    return rule_repeat(b, any, 0, UNBOUNDED, rule_text(b, tag, next));
}

static int compare_texts(const void *left, const void *right)
{
    return slice_order(*(const slice *)left, *(const slice *)right);
}

/* Sorted texts that agree before `from`, as a tree, so that a long list is no slower to follow. */
static rule *shared_prefixes(builder *b, const slice *texts, size_t count, size_t from, rule *next)
{
    slice first = texts[0], last = texts[count - 1];
    size_t common = from;
    while (common < first.length && common < last.length && first.data[common] == last.data[common])
        common++;
    size_t i = 0;
    while (i < count && texts[i].length == common)
        i++;
    rule *rest = i ? next : NULL;
    job_enter(b->job);
    job_spend(b->job, count);
    while (i < count) {
        size_t start = i;
        while (i < count && texts[i].data[common] == texts[start].data[common])
            i++;
        rest = rule_either(b, rest, shared_prefixes(b, texts + start, i - start, common, next));
    }
    job_leave(b->job);
    return rule_bytes(b, first.data + from, common - from, rest);
}

rule *rule_one_of(builder *b, slice *texts, size_t count, rule *next)
{
    if (!count)
        return NULL;
    qsort(texts, count, sizeof *texts, compare_texts);
    return shared_prefixes(b, texts, count, 0, next);
}

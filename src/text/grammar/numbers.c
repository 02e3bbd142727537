/* numbers.c - JSON numbers as rules, with or without bounds.
 *
 * A bounded number has no exponent, so it can be compared with its bounds digit by digit. While it
 * has matched a bound so far it is "on" that bound, and the bound's next digit limits its own. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "text/grammar/rules.h"

enum {
    MAX_DIGITS = 19,   /* in a row, so that a model cannot run on for ever */
    EXACT_DIGITS = 15, /* so few that reading them as a double cannot round onto a bound */
};

/* A bound that is not negative. */
typedef struct {
    char digits[400]; /* without the point */
    int whole, length;
    bool exclusive;
} decimal;

/* The numbers that have one count of whole digits. */
typedef struct {
    builder *b;
    const decimal *low, *high;
    int whole, length; /* digits before the point, and at most in all */
    rule *digit, *next;
} shape;

/* Microsoft's printf takes no long double. A bound that is no double is a 64-bit integer. */
static void spell(decimal *d, bound from)
{
    long double size = fabsl(from.value);
    int decimals = 0;
    if (size != (double)size)
        snprintf(d->digits, sizeof d->digits, "%llu", (unsigned long long)size);
    else
        do
            snprintf(d->digits, sizeof d->digits, "%.*f", decimals++, (double)size);
        while (strtod(d->digits, NULL) != (double)size);
    d->whole = (int)strcspn(d->digits, ".");
    if (d->digits[d->whole])
        memmove(d->digits + d->whole, d->digits + d->whole + 1, strlen(d->digits + d->whole));
    d->length = (int)strlen(d->digits);
    d->exclusive = from.exclusive;
}

static int digit_at(const decimal *d, int position)
{
    return position < d->length ? d->digits[position] : '0';
}

static bool is_reached(const decimal *d, int position)
{
    return position >= d->length || !d->digits[position + strspn(d->digits + position, "0")];
}

/* After `position` digits that are on neither bound. */
static rule *free_digits(const shape *s, int position)
{
    if (position > s->whole)
        return rule_repeat(s->b, s->digit, 0, (uint32_t)(s->length - position), s->next);
    rule *decimals = rule_repeat(s->b, s->digit, 1, (uint32_t)(s->length - s->whole), s->next);
    uint32_t left = (uint32_t)(s->whole - position);
    return rule_repeat(s->b, s->digit, left, left,
                       rule_either(s->b, s->next, rule_text(s->b, ".", decimals)));
}

static rule *digits_from(const shape *s, int position, bool on_low, bool on_high);

static rule *next_digit(const shape *s, int position, bool on_low, bool on_high)
{
    builder *b = s->b;
    int low = on_low ? digit_at(s->low, position) : !position && s->whole > 1 ? '1' : '0';
    int high = on_high ? digit_at(s->high, position) : '9';
    if (low >= high)
        return rule_range(b, low, high, digits_from(s, position + 1, on_low, on_high));
    rule *any = rule_range(b, low + on_low, high - on_high, free_digits(s, position + 1));
    if (on_low)
        any =
            rule_either(b, any, rule_range(b, low, low, digits_from(s, position + 1, true, false)));
    if (on_high)
        any = rule_either(b, any,
                          rule_range(b, high, high, digits_from(s, position + 1, false, true)));
    return any;
}

static rule *digits_from(const shape *s, int position, bool on_low, bool on_high)
{
    if (position && !on_low && !on_high)
        return free_digits(s, position);
    rule *more = position < s->length ? next_digit(s, position, on_low, on_high) : NULL;
    if (position == s->whole)
        more = rule_text(s->b, ".", more);
    bool too_low = on_low && (s->low->exclusive || !is_reached(s->low, position));
    bool too_high = on_high && s->high->exclusive && is_reached(s->high, position);
    return rule_either(s->b, more, position < s->whole || too_low || too_high ? NULL : s->next);
}

/* 0 <= from <= to */
static rule *magnitudes(shape s, bool whole, bound from, bound to)
{
    decimal low, high = {.whole = INT16_MAX};
    spell(&low, from);
    if (isfinite(to.value))
        spell(&high, to);
    s.low = &low;
    s.high = &high;
    int decimals = MAX(low.length - low.whole, high.length - high.whole);
    int longest = MIN(high.whole, MAX(low.whole + 1, whole ? MAX_DIGITS : EXACT_DIGITS));
    rule *any = NULL;
    for (s.whole = low.whole; s.whole <= longest; s.whole++) {
        s.length = whole ? s.whole : MAX(s.whole + decimals, EXACT_DIGITS);
        any =
            rule_either(s.b, any, digits_from(&s, 0, s.whole == low.whole, s.whole == high.whole));
    }
    return any;
}

static rule *unbounded_number(builder *b, bool whole, rule *digit, rule *next)
{
    if (!whole) {
        rule *power = rule_repeat(b, digit, 1, 2, next);
        power = rule_one_of(b, (slice[]){{"", 0}, {"+", 1}, {"-", 1}}, 3, power);
        next = rule_either(b, next, rule_one_of(b, (slice[]){{"e", 1}, {"E", 1}}, 2, power));
        next = rule_either(b, next, rule_text(b, ".", rule_repeat(b, digit, 1, MAX_DIGITS, next)));
    }
    rule *positive = rule_range(b, '1', '9', rule_repeat(b, digit, 0, MAX_DIGITS - 1, next));
    rule *magnitude = rule_either(b, rule_text(b, "0", next), positive);
    return rule_either(b, magnitude, rule_text(b, "-", magnitude));
}

rule *rule_number(builder *b, bool whole, bound low, bound high, rule *next)
{
    shape s = {.b = b, .digit = rule_range(b, '0', '9', b->end), .next = next};
    if (isinf(low.value) && isinf(high.value))
        return unbounded_number(b, whole, s.digit, next);
    if (low.value > high.value)
        return NULL;
    rule *positive = NULL, *negative = NULL;
    if (high.value >= 0)
        positive = magnitudes(s, whole, low.value < 0 ? (bound){0, false} : low, high);
    if (low.value < 0)
        negative = magnitudes(s, whole, high.value >= 0 ? (bound){0, true} : high, low);
    return rule_either(b, positive, rule_text(b, "-", negative));
}

/* lookup.h - prompt lookup: finds where the latest tokens have occurred before. What followed them
 * there is a good draft when a model quotes or edits its context. */
#pragma once
#include "base/arena.h"

enum { LOOKUP_LEAST = 3, LOOKUP_BUCKETS = 1 << 15 };

/* Chains of the places where runs of LOOKUP_LEAST tokens end, by hash, newest first. */
typedef struct {
    int32_t *newest, *older;
    int indexed;
} lookup;

typedef struct {
    int next;   /* the index of the token that followed */
    int length; /* 0 if there is no match */
} lookup_match;

bool lookup_start(lookup *l, int capacity, arena *memory, error *err);
void lookup_forget(lookup *l); /* call it when tokens that it has seen change */

/* The longest recent match for the end of `tokens`. */
lookup_match lookup_find(lookup *l, const int32_t *tokens, int count);

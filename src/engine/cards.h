/* cards.h - which cards an engine uses, and in which way. */
#pragma once
#include "engine/config.h"
#include "gpu/gpu.h"

typedef struct {
    device *device; /* NULL if the card is only supposed */
    device_facts about;
    device_rates rates; /* zero unless a choice has needed them */
} chosen_card;

typedef struct {
    chosen_card at[MAX_ENGINE_CARDS];
    int count;
    split_way way;
    notice_list reasons; /* a line for the way, and for each card that is left out */
} card_set;

/* Opens the cards that are named; or else the best one, if any opens. The set starts zeroed. */
bool cards_open(card_set *set, const engine_config *config, bool has_experts, notice_list *notices,
                error *err);

/* If no card was named, adds those that help, and is true if there are any. `fits` tells that the
 * first holds all that there is to hold. */
bool cards_add_helpful(card_set *set, const engine_config *config, bool has_experts, bool fits);

/* Leaves only the largest of those, since the plan for all has failed. */
void cards_keep_one(card_set *set, const error *why);
void cards_close(card_set *set);

/* ---- The choice itself, from the cards' facts and rates alone */

typedef struct {
    split_way way;
    const char *why;                        /* that way */
    int main;                               /* the card that the others are measured against */
    const char *left_out[MAX_ENGINE_CARDS]; /* the reason, or NULL for a card that is used */
} card_choice;

card_choice cards_choose(const card_set *set, split_way asked, bool has_experts, bool uses_all);
bool cards_are_alike(const card_set *set, int count); /* the first so many give the same bits */

/* expert_cards.h - further cards that hold nothing but experts.
 *
 * They have the first slots of another card's cache, so one policy fills them all and no expert is
 * in two. That card asks for these experts as it asks for the CPU's, through its mailbox, and the
 * host passes them on. So the cards never meet, and may be of different makers. */
#pragma once
#include "device/device.h"
#include "experts/policy.h"
#include "experts/settings.h"

/* Whoever makes one sets the first two. */
typedef struct {
    device *device; /* borrowed */
    size_t room;    /* for slots */

    uint8_t *block;
    size_t start, end; /* its part of the cache's bytes */
    const int64_t *sums;
    bool is_working;
    uint64_t hits, bytes_hit;
} expert_card;

typedef struct {
    expert_card at[MAX_ENGINE_CARDS - 1];
    int count;

    const expert_cache *cache;
    slot_job jobs[MAX_EXPERTS];
    bool failed;
    error fault;
} expert_cards;

#define EACH_EXPERT_CARD(it, cards) \
    for (expert_card *it = (cards)->at; it < (cards)->at + (cards)->count; it++)

/* Takes their memory, for a cache of at most so many slots and requests of so many tokens. */
bool expert_cards_load(expert_cards *c, const model *m, int most_slots, int max_tokens, error *err);

static inline size_t expert_cards_bytes(const expert_cards *c)
{
    return c->count ? c->at[c->count - 1].end : 0;
}

int expert_cards_find(const expert_cards *c, int slot); /* the card that has a remote slot */
uint8_t *expert_cards_address(const expert_cards *c, int slot);

/* ---- For the thread that answers the mailbox. A fault is kept. */

void expert_cards_start(expert_cards *c, const mailbox *mail); /* their jobs of the request */
void expert_cards_add(expert_cards *c, const mailbox *mail);   /* waits, and adds to its sums */

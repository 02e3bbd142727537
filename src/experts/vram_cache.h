/* vram_cache.h - one card's slots for experts: filling them as policy.h decides, and keeping the
 * card's table of them true.
 *
 * The policy runs while the card works, and nothing waits for it. A swap takes three decode steps.
 * During the first it is chosen. Before the second the slot leaves the table, and during it the
 * copy starts. Before the first step that finds the copy done, the newcomer enters the table.
 *
 * A landing (device/routing.h) costs no copy. Its victims are chosen as a step begins, and reach
 * the card in time for all but its first layers. */
#pragma once
#include "experts/uploads.h"

/* Whoever makes one sets the first group, all of it borrowed, and zeroes the rest. */
typedef struct {
    upload_queue *uploads;  /* the card's, and then one for each of the store's expert cards */
    const uint8_t **table;  /* on the card: each expert's slot, or NULL */
    const uint32_t *demand; /* on the card: each expert's uses ever */
    victim *victims;        /* on the card: MAX_LANDINGS for each layer */

    expert_cache policy;
    uint8_t *block;        /* the card's own slots lie from its start */
    size_t room;           /* the part of it that is theirs between prompts */
    int opened;            /* the slots from here on have yet to be filled for the first time */
    bool waits_for_refill; /* after a prompt */
    bool lands;            /* it offers victims */
    uint64_t swapped, landed;

    uint32_t *demand_copy; /* this and the next three are in pinned RAM */
    victim *offered;
    landing *landings;
    slot_change *changes; /* what the table has yet to learn */
    int n_changes;
    expert_move *planned, *arriving;
    int n_planned, n_arriving;
    expert_weights *sources; /* of the planned, once their slots are empty */
    int *absent;             /* planned experts that are on the disk */
    bool moving;             /* this step found the copies done, so it may choose or start others */
    bool lent;
} vram_cache;

/* Deals the slots, and copies nothing yet. */
bool vram_cache_start(vram_cache *c, uint8_t *block, size_t bytes, bool can_miss, arena *memory,
                      error *err);
void vram_cache_load(vram_cache *c); /* once the store is loaded */

/* Lets experts come and go as fast as text wants, which is only right if all of them stay in RAM.
 */
void vram_cache_follow_text(vram_cache *c, bool lands);

/* Slots that loading has left empty fill as steps run, or a few with each call: false once full. */
bool vram_cache_fill_more(vram_cache *c);

void vram_cache_before_step(vram_cache *c);
void vram_cache_during_step(vram_cache *c);
void vram_cache_after_step(vram_cache *c); /* once the card has finished it */

/* Experts leave all but the block's first bytes: until told otherwise, or until the next step. */
void vram_cache_resize(vram_cache *c, size_t bytes);
void vram_cache_lend(vram_cache *c, size_t kept_bytes);

const uint32_t *vram_cache_read_demand(vram_cache *c); /* good until the next step */
const float *vram_cache_scores(vram_cache *c);         /* brought up to date */

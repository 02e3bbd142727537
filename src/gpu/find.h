/* find.h - the cards of this machine, as the modules of this build see them. */
#pragma once
#include "base/error.h"
#include "gpu/runtime.h"

enum { MAX_CARDS = 3 * MODULE_MAX_CARDS };

typedef struct {
    char id[24]; /* as --device takes it, such as cuda:1 */
    const gpu_runtime *runtime;
    int index;
    gpu_listing about;
} found_card;

/* `wanted` is a module, one of its cards, a card's number alone in the best card's module, or
 * "auto" for the cards of every maker. The best comes first: discrete before integrated, and then
 * by VRAM. Returns their count, with an error if 0. */
int cards_find(const char *wanted, found_card cards[MAX_CARDS], error *err);
int cards_find_several(const char *wanted, found_card cards[MAX_CARDS],
                       error *err); /* and emulators repeat */

/* The modules that drive real cards. */
enum { CARD_MODULES = 3 };
extern const char *const card_modules[CARD_MODULES];

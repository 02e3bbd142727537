/* scripts.h - the tokens that text in one writing system needs. */
#pragma once
#include "text/tokenizer.h"

#define SCRIPT_NAMES "en|latin|cyrillic|greek|arabic|hebrew|devanagari|thai|cjk"

/* Writes the ids below `limit` that belong to the script `name`, in rising order, and returns their
 * count; -1 with err set on failure. Markers and ASCII belong to every script, padding to none. */
int script_tokens(const tokenizer *t, const char *name, int limit, int32_t *ids, error *err);

/* Each token is in one group. Those from GROUP_LATIN on are scripts. */
enum {
    GROUP_MARKERS,
    GROUP_ASCII,
    GROUP_OTHER, /* symbols, parts of characters, rare scripts and padding */
    GROUP_LATIN, /* also the ASCII words that a vocabulary has added for other languages */
    TOKEN_GROUPS = GROUP_LATIN + 12
};

bool token_groups(const tokenizer *t, int count, uint8_t *groups, error *err);

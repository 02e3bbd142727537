/* card_defaults.h - the settings that a card starts with, by architecture and operating system.
 *
 * None of them changes an answer, and the user's own value always wins. */
#pragma once
#include "base/common.h"

typedef struct {
    const char *architecture; /* a prefix of the device's */
    const char *system;       /* as system_name gives it, or NULL for any */
    struct {
        int chunk; /* the most tokens in a batch */
        const char *source;
    } prompt;
    struct {
        bool graphs, lookahead, host_experts, checked_handshake; /* as in struct device */
        const char *source;
    } decode;
} card_defaults;

const card_defaults *card_defaults_for(const char *architecture, const char *system);

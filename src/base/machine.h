/* machine.h - what this computer is. Nothing here names the computer or its user. */
#pragma once
#include "base/common.h"

const char *system_name(void); /* Linux or WSL */

/* Whether a screen is connected to the card at this address, such as 0000:01:00.0. */
bool card_drives_screen(const char *pci_address);

typedef struct {
    char kernel[160], processor[128];
    int cores, threads;
    size_t ram_bytes;
} machine_facts;

machine_facts machine_describe(void);

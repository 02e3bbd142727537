/* machine.h - what this computer is. Nothing here names the computer or its user. */
#pragma once
#include "base/common.h"

const char *system_name(void);                 /* Linux, WSL or Windows */
void kernel_describe(char *text, size_t size); /* its release, and the architecture */

/* The whole processors' worth of time that a container or a service manager grants, or SIZE_MAX. */
size_t processors_granted(void);

/* Whether a screen is connected to the card at this address, such as 0000:01:00.0. */
bool card_drives_screen(const char *pci_address);

/* What the system lets this process have on such a card, whatever the card's own driver says.
 * Windows refuses neither kind of excess at once: it moves VRAM to RAM, or fails later calls. */
typedef struct {
    size_t vram_left, pinned;        /* SIZE_MAX if it sets no budget */
    bool pins_files;                 /* a mapped file's pages, and not only the process's own */
    const char *hardware_scheduling; /* Windows' setting, "on" or "off"; or NULL */
} card_allowance;

card_allowance card_allowance_of(const char *pci_address);

typedef struct {
    char kernel[160], processor[128];
    int cores, threads;
    size_t ram_bytes;
} machine_facts;

machine_facts machine_describe(void);

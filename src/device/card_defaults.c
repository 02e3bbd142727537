#include "device/card_defaults.h"

#include <string.h>

#define MEASURED "as used for the figures on an H100 and an H200"
#define AS_NVIDIA "assumed, from NVIDIA on Linux"

/* The first row that fits is taken, and the last fits all. docs/tuning.md shows this table. */
/* clang-format off */
static const card_defaults table[] = {
    /* architecture, system
     *     prompt: chunk, source
     *     decode: graphs, lookahead, host experts, checked handshake, source */
    {"sm_", "Linux",
        {8192, MEASURED},
        {true, true, true, false, MEASURED}},
    {"gfx", "Linux",
        {8192, AS_NVIDIA},
        {true, false, true, true, "assumed: HIP documents graph capture and coherent host memory"}},
    {"sm_", "Windows",
        {8192, AS_NVIDIA},
        {true, true, true, true, "assumed: Windows' driver makes each launch cost more, and pins only "
                           "about half of RAM"}},
    {"gfx", "Windows",
        {8192, AS_NVIDIA},
        {true, false, true, true, "assumed, from NVIDIA on Windows"}},
    {"xe", NULL,
        {8192, AS_NVIDIA},
        {false, false, true, true, "Strata's users: graphs stalled an Arc Pro B70, a waiting kernel hung "
                            "one, and the CPU's experts made an A770 five times faster"}},
    {"sycl_cpu", NULL,
        {8192, "SYCL's CPU device stands in for a card"},
        {true, false, true, true, "SYCL's CPU device stands in for a card"}},
    {"emu", NULL,
        {8192, "the emulator stands in for a card"},
        {true, true, true, false, "the emulator stands in for a card"}},
    {"", "WSL",
        {8192, AS_NVIDIA},
        {true, false, true, true, "assumed: WSL limits pinned memory (NVIDIA's guide), so the CPU must "
                           "be able to take the misses"}},
    {"", NULL,
        {8192, AS_NVIDIA},
        {false, false, true, true, "an unknown card gets what asks least of its driver"}},
};
/* clang-format on */

const card_defaults *card_defaults_for(const char *architecture, const char *system)
{
    const card_defaults *row = table;
    while (strncmp(architecture, row->architecture, strlen(row->architecture)) != 0 ||
           (row->system && strcmp(system, row->system) != 0))
        row++;
    return row;
}

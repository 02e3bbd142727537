/* balance.h - the link's share of a layer's misses, corrected by who finishes first.
 *
 * The rates at start know nothing of a layer's types, its hits, or RAM that serves both at once. So
 * each layer has a lean, from -1 to 1. It moves when both have had misses, and comes to rest where
 * the card is the last to finish as often as its share says, which makes the wait shortest. */
#pragma once
#include "gpu/kernels/portable.h"

#define LEAN_STEP 0.08f
#define LEAN_KEPT 0.996f /* or a lean that leaves one side no misses would last for ever */

FN float lean_of(const routing_state *s, int layer)
{
    return fminf(fmaxf(s->leans[layer], -1), 1);
}

FN float leaning_share(float share, float lean)
{
    return share + lean * share * (1 - share);
}

/* Whether miss number `index` crosses PCIe: whoever would finish it first takes it. */
FN bool link_takes(float share, int index)
{
    return (int)((float)(index + 2) * share) > (int)((float)(index + 1) * share);
}

/* This takes the card to be last, */
FN void begin_race(routing_state *s, int layer, float lean, float share, bool both_run)
{
    s->leans[layer] = lean * LEAN_KEPT - (both_run ? LEAN_STEP * (1 - share) : 0);
    s->racing = both_run ? &s->leans[layer] : NULL;
}

/* and this amends it if the CPU was. */
FN void note_late_cpu(routing_state *s)
{
    if (s->racing)
        *s->racing += LEAN_STEP;
}

/* balance.h - the link's share of a layer's misses, corrected by who finishes first.
 *
 * The rates at start know nothing of a layer's types, its hits, or RAM that serves both at once. So
 * each layer has a lean, from -1 to 1, and prompts have one for all layers. It moves when both have
 * had misses, and comes to rest where the card is the last to finish as often as its share says,
 * which makes the wait shortest. */
#pragma once
#include "gpu/kernels/portable.h"

#define LEAN_STEP 0.08f
#define LEAN_KEPT 0.996f /* or a lean that leaves one side no misses would last for ever */

FN float lean_of(const routing_state *s, int race)
{
    return fminf(fmaxf(s->leans[race], -1), 1);
}

FN float leaning_share(float share, float lean)
{
    return share + lean * share * (1 - share);
}

/* Misses are ordered by their rows, and then by their experts. */
FN int miss_key(int expert, int rows)
{
    return rows * MAX_EXPERTS + expert;
}

/* The link's time for an expert does not grow with its rows, while each further row costs the CPU
 * a sixth of the first. */
FN int sixths_on_cpu(int key)
{
    return key / MAX_EXPERTS + 5;
}

/* The CPU starts from the misses with the fewest rows, after `cpu_sixths` of other work, and the
 * link from those with the most. Whoever would finish a miss first takes it. */
FN bool link_takes(float share, int cpu_sixths, const int *keys, int misses, int key)
{
    int link_sixths = 0;
    ROLLED
    for (int i = 0; i < misses; i++) {
        cpu_sixths += keys[i] <= key ? sixths_on_cpu(keys[i]) : 0;
        link_sixths += keys[i] >= key ? 6 : 0;
    }
    return (float)link_sixths * (1 - share) <= (float)cpu_sixths * share;
}

/* This takes the card to be last, */
FN void begin_race(routing_state *s, int race, float lean, float share, bool both_run)
{
    s->leans[race] = lean * LEAN_KEPT - (both_run ? LEAN_STEP * (1 - share) : 0);
    s->racing = both_run ? &s->leans[race] : NULL;
}

/* and this amends it if the CPU was. */
FN void note_late_cpu(routing_state *s)
{
    if (s->racing)
        *s->racing += LEAN_STEP;
}

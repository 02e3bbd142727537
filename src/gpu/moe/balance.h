/* balance.h - the link's share of a layer's misses, corrected by who finishes first.
 *
 * The rates at start know nothing of a layer's types, its hits, or RAM that serves both at once. So
 * each layer has a lean, from -1 to 1, and prompts have one for all layers. It moves when both have
 * had misses, and comes to rest where the card is the last to finish as often as its share says,
 * which makes the wait shortest. */
#pragma once
#include "gpu/lib/portable.h"

#define BIAS_STEP 0.08f
#define BIAS_KEPT 0.996f /* or a lean that leaves one side no misses would last for ever */

FN float split_bias_of(const routing_state *s, int feedback)
{
    return fminf(fmaxf(s->split_biases[feedback], -1), 1);
}

FN float biased_share(float share, float split_bias)
{
    return share + split_bias * share * (1 - share);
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
FN bool pcie_takes(float share, int cpu_sixths, const int *keys, int misses, int key)
{
    int pcie_sixths = 0;
    ROLLED
    for (int i = 0; i < misses; i++) {
        cpu_sixths += keys[i] <= key ? sixths_on_cpu(keys[i]) : 0;
        pcie_sixths += keys[i] >= key ? 6 : 0;
    }
    return (float)pcie_sixths * (1 - share) <= (float)cpu_sixths * share;
}

/* This takes the card to be last, */
FN void begin_feedback(routing_state *s, int feedback, float split_bias, float share, bool both_run)
{
    s->split_biases[feedback] = split_bias * BIAS_KEPT - (both_run ? BIAS_STEP * (1 - share) : 0);
    s->open_bias = both_run ? &s->split_biases[feedback] : NULL;
}

/* and this amends it if the CPU was. */
FN void note_late_cpu(routing_state *s)
{
    if (s->open_bias)
        *s->open_bias += BIAS_STEP;
}

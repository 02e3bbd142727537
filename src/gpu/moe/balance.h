/* balance.h - feedback on the split of a layer's misses between PCIe and the CPU.
 *
 * The rates that are measured at start know nothing of a layer's types, its hits, or RAM that
 * serves both sides at once. So each layer has a bias in [-1, 1], and prefill has one for all
 * layers. When both sides have had misses, it moves toward PCIe if the CPU finished last, and
 * otherwise toward the CPU. It comes to rest where the card is last as often as its share says,
 * which makes the wait shortest. */
#pragma once
#include "gpu/lib/portable.h"

#define BIAS_STEP 0.08f
#define BIAS_KEPT 0.996f /* or a bias that leaves one side no misses would last for ever */

FN float split_bias_of(const routing_state *s, int feedback)
{
    return fminf(fmaxf(s->split_biases[feedback], -1), 1);
}

FN float biased_share(float share, float split_bias)
{
    return share + split_bias * share * (1 - share);
}

/* Misses are ordered by their count of tokens, and then by their experts. */
FN int miss_key(int expert, int tokens)
{
    return tokens * MAX_EXPERTS + expert;
}

/* Costs are in units of what each further token of an expert costs the CPU. The first, for which
 * the weights must be read, is taken to cost six on every CPU and for every type; the bias makes
 * up for the error. PCIe's time does not grow with the tokens. */
enum { FIRST_TOKEN_COST = 6 };

FN int cost_on_cpu(int key)
{
    return key / MAX_EXPERTS + (FIRST_TOKEN_COST - 1);
}

/* The CPU starts from the misses with the fewest tokens, after `cpu_cost` of other work, and PCIe
 * from those with the most. Whoever would finish a miss first takes it. */
FN bool pcie_takes(float share, int cpu_cost, const int *keys, int misses, int key)
{
    int pcie_cost = 0;
    ROLLED
    for (int i = 0; i < misses; i++) {
        cpu_cost += keys[i] <= key ? cost_on_cpu(keys[i]) : 0;
        pcie_cost += keys[i] >= key ? FIRST_TOKEN_COST : 0;
    }
    return (float)pcie_cost * (1 - share) <= (float)cpu_cost * share;
}

/* The planner cannot know who will finish last. So it moves the bias toward the CPU, as for a
 * late card, and leaves it open for note_late_cpu. */
FN void begin_feedback(routing_state *s, int feedback, float split_bias, float share, bool both_run)
{
    s->split_biases[feedback] = split_bias * BIAS_KEPT - (both_run ? BIAS_STEP * (1 - share) : 0);
    s->open_bias = both_run ? &s->split_biases[feedback] : NULL;
}

/* Turns the planner's move into one of BIAS_STEP * share toward PCIe. */
FN void note_late_cpu(routing_state *s)
{
    if (s->open_bias)
        *s->open_bias += BIAS_STEP;
}

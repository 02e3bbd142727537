/* router.h - the router's top-k. A token is routed within one sub-group, so nothing waits for the
 * work-group.
 *
 * Each lane has every LANES-th expert. The lanes' peaks give a bar that at least `used` experts
 * reach, and seldom many more. Each of those then counts how many of the others beat it. */
#pragma once
#include "gpu/lib/vec8.h"
#include "gpu/moe/args.h"

enum { LOGITS_AT_ONCE = 16 };

typedef struct {
    int expert;
    float route;
} choice;

FN void load_logits(float out[LOGITS_AT_ONCE], const float *logits, int first, int count)
{
    UNROLL
    for (int i = 0; i < LOGITS_AT_ONCE; i++)
        out[i] = i * LANES < count - first ? (logits + first)[i * LANES] : -INFINITY;
}

/* It overlooks NaNs and counts equal peaks once, which only lowers it: at worst to a NaN. */
FN float find_bar(const route_args *a, const float *logits)
{
    float top = -INFINITY, loaded[LOGITS_AT_ONCE];
    ROLLED
    for (int first = thread_id() % LANES; first < a->experts; first += LOGITS_AT_ONCE * LANES) {
        load_logits(loaded, logits, first, a->experts);
        UNROLL
        for (int i = 0; i < LOGITS_AT_ONCE; i++)
            top = fmaxf(top, loaded[i]);
    }
    uint32_t peak = order_of(top), bar = 0;
    ROLLED
    for (int rank = 0; rank < a->used; rank++) {
        bar = sub_group_max(peak);
        peak = peak == bar ? 0 : peak;
    }
    return value_of_order(bar);
}

/* Appends the keys of the experts that are not below the bar. */
FN void list_candidates(const route_args *a, const float *logits, uint64_t *keys, int *count)
{
    float bar = find_bar(a, logits), loaded[LOGITS_AT_ONCE];
    ROLLED
    for (int first = thread_id() % LANES; first < a->experts; first += LOGITS_AT_ONCE * LANES) {
        uint32_t reach = 0;
        load_logits(loaded, logits, first, a->experts);
        UNROLL
        for (int i = 0; i < LOGITS_AT_ONCE; i++)
            reach |= loaded[i] < bar ? 0 : 1u << i;
        ROLLED
        for (; reach; reach &= reach - 1) {
            int expert = first + count_bits(~reach & (reach - 1)) * LANES;
            if (expert < a->experts)
                keys[atomic_add(count, 1)] = rank_key(logits[expert], expert);
        }
    }
}

FN void rank_candidates(const uint64_t *keys, int count, int used, uint64_t *best)
{
    ROLLED
    for (int i = thread_id() % LANES; i < count; i += LANES) {
        uint64_t key = keys[i];
        int rank = 0;
        for (int other = 0; other < count; other++)
            rank += keys[other] > key;
        if (rank < used)
            best[rank] = key;
    }
}

/* Lane i < used gets the token's i-th best expert. */
FN choice router_top_k(const route_args *a, int token)
{
    uint64_t *best = (uint64_t *)smem() + thread_id() / LANES * ROUTER_PITCH(a->experts);
    uint64_t *keys = best + MAX_EXPERTS_USED + 1;
    int lane = thread_id() % LANES, *count = (int *)(keys - 1);
    int traced = a->traced && lane < a->used ? a->traced[token * a->traced_step + lane] : -1;
    *count = 0;
    sub_group_barrier();
    list_candidates(a, a->logits + (size_t)token * a->experts, keys, count);
    sub_group_barrier();
    rank_candidates(keys, *count, a->used, best);
    sub_group_barrier();
    uint64_t key = best[MIN(lane, a->used - 1)];
    float logit = value_of_order((uint32_t)(key >> 32)),
          top = value_of_order((uint32_t)(*best >> 32));
    float weight = lane < a->used ? quick_exp(logit - top) : 0;
    choice mine = {.expert = traced < 0 ? rank_key_index(key) : traced,
                   .route = quick_divide(weight, lanes_sum(weight, MAX_EXPERTS_USED))};
    return mine;
}

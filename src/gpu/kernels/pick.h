/* pick.h - the router's choice of experts. A row is selected within one sub-group, so no round of
 * it waits at a barrier.
 *
 * Each lane knows the best that is left of its column of every LANES-th expert. A round takes the
 * best of those, and all lanes together look through that one column again. */
#pragma once
#include "gpu/kernels/teams.h"

/* A word is skipped after each LANES, so that a column lies in different banks. */
FN uint32_t *order_at(const route_args *a, int row, unsigned expert)
{
    return (uint32_t *)local_memory() + row * PICK_PITCH(a->experts) + expert + expert / LANES;
}

FN uint64_t key_at(const route_args *a, int row, int expert)
{
    return (uint64_t)*order_at(a, row, (unsigned)expert) << 32 | ~(uint32_t)expert;
}

/* This lane's share of the column of `taken`: the best that ranks below it, or 0. */
FN uint64_t best_below(const route_args *a, int row, uint64_t taken)
{
    int first = (rank_key_index(taken) & (LANES - 1)) + thread_id() % LANES * LANES;
    uint64_t best = 0;
    UNROLL
    for (int e = 0; e < MAX_EXPERTS; e += LANES * LANES) {
        uint64_t key = first + e < a->experts ? key_at(a, row, first + e) : 0;
        best = key < taken && key > best ? key : best;
    }
    return best;
}

FN uint64_t best_of_lanes(uint64_t key)
{
    uint32_t order = (uint32_t)(key >> 32), best = sub_group_max(order);
    return (uint64_t)best << 32 | sub_group_max(order == best ? (uint32_t)key : 0);
}

/* Lane i gets the key of the row's i-th best expert. */
FN uint64_t rank_row(const route_args *a, int row)
{
    int lane = thread_id() % LANES;
    uint64_t peak = 0, mine = 0;
    for (int e = lane; e < a->experts; e += LANES)
        peak = MAX(peak, key_at(a, row, e));
    ROLLED
    for (int rank = 0; rank < a->used; rank++) {
        uint64_t best = best_of_lanes(peak), next = best_of_lanes(best_below(a, row, best));
        mine = lane == rank ? best : mine;
        peak = best == peak ? next : peak;
    }
    return mine;
}

/* For PICK_ROWS rows. It holds a barrier, and another must follow. */
FN void pick_rows(const route_args *a, int first_row, int32_t *picks, float *routes)
{
    int rows = MIN(PICK_ROWS, a->rows - first_row);
    ROLLED
    for (int e = thread_id(); e < a->experts; e += WIDE_THREADS) {
        float logits[PICK_ROWS];
        UNROLL
        for (int r = 0; r < PICK_ROWS; r++)
            logits[r] = r < rows ? a->logits[(first_row + r) * a->experts + e] : 0;
        UNROLL
        for (int r = 0; r < PICK_ROWS; r++)
            if (r < rows)
                *order_at(a, r, (unsigned)e) = order_of(logits[r]);
    }
    barrier();
    int row = thread_id() / LANES, lane = thread_id() % LANES;
    if (row >= rows)
        return;
    uint64_t key = rank_row(a, row);
    float logit = value_of_order((uint32_t)(key >> 32));
    float best = float_of(shuffle_bits(bits_of(logit), 0));
    float weight = lane < a->used ? quick_exp(logit - best) : 0;
    float sum = team_sum(weight, MAX_EXPERTS_USED);
    if (lane < a->used) {
        picks[(first_row + row) * a->used + lane] = rank_key_index(key);
        routes[(first_row + row) * a->used + lane] = quick_divide(weight, sum);
    }
}

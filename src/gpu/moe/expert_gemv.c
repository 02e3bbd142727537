/* expert_gemv.c - the jobs that the planner left, when each has few rows. A work-group takes a tile
 * of one job's rows. Each weight is read once, so it may as well lie in pinned RAM: that is how a
 * miss crosses PCIe. */
#include "gpu/matmul/gemv_q.h"

/* A lane group computes one row of a float type in the defined order. */
FN float float_row(const matrix *w, const uint8_t *bytes, const float *x)
{
    float sum = 0;
    for (int i = thread_id() % FLOAT_LANES; i < w->cols; i += FLOAT_LANES) {
        float weight = w->type == TYPE_F32 ? ((const float *)bytes)[i]
                       : w->type == TYPE_F16
                           ? half_to_float(((const uint16_t *)bytes)[i])
                           : float_of((uint32_t)((const uint16_t *)bytes)[i] << 16);
        sum = fmaf(weight, x[i], sum);
    }
    UNROLL
    for (int apart = FLOAT_LANES / 2; apart; apart /= 2)
        sum += shuffle_xor(sum, apart);
    return sum;
}

/* Leaves each result where its row's first term would be. */
FN void float_results(const row_tile *tile, int which, int token, const float *x)
{
    ROLLED
    for (int from = 0; from < tile->rows; from += thread_count() / FLOAT_LANES) {
        int row = from + thread_id() / FLOAT_LANES;
        float y = float_row(&tile->m[which].weights,
                            row_address(tile, which, MIN(row, tile->rows - 1)), x);
        if (row < tile->rows && thread_id() % FLOAT_LANES == 0)
            *partial_at(tile, token * partials_each(tile) + row * tile->matrices + which) = y;
    }
}

FN float result_of(const row_tile *tile, int which, partial_owner slot)
{
    return tile->m[which].rows_at ? accumulate(tile, slot) : *partial_at(tile, slot.index);
}

/* The shared expert needs no plan, so it goes while the planner runs. */
FN gpu_job job_for_gate_up(const experts_args *a, uint64_t *stamp)
{
    gpu_job shared = {
        {a->parts[0][GATE].weights.data, a->parts[0][UP].weights.data}, 0, a->shared_uses};
    if (!group_y())
        return shared;
    await_inputs(stamp, !group_x() && group_y() == 1);
    return a->jobs[group_y()];
}

FN int row_of_use(const experts_args *a, int most, int use)
{
    return most == 1 ? 0 : group_y() ? a->uses[use].token : use;
}

/* The same rows of gate and up, to h. */
FN void gate_up(int most, const experts_args *a, uint64_t *stamp)
{
    row_tile tile = tile_of(a->parts[group_y() > 0], 2, most, group_x());
    int groups = tile.m->groups;
    smem_load_open();
    gpu_job job = job_for_gate_up(a, stamp);
    if (!job.n_uses || tile.rows <= 0)
        return;
    tile.weights[GATE] = job.weights[GATE];
    tile.weights[UP] = job.weights[UP];
    fetch_tile(&tile);

    ROLLED
    for (int use = job.first_use, end = use + job.n_uses; use < end; use += most) {
        token_set tokens = {a->in, {0}, MIN(most, end - use)};
        UNROLL
        for (int t = 0; t < most; t++)
            tokens.starts[t] = row_of_use(a, most, MIN(use + t, end - 1)) * groups;
        group_dots(&tile, &tokens, true);
        UNROLL
        for (int part = GATE; part <= UP; part++) {
            ROLLED
            for (int t = 0; !tile.m[part].rows_at && t < tokens.n; t++)
                float_results(&tile, part, t,
                              a->in.x + (size_t)row_of_use(a, most, use + t) * groups * GROUP);
        }
        barrier();

        /* Neighbours fold a gate and its up. */
        ROLLED
        for (int i = thread_id(); i < whole_sub_groups(tokens.n * partials_each(&tile));
             i += thread_count()) {
            partial_owner slot = owner_of(&tile, &tokens, i);
            float y = slot.filled ? result_of(&tile, i & 1, slot) : 0, up = shuffle_xor(y, 1);
            if (slot.filled && (i & 1) == GATE)
                a->h[(size_t)(use + slot.token) * a->h_step + tile.first + slot.row] =
                    swiglu(y, up);
        }
    }
}

/* Rounds the tokens' rows of h to int8, in shared memory. It ends with a barrier. */
FN void round_inputs(const experts_args *a, const row_tile *tile, const token_set *tokens,
                     const float *h)
{
    int vecs = tile->m->groups * (GROUP / VEC8);
    ROLLED
    for (int i = thread_id(); i < whole_sub_groups(tokens->n * vecs); i += thread_count()) {
        int t = 0;
        UNROLL
        for (int k = 1; k < tile->most; k++)
            t += k < tokens->n && i >= k * vecs;
        float v[VEC8];
        vec8_load(v, h + t * a->h_step + MIN(i - t * vecs, vecs - 1) * VEC8);
        vec8_publish(tokens->in, (size_t)i * VEC8, v, i < tokens->n * vecs);
    }
    barrier();
}

/* Rows of down, added to the sums. The rows arrive while gate and up still run. */
FN void down(int most, const experts_args *a, uint64_t *stamp)
{
    row_tile tile = tile_of(a->parts[group_y() > 0], 1, most, group_x());
    gpu_job job = a->jobs[group_y()];
    if (!job.n_uses || tile.rows <= 0) {
        if (!group_x() && !group_y())
            AWAIT_INPUTS(); /* the next kernel counts on someone having waited */
        return;
    }
    const matrix *w = &tile.m->weights;
    int8_t *bytes = (int8_t *)smem() + a->inputs_at;
    token_set tokens = {{NULL, bytes, (float *)(bytes + most * w->cols)}, {0}, 0};
    tile.weights[0] = job.weights[DOWN];
    smem_load_open();
    fetch_tile(&tile);

    ROLLED
    for (int use = job.first_use, end = use + job.n_uses; use < end; use += most) {
        const float *h = a->h + (size_t)use * a->h_step;
        expert_use first = a->uses[use];
        tokens.n = MIN(most, end - use);
        UNROLL
        for (int t = 0; t < most; t++)
            tokens.starts[t] = t * tile.m->groups;
        if (use == job.first_use)
            AWAIT_ALONE();
        round_inputs(a, &tile, &tokens, h);
        group_dots(&tile, &tokens, true);
        ROLLED
        for (int t = 0; !tile.m->rows_at && t < tokens.n; t++)
            float_results(&tile, 0, t, h + t * a->h_step);
        barrier();

        ROLLED
        for (int i = thread_id(); i < tokens.n * partials_each(&tile); i += thread_count()) {
            partial_owner slot = owner_of(&tile, &tokens, i);
            expert_use to = slot.token ? a->uses[use + slot.token] : first;
            if (slot.filled)
                atomic_add64(a->sums + (size_t)to.token * w->rows + tile.first + slot.row,
                             to_fixed(to.route * result_of(&tile, 0, slot)));
        }
    }
}

#define EXPERT_KERNELS(most, groups_at_once)                     \
    KERNEL(gate_up##most, experts_args, THREADS, groups_at_once) \
    {                                                            \
        gate_up(most, a, stamp);                                 \
    }                                                            \
    KERNEL(down##most, experts_args, THREADS, groups_at_once)    \
    {                                                            \
        down(most, a, stamp);                                    \
    }

EXPERT_KERNELS(1, 4)
EXPERT_KERNELS(2, 4)
EXPERT_KERNELS(4, 3)

/* expert_gemv.c - the jobs that the planner left, when each has few tokens.
 *
 *   gate_up  in [token][hidden] -> h [use][h_step], through SwiGLU
 *   down     h -> sums [token][hidden], added in fixed point
 *   grid     runs of rows and jobs, in either order
 *
 * Bound by VRAM for a hit. Each weight is read once, so it may as well lie in pinned RAM: that
 * is how a miss crosses PCIe, which then is the bound. It may be left in a slot as it passes. */
#include "gpu/matmul/gemv_q.h"
#include "gpu/moe/args.h"

/* Work-groups start in the grid's order. With the jobs as its first dimension, hits are computed
 * all the while that misses cross PCIe. Without misses, it is quicker to take one job after
 * another. */
FN int job_index(const experts_args *a)
{
    return a->mixes_jobs ? group_x() : group_y();
}

FN int run_index(const experts_args *a)
{
    return a->mixes_jobs ? group_y() : group_x();
}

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

/* Leaves each result where its row's first group dot would be. */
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

FN float result_of(const row_tile *tile, int which, partial_owner owner)
{
    return tile->m[which].rows_at ? accumulate(tile, owner) : *partial_at(tile, owner.index);
}

FN const smem_matrix *own_matrices(const experts_args *a)
{
    return a->parts[job_index(a) > 0 ? ROUTED_EXPERT : SHARED_EXPERT];
}

/* The shared expert needs no plan, so it goes while the planner runs. */
FN gpu_job job_for_gate_up(const experts_args *a, uint64_t *stamp)
{
    gpu_job shared = {.weights = {a->parts[SHARED_EXPERT][GATE].weights.data,
                                  a->parts[SHARED_EXPERT][UP].weights.data},
                      .first_use = 0,
                      .n_uses = a->shared_uses,
                      .landing = NULL};
    if (!job_index(a))
        return shared;
    await_inputs(stamp, !run_index(a) && job_index(a) == 1);
    return a->jobs[job_index(a)];
}

FN int token_of_use(const experts_args *a, int tile_tokens, int use)
{
    return tile_tokens == 1 ? 0 : job_index(a) ? a->uses[use].token : use;
}

/* Copies the fetched rows from shared memory to their place in a slot. Whole quads go at once if
 * both sides are aligned alike, as they are in any model of a real size. */
FN void land_tile(const experts_args *a, const row_tile *tile, uint8_t *slot)
{
    UNROLL
    for (int which = 0; which < tile->matrices; which++) {
        const smem_matrix *m = &tile->m[which];
        int from = tile_start(tile, which);
        int at = a->slot_offsets[which] + tile->first * m->weights.row_bytes;
        int bytes = tile->rows * m->weights.row_bytes;
        int head = (from ^ at) & 15 ? bytes : MIN(-at & 15, bytes), middle = (bytes - head) & ~15;
        ROLLED
        for (int i = head + thread_id() * 16; i < head + middle; i += thread_count() * 16)
            *(word_quad *)(slot + at + i) = *(const word_quad *)(smem() + from + i);
        ROLLED
        for (int i = thread_id(); i < bytes - middle; i += thread_count()) {
            int edge = i < head ? i : i + middle;
            slot[at + edge] = smem()[from + edge];
        }
    }
}

/* Neighbours accumulate a gate and its up. */
FN void write_h(const experts_args *a, const row_tile *tile, const token_set *tokens, int use)
{
    ROLLED
    for (int i = thread_id(); i < whole_sub_groups(tokens->n * partials_each(tile));
         i += thread_count()) {
        partial_owner owner = owner_of(tile, tokens, i);
        float y = owner.filled ? result_of(tile, i & 1, owner) : 0, up = shuffle_xor(y, 1);
        if (owner.filled && (i & 1) == GATE)
            a->h[(size_t)(use + owner.token) * a->h_step + tile->first + owner.row] = swiglu(y, up);
    }
}

/* The same rows of gate and up, to h. */
FN void gate_up(int tile_tokens, const experts_args *a, uint64_t *stamp)
{
    held_tile held = {{{{0}}}};
    row_tile tile = tile_of(own_matrices(a), 2, tile_tokens, run_index(a), &held);
    int groups = tile.m->groups;
    smem_load_open();
    gpu_job job = job_for_gate_up(a, stamp);
    if (!job.n_uses || tile.rows <= 0)
        return;
    tile.weights[GATE] = job.weights[GATE];
    tile.weights[UP] = job.weights[UP];
    walker me = {0};
    open_tiles(&tile);
    do {
        ROLLED
        for (int done = 0; done < job.n_uses; done += tile_tokens) {
            token_set tokens = set_of(&tile, a->in, done, job.n_uses);
            int use = job.first_use + done;
            UNROLL
            for (int t = 0; !me.keeps && t < tile_tokens; t++)
                tokens.starts[t] =
                    token_of_use(a, tile_tokens, use + MIN(t, tokens.n - 1)) * groups;
            group_dots(&tile, &tokens, &me, true);
            UNROLL
            for (int part = GATE; part <= UP; part++) {
                ROLLED
                for (int t = 0; !tile.m[part].rows_at && t < tokens.n; t++)
                    float_results(&tile, part, t,
                                  a->in.x + (size_t)token_of_use(a, tile_tokens, use + t) * groups *
                                                QUANT_GROUP);
            }
            if (job.landing && !done)
                land_tile(a, &tile, job.landing);
            barrier();
            write_h(a, &tile, &tokens, use);
        }
    } while (next_tile(&tile));
}

/* Rounds the tokens' rows of h to int8, in shared memory. It ends with a barrier. */
FN void round_inputs(const experts_args *a, const row_tile *tile, const token_set *tokens,
                     const float *h)
{
    int vecs = tile->m->groups * (QUANT_GROUP / VEC8);
    ROLLED
    for (int i = thread_id(); i < whole_sub_groups(tokens->n * vecs); i += thread_count()) {
        int t = 0;
        UNROLL
        for (int k = 1; k < tile->tile_tokens; k++)
            t += k < tokens->n && i >= k * vecs;
        float v[VEC8];
        vec8_load(v, h + t * a->h_step + MIN(i - t * vecs, vecs - 1) * VEC8);
        vec8_publish(tokens->in, (size_t)i * VEC8, v, i < tokens->n * vecs);
    }
    barrier();
}

/* The rows arrive while gate and up still run. False if the work-group has none. */
FN bool fetch_down(const experts_args *a, row_tile *tile, const gpu_job *job, uint64_t *stamp)
{
    if (!job->n_uses || tile->rows <= 0) {
        if (!run_index(a) && !job_index(a))
            AWAIT_INPUTS(); /* the next kernel counts on someone having waited */
        return false;
    }
    tile->weights[0] = job->weights[DOWN];
    smem_load_open();
    open_tiles(tile);
    return true;
}

FN void add_to_sums(const experts_args *a, const row_tile *tile, expert_use use, int row, float y)
{
    atomic_add64(a->sums + (size_t)use.token * tile->m->weights.rows + tile->first + row,
                 to_fixed(use.route * y));
}

/* Rows of down, added to the sums. */
FN void down(int tile_tokens, const experts_args *a, uint64_t *stamp)
{
    held_tile held = {{{{0}}}};
    row_tile tile = tile_of(own_matrices(a), 1, tile_tokens, run_index(a), &held);
    gpu_job job = a->jobs[job_index(a)];
    if (!fetch_down(a, &tile, &job, stamp))
        return;
    int8_t *bytes = (int8_t *)smem() + a->inputs_at;
    activation rounded = {
        .x = NULL, .q = bytes, .scale = (float *)(bytes + tile_tokens * tile.m->weights.cols)};
    walker me = {0};
    AWAIT_ALONE();
    do {
        ROLLED
        for (int done = 0; done < job.n_uses; done += tile_tokens) {
            token_set tokens = set_of(&tile, rounded, done, job.n_uses);
            int use = job.first_use + done;
            const float *h = a->h + (size_t)use * a->h_step;
            UNROLL
            for (int t = 0; t < tile_tokens; t++)
                tokens.starts[t] = t * tile.m->groups;
            if (!me.keeps)
                round_inputs(a, &tile, &tokens, h);
            group_dots(&tile, &tokens, &me, true);
            ROLLED
            for (int t = 0; !tile.m->rows_at && t < tokens.n; t++)
                float_results(&tile, 0, t, h + t * a->h_step);
            if (job.landing && !done)
                land_tile(a, &tile, job.landing);
            barrier();
            ROLLED
            for (int i = thread_id(); i < tokens.n * partials_each(&tile); i += thread_count()) {
                partial_owner owner = owner_of(&tile, &tokens, i);
                if (owner.filled)
                    add_to_sums(a, &tile, a->uses[use + owner.token], owner.row,
                                result_of(&tile, 0, owner));
            }
        }
    } while (next_tile(&tile));
}

/* ---- Down, when its rows are so short that a thread can have a whole one. It then needs no
 * partials. */

#if COMPILES(FEATURE_ASYNC_COPY)
/* A thread rounds a group. Those of all tokens lie side by side. */
FN void ready_inputs(const experts_args *a, const smem_matrix *m, int first_use, int n,
                     ready_group *ready)
{
    ROLLED
    for (int i = thread_id(); i < m->groups * MAX_TOKENS; i += thread_count()) {
        if (i % MAX_TOKENS >= n)
            continue;
        const float *h =
            a->h + (size_t)(first_use + i % MAX_TOKENS) * a->h_step + i / MAX_TOKENS * QUANT_GROUP;
        float v[QUANT_GROUP / VEC8][VEC8];
        uint32_t peak = 0;
        ready_group group;
        UNROLL
        for (int k = 0; k < QUANT_GROUP / VEC8; k++) {
            vec8_load(v[k], h + k * VEC8);
            peak = MAX(peak, vec8_peak(v[k]));
        }
        UNROLL
        for (int k = 0; k < QUANT_GROUP / VEC8; k++) {
            word_pair q = vec8_to_int8(v[k], peak);
            group.x[2 * k] = q.v[0];
            group.x[2 * k + 1] = q.v[1];
        }
        ready[i].sum = prepare_group(m->weights.type, group.x);
        ready[i].scale = group_scale(peak);
        UNROLL
        for (int k = 0; k < 8; k++)
            ready[i].x[k] = group.x[k];
    }
}

/* `row` is an offset in shared memory. Call it with a constant type. */
FN void walk_row(weight_type type, const smem_matrix *m, int row, const ready_group *ready, int n,
                 float y[MAX_TOKENS])
{
    const uint32_t *book = (const uint32_t *)(smem() + m->book_at);
    ROLLED
    for (unsigned g = 0; g < (unsigned)m->groups; g++, ready += MAX_TOKENS) {
        unpacked u = unpack(type, row, g, book);
        UNROLL
        for (int t = 0; t < MAX_TOKENS; t++) {
            uint32_t x[8];
            if (t && t >= n)
                break;
            join_halves(x, ((const word_quad *)ready[t].x)[0], ((const word_quad *)ready[t].x)[1]);
            y[t] = fmaf(group_dot(form_of(type), &u, x, ready[t].sum), ready[t].scale, y[t]);
        }
    }
}

KERNEL(down_short, experts_args, SHORT_ROWS, 8)
{
    held_tile held = {{{{0}}}};
    row_tile tile = tile_of(own_matrices(a), 1, MAX_TOKENS, run_index(a), &held);
    gpu_job job = a->jobs[job_index(a)];
    if (!fetch_down(a, &tile, &job, stamp))
        return;
    const smem_matrix *m = tile.m;
    ready_group *ready = (ready_group *)(smem() + a->inputs_at);
    int row = tile_start(&tile, 0) + thread_id() * m->weights.row_bytes;
    AWAIT_ALONE();
    ROLLED
    for (int use = job.first_use, end = use + job.n_uses; use < end; use += MAX_TOKENS) {
        int n = MIN(MAX_TOKENS, end - use);
        float y[MAX_TOKENS] = {0};
        expert_use first = a->uses[use];
        if (use > job.first_use)
            barrier();
        ready_inputs(a, m, use, n, ready);
        smem_load_await();
        start_next_kernel();
        if (thread_id() >= tile.rows)
            continue;
#define FOR_TYPE(constant) walk_row(constant, m, row, ready, n, y)
        WITH_CONSTANT_TYPE(m->weights.type)
#undef FOR_TYPE
        UNROLL
        for (int t = 0; t < MAX_TOKENS; t++)
            if (t < n)
                add_to_sums(a, &tile, t ? a->uses[use + t] : first, thread_id(), y[t]);
    }
    if (job.landing)
        land_tile(a, &tile, job.landing);
}
#endif

#define EXPERT_KERNELS(tile_tokens)                              \
    GEMV_KERNEL(gate_up##tile_tokens, experts_args, tile_tokens) \
    {                                                            \
        gate_up(tile_tokens, a, stamp);                          \
    }                                                            \
    GEMV_KERNEL(down##tile_tokens, experts_args, tile_tokens)    \
    {                                                            \
        down(tile_tokens, a, stamp);                             \
    }

EXPERT_KERNELS(1)
EXPERT_KERNELS(2)
EXPERT_KERNELS(4)

/* experts.c - the jobs that the planner left, when each has few rows. A work-group takes a share of
 * one job's rows. Each weight is read once, so it may as well lie in pinned RAM: that is how a miss
 * crosses PCIe. */
#include "gpu/kernels/terms.h"

enum { SHARED, ROUTED };

typedef struct {
    const uint8_t *weights[2];
    row_range rows;
    int kind, first_use, n_uses;
} job_share;

/* Shares lie in the first line of local memory, where they take no registers. */
FN job_share *share_place(int index)
{
    return (job_share *)(local_memory() + STAGE_START) - 1 - index;
}

/* Deals the work-groups to the jobs from `first_job` on. It holds a barrier. */
FN const job_share *find_share(const experts_args *a, int first_job, int part)
{
    job_share *found = share_place(ROUTED);
    int start = first_job ? 0 : a->jobs[0].work_from, n_jobs = a->state->n_jobs;
    int work = a->state->work - start;
    ROLLED
    for (int i = first_job + thread_id(); i < a->max_jobs; i += thread_count()) {
        gpu_job job = a->jobs[i];
        int from = part_start(job.work_from - start, MAX(work, 1), groups_x()),
            to = part_start(job.work_to - start, MAX(work, 1), groups_x());
        job_share share = {{job.weights[part], job.weights[UP]},
                           share_of(group_x() - from, MAX(to - from, 1), a->parts[i > 0]),
                           i > 0,
                           job.first_use,
                           job.n_uses};
        if (i < n_jobs && group_x() >= from && group_x() < to)
            *found = share;
    }
    if (!work && !thread_id())
        found->kind = found->rows.first = found->rows.end = 0;
    barrier();
    return found;
}

FN const job_share *share_of_shared(const experts_args *a)
{
    const streamed_matrix *m = a->parts[SHARED];
    job_share share = {{m[GATE].weights.data, m[UP].weights.data},
                       share_of(group_x(), a->shared_groups, m),
                       SHARED,
                       0,
                       a->rows};
    if (!thread_id())
        *share_place(SHARED) = share;
    barrier();
    return share_place(SHARED);
}

FN void start_share(row_stream *s, const experts_args *a, const job_share *share)
{
    s->m = a->parts[share->kind];
    s->weights = share->weights;
    s->rest = share->rows;
    start_stream(s, share->n_uses);
}

/* A team computes one row of a float type in the defined order. */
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
FN void float_results(const row_stream *s, int which, int token, const float *x)
{
    ROLLED
    for (int from = 0; from < tile_height(s); from += thread_count() / FLOAT_LANES) {
        int row = from + thread_id() / FLOAT_LANES, last = tile_height(s) - 1;
        float y = float_row(&s->m[which].weights,
                            row_address(s, which, s->rest.first + MIN(row, last)), x);
        if (row <= last && thread_id() % FLOAT_LANES == 0)
            *term_slot(s, token * slots_each(s) + row * s->matrices + which) = y;
    }
}

FN float result_of(const row_stream *s, int which, term_owner slot)
{
    return s->m[which].buffer_bytes ? fold_terms(s, slot) : *term_slot(s, slot.index);
}

FN int row_of_use(const experts_args *a, const job_share *share, int use)
{
    return share->kind == SHARED ? use : a->uses[share->first_use + use].row;
}

/* The tile at hand times the uses from `from` on, to h. */
FN void gate_up_step(const experts_args *a, const job_share *share, row_stream *s,
                     held_groups *held, int from)
{
    token_set tokens = tokens_from(s, a->in, from, share->n_uses);
    int groups = s->m->groups;
    if (will_load(s)) {
        UNROLL
        for (int t = 0; t < s->most; t++)
            tokens.starts[t] = row_of_use(a, share, from + MIN(t, tokens.n - 1)) * groups;
    }
    make_terms(s, held, &tokens, true);
    ROLLED
    for (int part = GATE; a->has_floats && part <= UP; part++)
        for (int t = 0; !s->m[part].buffer_bytes && t < tokens.n; t++)
            float_results(s, part, t,
                          a->in.x + (size_t)row_of_use(a, share, from + t) * groups * GROUP);
    term_owner slot = my_slot(s, &tokens);
    end_terms(s, &tokens);
    if (slot.index >= whole_sub_groups(tokens.n * slots_each(s)))
        return;

    /* Neighbours fold a gate and its up. */
    float y = slot.filled ? result_of(s, slot.index & 1, slot) : 0, up = shuffle_xor(y, 1);
    if (slot.filled && (slot.index & 1) == GATE)
        a->h[(size_t)(share->first_use + from + slot.token) * a->h_step + s->rest.first +
             slot.row] = swiglu(y, up);
}

/* The shared expert needs no plan, so it goes while the planner runs. */
FN void gate_up(int most, const experts_args *a, uint64_t *stamp)
{
    row_stream s = new_stream(NULL, 2, most, a->terms_at);
    held_groups held = {{{0}}, {0}};
    staging_open();
    ROLLED
    for (int kind = group_x() < a->shared_groups ? SHARED : ROUTED; kind <= ROUTED; kind++) {
        if (kind == ROUTED)
            AWAIT_INPUTS();
        const job_share *share = kind == ROUTED ? find_share(a, 1, GATE) : share_of_shared(a);
        start_share(&s, a, share);
        ROLLED
        for (; s.rest.first < s.rest.end; next_tile(&s)) {
            ROLLED
            for (int from = 0; from < share->n_uses; from += most)
                gate_up_step(a, share, &s, &held, from);
        }
    }
}

/* Rounds the tokens' rows of h to int8, in local memory. It ends with a barrier. */
FN void round_inputs(const experts_args *a, const row_stream *s, const token_set *tokens,
                     const float *h)
{
    int strips = s->m->groups * (GROUP / STRIP);
    ROLLED
    for (int i = thread_id(); i < whole_sub_groups(tokens->n * strips); i += thread_count()) {
        int t = 0;
        UNROLL
        for (int k = 1; k < s->most; k++)
            t += k < tokens->n && i >= k * strips;
        float v[STRIP];
        strip_load(v, h + t * a->h_step + MIN(i - t * strips, strips - 1) * STRIP);
        strip_publish(tokens->in, (size_t)i * STRIP, v, i < tokens->n * strips);
    }
    barrier();
}

/* The tile at hand times the uses from `from` on, added to the sums. */
FN void down_step(const experts_args *a, const job_share *share, row_stream *s, held_groups *held,
                  int from)
{
    int8_t *bytes = (int8_t *)local_memory() + a->inputs_at;
    activation in = {NULL, bytes, (float *)(bytes + s->most * s->m->weights.cols)};
    token_set tokens = tokens_from(s, in, from, share->n_uses);
    const float *h = a->h + (size_t)(share->first_use + from) * a->h_step;
    UNROLL
    for (int t = 0; t < s->most; t++)
        tokens.starts[t] = t * s->m->groups;
    if (will_load(s))
        round_inputs(a, s, &tokens, h);
    make_terms(s, held, &tokens, true);
    ROLLED
    for (int t = 0; a->has_floats && !s->m->buffer_bytes && t < tokens.n; t++)
        float_results(s, 0, t, h + t * a->h_step);
    term_owner slot = my_slot(s, &tokens);
    routed_row to = a->uses[share->first_use + from + MIN(slot.token, tokens.n - 1)];
    end_terms(s, &tokens);
    if (slot.filled)
        atomic_add64(a->sums + (size_t)to.row * s->m->weights.rows + s->rest.first + slot.row,
                     to_fixed(to.route * result_of(s, 0, slot)));
}

/* The first rows arrive while gate and up still run. */
FN void down(int most, const experts_args *a, uint64_t *stamp)
{
    row_stream s = new_stream(NULL, 1, most, a->terms_at);
    held_groups held = {{{0}}, {0}};
    staging_open();
    const job_share *share = find_share(a, 0, DOWN);
    start_share(&s, a, share);
    AWAIT_INPUTS();
    ROLLED
    for (; s.rest.first < s.rest.end; next_tile(&s)) {
        ROLLED
        for (int from = 0; from < share->n_uses; from += most)
            down_step(a, share, &s, &held, from);
    }
}

#define EXPERT_KERNELS(most, threads)               \
    KERNEL(gate_up##most, experts_args, threads, 2) \
    {                                               \
        gate_up(most, a, stamp);                    \
    }                                               \
    KERNEL(down##most, experts_args, threads, 2)    \
    {                                               \
        down(most, a, stamp);                       \
    }

EXPERT_KERNELS(1, WIDE_THREADS)
EXPERT_KERNELS(2, STREAM_THREADS)
EXPERT_KERNELS(4, STREAM_THREADS)

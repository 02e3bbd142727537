/* route.c - from the router's logits to jobs, and the jobs' sums back to the residual.
 *
 * The planner looks each chosen expert up in the table of slots. Only if some miss is to be the
 * CPU's does it ring the host, and only then does the join wait. */
#include "gpu/lib/vec8.h"
#include "gpu/moe/balance.h"
#include "gpu/moe/router_top_k.h"
#include "gpu/moe/wait.h"

enum { CPU_MARK = 1 << 30, SKIP_MARK = -CPU_MARK };

KERNEL(pick, route_args, WIDE_THREADS, 2)
{
    int row = group_x() * ROUTER_TOKENS(a->experts) + thread_id() / LANES,
        lane = thread_id() % LANES;
    AWAIT_INPUTS();
    if (row >= a->n_tokens)
        return;
    choice mine = router_top_k(a, row);
    if (lane < a->used) {
        a->picks[row * a->used + lane] = mine.expert;
        a->routes[row * a->used + lane] = mine.route;
    }
}

typedef struct {
    const uint8_t *slots[MAX_EXPERTS];
    int uses[MAX_EXPERTS];
    int first_use[MAX_EXPERTS]; /* plus a mark, unless it is the card's */
    bool ranks_high[MAX_EXPERTS];
    int miss_keys[MAX_EXPERTS];                        /* of those that either could take */
    int32_t picks[MAX_STEP_TOKENS * MAX_EXPERTS_USED]; /* of a window */
    float routes[MAX_STEP_TOKENS * MAX_EXPERTS_USED];
    int hits, misses, skipped, front_jobs, back_jobs, cpu_jobs, gpu_uses, cpu_uses, pieces;
    int cpu_sixths; /* of the misses that only the CPU can take: see pcie_takes */
    float split_bias, share;
    bool overdue;
} plan_memory;

/* Counts each expert's uses, after picking if nothing has. */
FN void count_uses(const route_args *a, plan_memory *m)
{
    int lane = thread_id() % LANES, first = thread_id() / LANES, step = ROUTER_TOKENS(a->experts);
    ROLLED
    for (int row = first; !a->picked && first < step && row < a->n_tokens; row += step) {
        choice mine = router_top_k(a, row);
        if (lane >= a->used)
            continue;
        m->picks[row * a->used + lane] = mine.expert;
        m->routes[row * a->used + lane] = mine.route;
        atomic_add(&m->uses[mine.expert], 1);
        if (lane < a->tail_skip)
            m->ranks_high[mine.expert] = true;
    }
    ROLLED
    for (int i = thread_id(); a->picked && i < a->n_tokens * a->used; i += WIDE_THREADS)
        atomic_add(&m->uses[a->picks[i]], 1);
}

FN void cut_pieces(const route_args *a, plan_memory *m, int job, int uses)
{
    if (!a->pieces)
        return;
    int at = atomic_add(&m->pieces, DIV_UP(uses, TILE_TOKENS));
    ROLLED
    for (int first = 0; first < uses; first += TILE_TOKENS, at++) {
        a->pieces[at].job = job;
        a->pieces[at].first = first;
    }
}

/* Marks a miss that is skipped, or that the card cannot read and so is the CPU's; lists any other.
 */
FN void note_miss(const route_args *a, plan_memory *m, int e)
{
    int key = miss_key(e, m->uses[e]);
    if (m->overdue || (a->tail_skip && !m->ranks_high[e])) {
        m->first_use[e] = SKIP_MARK;
    } else if (a->stored && !load_acquire(&a->stored[e].ready)) {
        m->first_use[e] = CPU_MARK;
        atomic_add(&m->cpu_sixths, sixths_on_cpu(key));
    } else {
        m->miss_keys[atomic_add(&m->misses, 1)] = key;
    }
}

FN void leave_to_cpu(const route_args *a, plan_memory *m, int e)
{
    int job = atomic_add(&m->cpu_jobs, 1), first = atomic_add(&m->cpu_uses, m->uses[e]);
    a->mail.head->miss_request.jobs[job].expert = e;
    a->mail.head->miss_request.jobs[job].first_use = first;
    a->mail.head->miss_request.jobs[job].n_uses = m->uses[e];
    m->first_use[e] = first + CPU_MARK;
}

/* Where there can be misses, hits take the back of the jobs, so that the link starts at once. */
FN void plan_expert(const route_args *a, plan_memory *m, int e)
{
    int uses = m->uses[e];
    const uint8_t *slot = m->slots[e];
    atomic_add(&a->demand[e], (uint32_t)uses);
    if (m->first_use[e] == SKIP_MARK) {
        atomic_add(&m->skipped, 1);
        return;
    }
    if (m->first_use[e] == CPU_MARK || (!slot && !pcie_takes(m->share, m->cpu_sixths, m->miss_keys,
                                                             m->misses, miss_key(e, uses)))) {
        leave_to_cpu(a, m, e);
        return;
    }
    int index = slot && a->can_miss ? a->max_jobs - 1 - atomic_add(&m->back_jobs, 1)
                                    : 1 + atomic_add(&m->front_jobs, 1);
    atomic_add(&m->hits, slot != NULL);
    gpu_job job;
    UNROLL
    for (int part = 0; part < EXPERT_PARTS; part++)
        job.weights[part] = slot        ? slot + a->slot_offsets[part]
                            : a->stored ? a->stored[e].parts[part]
                                        : a->host[part] + (size_t)e * a->host_steps[part];
    job.first_use = m->first_use[e] = a->n_tokens + atomic_add(&m->gpu_uses, uses);
    job.n_uses = uses;
    a->jobs[index] = job;
    cut_pieces(a, m, index, uses);
}

FN void plan_shared(const route_args *a, plan_memory *m)
{
    ROLLED
    for (int row = WIDE_THREADS - 1 - thread_id(); row < a->n_tokens; row += WIDE_THREADS) {
        expert_use use = {row, a->shared_logit ? sigmoid(a->shared_logit[row]) : 1};
        a->uses[row] = use;
    }
    if (thread_id() < thread_count() - 1)
        return;
    gpu_job job = {
        {a->shared[GATE], a->shared[UP], a->shared[DOWN]}, 0, a->has_shared ? a->n_tokens : 0};
    a->jobs[0] = job;
    cut_pieces(a, m, 0, job.n_uses);
}

FN void ring_doorbell(const route_args *a, const plan_memory *m)
{
    for (int i = thread_id(); a->mail.x && i < a->n_tokens * a->hidden / 4; i += thread_count())
        ((float_quad *)a->mail.x)[i] = ((const float_quad *)a->x)[i];
    if (!thread_id()) {
        a->mail.head->miss_request.layer = a->layer;
        a->mail.head->miss_request.n_tokens = a->n_tokens;
        a->mail.head->miss_request.n_jobs = m->cpu_jobs;
    }
    barrier(); /* the release below then covers every thread's writes */
    if (!thread_id())
        store_release(&a->mail.head->asked, ++a->state->asked);
}

FN void keep_count(const route_args *a, const plan_memory *m)
{
    routing_state *s = a->state;
    int pcie_jobs = m->front_jobs + m->back_jobs - m->hits, misses = pcie_jobs + m->cpu_jobs;
    s->waiting = m->cpu_jobs;
    s->missed_at = misses ? clock_ns() : 0;
    s->n_pieces = m->pieces;
    s->open_bias = NULL;
    if (a->feedback != NO_FEEDBACK)
        begin_feedback(s, a->feedback, m->split_bias, m->share, pcie_jobs && m->cpu_jobs);
    atomic_add64(&s->hit, (uint64_t)m->hits);
    atomic_add64(&s->copied, (uint64_t)pcie_jobs);
    atomic_add64(&s->on_cpu, (uint64_t)m->cpu_jobs);
    if (m->skipped && !m->overdue)
        atomic_add64(&s->skipped, (uint64_t)m->skipped);
    atomic_add64(&s->bytes_hit, (uint64_t)m->hits * (uint64_t)a->expert_bytes);
    atomic_add64(&s->bytes_missed, (uint64_t)misses * (uint64_t)a->expert_bytes);
}

/* One work-group. The order of the jobs and of their uses varies; no result depends on it. */
KERNEL(plan, route_args, WIDE_THREADS, 2)
{
    SMEM(plan_memory, m);
    int pairs = a->n_tokens * a->used, first_row = thread_id() / a->used;
    for (int e = thread_id(); e < a->experts; e += thread_count()) {
        m->slots[e] = a->slots[e];
        m->uses[e] = m->first_use[e] = 0;
        m->ranks_high[e] = false;
    }
    if (!thread_id())
        m->hits = m->misses = m->skipped = m->front_jobs = m->back_jobs = m->cpu_jobs =
            m->gpu_uses = m->cpu_uses = m->pieces = m->cpu_sixths = 0;
    if (thread_id() == thread_count() - 1) {
        m->split_bias = a->feedback == NO_FEEDBACK ? 0 : split_bias_of(a->state, a->feedback);
        m->share = biased_share(a->pcie_share, m->split_bias);
        m->overdue = a->can_miss && a->state->overdue;
    }
    barrier();
    AWAIT_INPUTS();
    count_uses(a, m);
    plan_shared(a, m);
    barrier();
    if (a->can_miss) {
        ROLLED
        for (int e = thread_id(); e < a->experts; e += WIDE_THREADS)
            if (m->uses[e] && !m->slots[e])
                note_miss(a, m, e);
        barrier();
    }
    ROLLED
    for (int e = thread_id(); e < a->experts; e += WIDE_THREADS)
        if (m->uses[e])
            plan_expert(a, m, e);
    barrier();
    ROLLED
    for (int i = thread_id(), row = first_row; i < pairs; i += WIDE_THREADS, row = i / a->used) {
        int at = atomic_add(&m->first_use[a->picked ? a->picks[i] : m->picks[i]], 1);
        expert_use use = {row, a->picked ? a->routes[i] : m->routes[i]};
        if (at >= 0)
            *(at >= CPU_MARK ? a->mail.uses + (at - CPU_MARK) : a->uses + at) = use;
    }
    ROLLED
    for (int job = 1 + m->front_jobs + (thread_id() ^ WIDE_THREADS / 2);
         job < a->max_jobs - m->back_jobs; job += WIDE_THREADS)
        a->jobs[job].n_uses = 0;
    if (thread_id() == thread_count() - 1)
        keep_count(a, m);
    if (m->cpu_jobs)
        ring_doorbell(a, m);
}

/* A thread takes two values of a row. All but the sums is fetched ahead. */
KERNEL(join, join_args, THREADS, 4)
{
    typedef struct __attribute__((aligned(16))) {
        int64_t v[2];
    } sum_pair;
    const destination *out = &a->out;
    int row = group_x(), d = MIN(2 * (group_y() * THREADS + thread_id()), a->hidden);
    bool asked = a->reply && a->wait.state->waiting, active = d < a->hidden;
    uint64_t missed_at = row | d ? 0 : a->wait.state->missed_at;
    size_t at = (size_t)row * a->hidden + d;
    address to = address_of(out, row, a->hidden, d);
    float_pair old[MAX_HC];
    UNROLL
    for (int c = 0; c < MAX_HC; c++)
        if (active && c < out->n_hc)
            old[c] = *(const float_pair *)(to.to + c * a->hidden);
    start_next_kernel(); /* a read, which looks at nothing but weights until this kernel is done */
    AWAIT_ALONE();
    if (asked) {
        if (!thread_id() && (await_reply(&a->wait) || a->cpu_was_late) && !(row | d))
            note_late_cpu(a->wait.state);
        barrier();
    }
    if (missed_at)
        a->wait.state->miss_ns += clock_ns() - missed_at;
    if (!active)
        return;
    const sum_pair zero = {{0, 0}};
    sum_pair own = *(const sum_pair *)(a->sums + at),
             cpu = asked ? *(const sum_pair *)(a->reply + at) : zero;
    float_pair y = {{from_fixed(own.v[0] + cpu.v[0]), from_fixed(own.v[1] + cpu.v[1])}};
    UNROLL
    for (int c = 0; c < MAX_HC; c++) {
        if (c >= MAX(out->n_hc, 1))
            break;
        UNROLL
        for (int i = 0; i < 2; i++)
            old[c].v[i] = (out->n_hc ? old[c].v[i] : -0.0f) + to.gains[c] * out->scale * y.v[i];
        *(float_pair *)(to.to + c * a->hidden) = old[c];
    }
    *(sum_pair *)(a->sums + at) = zero;
}

KERNEL(scatter, scatter_op, THREADS, 4)
{
    AWAIT_INPUTS();
    int i = group_x() * thread_count() + thread_id();
    if (i < a->count)
        a->slots[a->changes[i].index] = a->changes[i].slot;
}

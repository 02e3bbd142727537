/* join.c - from the experts' sums back to the residual. */
#include "gpu/lib/vec8.h"
#include "gpu/moe/balance.h"
#include "gpu/moe/wait.h"

/* out += the card's sums + the CPU's, both [token][hidden] in fixed point. The grid is tokens
 * and runs of a token's values, of which a thread takes two.
 *
 * Bound by the wait for the CPU if there is one, and otherwise by latency: all but the CPU's sums
 * is fetched ahead. */
KERNEL(join, join_args, THREADS, 4)
{
    typedef struct __attribute__((aligned(16))) {
        int64_t v[2];
    } sum_pair;
    const destination *out = &a->out;
    int token = group_x(), d = MIN(2 * (group_y() * THREADS + thread_id()), a->hidden);
    bool asked = a->reply && a->wait.state->waiting, active = d < a->hidden;
    uint64_t missed_at = token | d ? 0 : a->wait.state->missed_at;
    size_t at = (size_t)token * a->hidden + d;
    address to = address_of(out, token, a->hidden, d);
    float_pair old[MAX_HC];
    UNROLL
    for (int c = 0; c < MAX_HC; c++)
        if (active && c < out->n_hc)
            old[c] = *(const float_pair *)(to.to + c * a->hidden);
    start_next_kernel(); /* hc_down touches nothing but weights until this kernel is done */
    AWAIT_ALONE();
    const sum_pair zero = {{0, 0}};
    sum_pair own = active ? *(const sum_pair *)(a->sums + at) : zero;
    if (asked) {
        if (!thread_id() && (await_reply(&a->wait) || a->cpu_was_late) && !(token | d))
            note_late_cpu(a->wait.state);
        barrier();
    }
    if (missed_at)
        a->wait.state->miss_ns += clock_ns() - missed_at;
    if (!active)
        return;
    sum_pair cpu = asked ? *(const sum_pair *)(a->reply + at) : zero;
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

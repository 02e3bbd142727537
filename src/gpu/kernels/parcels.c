/* parcels.c - the card's side of the checked handshake. A work-group moves a sheet (gpu/parcel.h),
 * and a thread a pair of words, in one access that bypasses the caches. */
#include "gpu/kernels/mail.h"
#include "gpu/parcel.h"

typedef struct {
    uint32_t seal;
    bool whole, lost;
} sheet_memory;

FN bool holds(const parcel *p, int index)
{
    return index >= 0 && index < p->words;
}

FN void put_pair(const parcel *p, int at, word_pair pair)
{
    volatile uint32_t *words = p->shared;
    if (holds(p, at) && holds(p, at + 1))
        *(volatile uint64_t *)(words + at) = pair.v[0] | (uint64_t)pair.v[1] << 32;
    else if (holds(p, at))
        words[at] = pair.v[0];
    else if (holds(p, at + 1))
        words[at + 1] = pair.v[1];
}

FN word_pair get_pair(const parcel *p, int at)
{
    const volatile uint32_t *words = p->shared;
    uint64_t both = holds(p, at) && holds(p, at + 1) ? *(const volatile uint64_t *)(words + at)
                    : holds(p, at)                   ? words[at]
                    : holds(p, at + 1)               ? (uint64_t)words[at + 1] << 32
                                                     : 0;
    word_pair pair = {{(uint32_t)both, (uint32_t)(both >> 32)}};
    return pair;
}

FN void make_seal(sheet_memory *m, const parcel *p, int at, word_pair pair, uint32_t ring)
{
    if (!thread_id())
        m->seal = ring_term(ring);
    barrier();
    atomic_add(&m->seal, (holds(p, at) ? seal_term(pair.v[0], at) : 0) +
                             (holds(p, at + 1) ? seal_term(pair.v[1], at + 1) : 0));
    barrier();
}

/* The work-groups take the sheets of one parcel after another. The last to finish rings. */
KERNEL(post, post_args, SHEET_PAIRS, 4)
{
    LOCAL(sheet_memory, m);
    AWAIT_INPUTS();
    if (!a->state->waiting)
        return;
    int which = 0, sheet = group_x();
    while (sheet >= parcel_sheets(&a->parcels[which]))
        sheet -= parcel_sheets(&a->parcels[which++]);
    const parcel *p = &a->parcels[which];
    int at = sheet_start(p, sheet) + 2 * thread_id();
    word_pair pair = {
        {holds(p, at) ? a->from[which][at] : 0, holds(p, at + 1) ? a->from[which][at + 1] : 0}};
    put_pair(p, at, pair);
    fence_system();
    make_seal(m, p, at, pair, a->state->asked);
    if (thread_id())
        return;
    store_release(&p->seals[sheet], m->seal);
    fence_system();
    if (atomic_add(&a->state->posted, 1) == groups_x() - 1) {
        a->state->posted = 0;
        store_release(&a->head->asked, a->state->asked);
    }
}

/* Nothing of a sheet is used unless it arrives whole. */
KERNEL(collect, collect_args, SHEET_PAIRS, 4)
{
    LOCAL(sheet_memory, m);
    const parcel *p = &a->answer;
    AWAIT_INPUTS();
    if (!a->wait.state->waiting)
        return;
    if (!thread_id())
        await_answer(&a->wait);
    barrier();
    int at = sheet_start(p, group_x()) + 2 * thread_id();
    uint64_t start = poll_clock_ns();
    word_pair pair;
    do {
        pair = get_pair(p, at);
        make_seal(m, p, at, pair, a->wait.state->asked);
        if (!thread_id()) {
            m->whole = load_acquire(&p->seals[group_x()]) == m->seal;
            m->lost = !m->whole && gives_up_on_sheet(&a->wait, start);
        }
        barrier();
    } while (!m->whole && !m->lost);
    if (m->whole && a->adds && holds(p, at))
        *(uint64_t *)(a->to + at) += pair.v[0] | (uint64_t)pair.v[1] << 32;
    for (int i = 0; m->whole && !a->adds && i < 2; i++)
        if (holds(p, at + i))
            a->to[at + i] = pair.v[i];
}

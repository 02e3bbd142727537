/* checked_mail.c - the card's side of the checked handshake. A work-group moves a packet
 * (device/checked_message.h), and a thread a pair of words, in one access that bypasses the caches.
 */
#include "gpu/moe/wait.h"

#include "device/checked_message.h" /* after the primitives, for MATH_FN */

typedef struct {
    uint32_t checksum;
    bool whole, lost;
} packet_memory;

FN bool holds(const checked_message *p, int index)
{
    return index >= 0 && index < p->words;
}

FN void put_pair(const checked_message *p, int at, word_pair pair)
{
    volatile uint32_t *words = p->shared;
    if (holds(p, at) && holds(p, at + 1))
        *(volatile uint64_t *)(words + at) = pair.v[0] | (uint64_t)pair.v[1] << 32;
    else if (holds(p, at))
        words[at] = pair.v[0];
    else if (holds(p, at + 1))
        words[at + 1] = pair.v[1];
}

FN word_pair get_pair(const checked_message *p, int at)
{
    const volatile uint32_t *words = p->shared;
    uint64_t both = holds(p, at) && holds(p, at + 1) ? *(const volatile uint64_t *)(words + at)
                    : holds(p, at)                   ? words[at]
                    : holds(p, at + 1)               ? (uint64_t)words[at + 1] << 32
                                                     : 0;
    word_pair pair = {{(uint32_t)both, (uint32_t)(both >> 32)}};
    return pair;
}

FN void make_checksum(packet_memory *m, const checked_message *p, int at, word_pair pair,
                      uint32_t number)
{
    if (!thread_id())
        m->checksum = number_term(number);
    barrier();
    atomic_add(&m->checksum, (holds(p, at) ? checksum_term(pair.v[0], at) : 0) +
                                 (holds(p, at + 1) ? checksum_term(pair.v[1], at + 1) : 0));
    barrier();
}

/* Writes the request to pinned RAM. The work-groups take the packets of one message after
 * another, and the last to finish rings the doorbell. Bound by PCIe's latency. */
KERNEL(post, post_args, PACKET_PAIRS, 4)
{
    SMEM(packet_memory, m);
    AWAIT_INPUTS();
    if (!a->state->waiting)
        return;
    int which = 0, packet = group_x();
    while (packet >= message_packets(&a->messages[which]))
        packet -= message_packets(&a->messages[which++]);
    const checked_message *p = &a->messages[which];
    int at = packet_start(p, packet) + 2 * thread_id();
    word_pair pair = {
        {holds(p, at) ? a->from[which][at] : 0, holds(p, at + 1) ? a->from[which][at + 1] : 0}};
    put_pair(p, at, pair);
    fence_system();
    make_checksum(m, p, at, pair, a->state->asked);
    if (thread_id())
        return;
    store_release(&p->checksums[packet], m->checksum);
    fence_system();
    if (atomic_add(&a->state->posted, 1) == groups_x() - 1) {
        a->state->posted = 0;
        store_release(&a->head->asked, a->state->asked);
    }
}

/* Reads the reply, a packet to a work-group. Nothing of a packet is used unless it arrives
 * whole. Bound by the wait for the CPU. */
KERNEL(collect, collect_args, PACKET_PAIRS, 4)
{
    SMEM(packet_memory, m);
    const checked_message *p = &a->reply;
    AWAIT_INPUTS();
    if (!a->wait.state->waiting)
        return;
    if (!thread_id())
        await_reply(&a->wait);
    barrier();
    int at = packet_start(p, group_x()) + 2 * thread_id();
    uint64_t start = poll_clock_ns();
    word_pair pair;
    do {
        pair = get_pair(p, at);
        make_checksum(m, p, at, pair, a->wait.state->asked);
        if (!thread_id()) {
            m->whole = load_acquire(&p->checksums[group_x()]) == m->checksum;
            m->lost = !m->whole && gives_up_on_packet(&a->wait, start);
        }
        barrier();
    } while (!m->whole && !m->lost);
    if (m->whole && a->adds && holds(p, at))
        *(uint64_t *)(a->to + at) += pair.v[0] | (uint64_t)pair.v[1] << 32;
    for (int i = 0; m->whole && !a->adds && i < 2; i++)
        if (holds(p, at + i))
            a->to[at + i] = pair.v[i];
}

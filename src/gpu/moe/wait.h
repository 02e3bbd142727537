/* wait.h - the card's wait for the host. */
#pragma once
#include "gpu/lib/portable.h"
#include "gpu/moe/args.h"

FN bool has_reply(const mail_wait *w)
{
    int flag = (group_y() * groups_x() + group_x()) % REPLY_FLAGS;
    return load_acquire(&w->head->replied[flag].number) == w->state->asked;
}

/* After one wait has failed, no other lasts. */
FN bool gives_up(const mail_wait *w, uint64_t start, mail_fault fault)
{
    if (!w->state->overdue && poll_clock_ns() - start <= w->timeout_ns)
        return false;
    if (!w->state->overdue)
        w->head->fault = fault;
    w->state->overdue = 1;
    return true;
}

/* Pauses before a torn packet is read again, for a quarter of the wait so far. So a long wait is
 * nearly all polls, which are the only clock that a SYCL kernel has. */
FN bool gives_up_on_packet(const mail_wait *w, uint64_t start)
{
    uint64_t waited = poll_clock_ns() - start, until = MIN(waited + waited / 4, w->timeout_ns);
    while (has_reply(w) && poll_clock_ns() - start < until)
        continue;
    return gives_up(w, start, MAIL_TORN);
}

/* False if the reply was there already. */
FN bool await_reply(const mail_wait *w)
{
    bool waited = false;
    uint64_t start = poll_clock_ns();
    while (!has_reply(w) && !gives_up(w, start, MAIL_NO_REPLY))
        waited = true;
    return waited;
}

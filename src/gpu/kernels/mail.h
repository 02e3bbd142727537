/* mail.h - the card's wait for the host. */
#pragma once
#include "gpu/kernels/portable.h"

/* After one wait has failed, no other lasts. */
FN bool gives_up(const mail_wait *w, uint64_t start, mail_fault fault)
{
    if (!w->state->overdue && poll_clock_ns() - start <= w->patience_ns)
        return false;
    if (!w->state->overdue)
        w->head->fault = fault;
    w->state->overdue = 1;
    return true;
}

/* False if the answer was there already. */
FN bool await_answer(const mail_wait *w)
{
    bool waited = false;
    uint64_t start = poll_clock_ns();
    while (load_acquire(&w->head->answered) != w->state->asked &&
           !gives_up(w, start, MAIL_UNANSWERED))
        waited = true;
    return waited;
}

/* machine.h - follows rules byte by byte, as a finite automaton that is built only as far as used.
 *
 * A state is the set of all the places in the rules where the text so far may stand, each with its
 * stack of unfinished bodies. Every state is numbered and every move is remembered, so a byte costs
 * one look-up once it has been seen. Only live rules are entered, so any state can be completed. */
#pragma once
#include "text/grammar/intern.h"
#include "text/grammar/rules.h"

enum { STATE_DEAD = 0, STATE_UNKNOWN = -1 };

typedef struct {
    uint32_t complete;  /* whether the output may end here */
    uint32_t plain_run; /* at least this many plain characters may follow, whichever they are */
} state_facts;

/* A zeroed machine is ready for machine_start. */
typedef struct {
    int32_t (*moves)[256];
    size_t capacity;
    intern_table states, frames;
    bool failed; /* memory or patience ran short; since then, any move may wrongly be to STATE_DEAD
                  */

    /* For the move being worked out. */
    intern_table visited;
    buffer waiting, found;
    state_facts facts;
} machine;

int32_t machine_start(machine *m, const rule *start); /* may be called again */
void machine_free(machine *m);

int32_t machine_work_out(machine *m, int32_t state, uint8_t byte);

static inline int32_t machine_move(machine *m, int32_t state, uint8_t byte)
{
    int32_t next = m->moves[state][byte];
    return next == STATE_UNKNOWN ? machine_work_out(m, state, byte) : next;
}

state_facts machine_facts(const machine *m, int32_t state);

/* If the machine has grown large, forgets every state but this, renumbers it and returns true. */
bool machine_trim(machine *m, int32_t *state);

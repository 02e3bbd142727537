#include "text/grammar/machine.h"

#include <stdlib.h>
#include <string.h>

enum {
    NO_FRAME = -1,
    /* An ambiguous schema can double the places with each level of nesting. Past this many, those
     * that stand at one rule are merged. */
    MAX_SEPARATE = 256,
    MAX_VISITS = 1 << 21,
    TRIM_BYTES = 16 << 20,
    MAX_BYTES = 256 << 20,
};

typedef struct {
    const rule *rule;
    uint64_t guarded; /* bit i: the last bytes spell one of a guard's tags up to its byte i */
    int64_t frame;
} place;

/* A body under way, and where to go on after it. With no `repeat` it is either of two frames,
 * whose numbers are `rounds` and `outer`. */
typedef struct {
    const rule *repeat;
    uint32_t rounds; /* done, once the body ends */
    int32_t outer;
} frame;

static void wait_at(machine *m, place p)
{
    if (p.rule && p.rule->live)
        buffer_append(&m->waiting, &p, sizeof p);
}

static int32_t number_frame(machine *m, frame f)
{
    int32_t number = intern(&m->frames, &f, sizeof f);
    m->failed |= number < 0;
    return number;
}

/* Goes round again, or on. */
static void repeat(machine *m, frame f, uint64_t guarded)
{
    const rule *r = f.repeat;
    if (f.rounds < r->most && r->other) {
        if (r->other->any_plain && !guarded)
            m->facts.plain_run = MAX(m->facts.plain_run, r->most - f.rounds);
        /* With no upper limit, rounds beyond the least are all alike. */
        bool counts = r->most != UNBOUNDED || f.rounds < r->least;
        int32_t number = number_frame(m, (frame){r, f.rounds + counts, f.outer});
        wait_at(m, (place){.rule = r->other, .guarded = guarded, .frame = number});
    }
    if (f.rounds >= r->least)
        wait_at(m, (place){.rule = r->next, .guarded = guarded, .frame = f.outer});
}

/* At the rules that depend on the body under way. One that is taken once has its rounds spare, and
 * keeps its count there. */
static void visit_in_frame(machine *m, place p)
{
    frame f;
    memcpy(&f, intern_key(&m->frames, (int32_t)p.frame).data, sizeof f);
    if (!f.repeat) {
        wait_at(m, (place){.rule = p.rule, .guarded = p.guarded, .frame = f.rounds});
        wait_at(m, (place){.rule = p.rule, .guarded = p.guarded, .frame = f.outer});
    } else if (p.rule->kind == RULE_END) {
        repeat(m, f, p.guarded);
    } else if (f.rounds++ <= p.rule->most) {
        wait_at(m,
                (place){.rule = p.rule->next, .guarded = p.guarded, .frame = number_frame(m, f)});
    }
}

static void visit(machine *m, place p)
{
    switch (p.rule->kind) {
    case RULE_BYTE:
        p.guarded = p.rule->guard ? p.guarded : 0;
        buffer_append(&m->found, &p, sizeof p);
        break;
    case RULE_FORK:
        wait_at(m, (place){.rule = p.rule->other, .guarded = p.guarded, .frame = p.frame});
        wait_at(m, (place){.rule = p.rule->next, .guarded = p.guarded, .frame = p.frame});
        break;
    case RULE_REPEAT:
        repeat(m, (frame){p.rule, 0, (int32_t)p.frame}, p.guarded);
        break;
    case RULE_COUNT:
    case RULE_END:
        if (p.frame == NO_FRAME)
            m->facts.complete = true;
        else
            visit_in_frame(m, p);
        break;
    }
}

static size_t bytes_held(const machine *m)
{
    return m->states.count * sizeof *m->moves + m->states.keys.length;
}

/* A state's key is its places in order, and then its facts. */
static int32_t number_state(machine *m, slice key)
{
    size_t known = m->states.count;
    if (known == m->capacity) {
        void *moves = realloc(m->moves, (2 * known + 64) * sizeof *m->moves);
        m->failed |= !moves;
        if (!moves)
            return STATE_DEAD;
        m->moves = moves;
        m->capacity = 2 * known + 64;
    }
    int32_t state = intern(&m->states, key.data, key.length);
    if ((size_t)state == known)
        memset(m->moves[state], STATE_UNKNOWN, sizeof *m->moves);
    m->failed |= state < 0 || bytes_held(m) + m->frames.keys.length > MAX_BYTES;
    return m->failed ? STATE_DEAD : state;
}

static int compare_places(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(place));
}

/* Sorts the places that were found, and merges them if they are many. */
static void arrange_places(machine *m)
{
    place *places = (place *)(void *)m->found.data;
    size_t count = m->found.length / sizeof(place), kept = 1;
    if (count)
        qsort(places, count, sizeof(place), compare_places);
    if (count <= MAX_SEPARATE)
        return;
    for (size_t i = 1; i < count; i++) {
        place p = places[i], *last = &places[kept - 1];
        if (p.rule != last->rule || p.guarded != last->guarded || p.frame == NO_FRAME ||
            last->frame == NO_FRAME)
            places[kept++] = p;
        else
            last->frame = number_frame(
                m, (frame){.rounds = (uint32_t)p.frame, .outer = (int32_t)last->frame});
    }
    buffer_truncate(&m->found, kept * sizeof(place));
}

/* Follows the waiting places until each stands before a byte, and numbers the set of those. */
static int32_t settle(machine *m)
{
    m->facts = (state_facts){0};
    buffer_truncate(&m->found, 0);
    while (m->waiting.length && !m->failed) {
        place p;
        memcpy(&p, m->waiting.data + m->waiting.length - sizeof p, sizeof p);
        buffer_truncate(&m->waiting, m->waiting.length - sizeof p);
        size_t known = m->visited.count;
        int32_t number = intern(&m->visited, &p, sizeof p);
        m->failed |= number < 0 || number == MAX_VISITS;
        if ((size_t)number == known)
            visit(m, p);
    }
    buffer_truncate(&m->waiting, 0);
    intern_free(&m->visited);
    arrange_places(m);
    buffer_append(&m->found, &m->facts, sizeof m->facts);
    m->failed |= m->waiting.failed || m->found.failed;
    return m->failed ? STATE_DEAD : number_state(m, buffer_slice(&m->found));
}

typedef struct {
    int low, high;
} byte_range;

/* Whether `byte` is in `tested`. Narrows `alike` to the bytes around it with the same answer. */
static bool falls_in(uint8_t byte, byte_range tested, byte_range *alike)
{
    byte_range same = tested;
    if (byte < tested.low)
        same = (byte_range){0, tested.low - 1};
    else if (byte > tested.high)
        same = (byte_range){tested.high + 1, 255};
    *alike = (byte_range){MAX(alike->low, same.low), MIN(alike->high, same.high)};
    return byte >= tested.low && byte <= tested.high;
}

static void advance(machine *m, place p, uint8_t byte, byte_range *alike)
{
    const char *tags = p.rule->guard;
    if (!falls_in(byte, (byte_range){p.rule->low, p.rule->high}, alike))
        return;
    uint64_t guarded = 0;
    for (int i = 0; tags && tags[i]; i++) {
        bool is_due = !i || tags[i - 1] == '|' || p.guarded >> i & 1;
        if (!is_due || !falls_in(byte, (byte_range){tags[i], tags[i]}, alike))
            continue;
        if (!tags[i + 1] || tags[i + 1] == '|')
            return;
        guarded |= (uint64_t)2 << i;
    }
    wait_at(m, (place){.rule = p.rule->next, .guarded = guarded, .frame = p.frame});
}

int32_t machine_work_out(machine *m, int32_t state, uint8_t byte)
{
    slice key = intern_key(&m->states, state);
    byte_range alike = {0, 255};
    for (size_t at = 0; at + sizeof(state_facts) < key.length; at += sizeof(place)) {
        place p;
        memcpy(&p, key.data + at, sizeof p);
        advance(m, p, byte, &alike);
    }
    int32_t next = m->waiting.length ? settle(m) : STATE_DEAD;
    for (int b = alike.low; b <= alike.high; b++)
        m->moves[state][b] = next;
    return next;
}

state_facts machine_facts(const machine *m, int32_t state)
{
    slice key = intern_key(&m->states, state);
    state_facts facts;
    memcpy(&facts, key.data + key.length - sizeof facts, sizeof facts);
    return facts;
}

int32_t machine_start(machine *m, const rule *start)
{
    if (!m->states.count)
        settle(m); /* the empty set comes first, and so is STATE_DEAD */
    wait_at(m, (place){.rule = start, .guarded = 0, .frame = NO_FRAME});
    return settle(m);
}

bool machine_trim(machine *m, int32_t *state)
{
    if (bytes_held(m) < TRIM_BYTES)
        return false;
    intern_table old = m->states;
    m->states = (intern_table){0};
    number_state(m, intern_key(&old, STATE_DEAD));
    *state = number_state(m, intern_key(&old, *state));
    intern_free(&old);
    return true;
}

void machine_free(machine *m)
{
    free(m->moves);
    intern_free(&m->states);
    intern_free(&m->frames);
    buffer_free(&m->waiting);
    buffer_free(&m->found);
}

/* replay_routing FILE SLOTS [--shift] - the hit rates that four policies get on a recorded run.
 *
 * FILE comes from `--dump-routing`. All experts count as one size. Prompts teach the policies, but
 * only the experts of windows count as hits or misses. --shift renames every layer's experts
 * halfway through the windows, as if the topic had changed entirely. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "device/ops.h"
#include "experts/policy.h"

enum { MOST_USES = 1 << 26 };

typedef struct {
    int expert, count;
    int pass, next_pass; /* that uses it in a window */
    bool in_window;
} use;

typedef struct {
    arena memory;
    model model;
    expert_set sets[MAX_LAYERS];
    int experts, slots, n_uses, n_passes, windows;
    use *uses;
    int *starts; /* of each pass in `uses`, and one more */
} trace;

/* ---- Reading */

static bool read_header(trace *t, FILE *in, error *err)
{
    char line[128] = "", *at = line + strlen("hearth-routing 1");
    if (!fgets(line, sizeof line, in) ||
        strncmp(line, "hearth-routing 1 ", (size_t)(at + 1 - line)) != 0)
        return error_set(err, "not a routing file of version 1");
    long layers = strtol(at, &at, 10), experts = strtol(at, &at, 10), used = strtol(at, &at, 10);
    if (layers < 1 || layers > MAX_LAYERS || experts > MAX_EXPERTS || used < 1 || used > experts)
        return error_set(err, "the first line has an impossible shape");
    t->model.shape = (model_shape){.layers = (int)layers, .experts_used = (int)used};
    for (int layer = 0; layer < layers; layer++)
        t->sets[layer].count = (int)experts;
    t->model.experts = t->sets;
    t->experts = (int)(layers * experts);
    return true;
}

static bool read_pass(trace *t, char *line, error *err)
{
    char *rest, *kind = strtok_r(line, " \r\n", &rest);
    if (!kind)
        return true;
    bool window = !strcmp(kind, "window");
    if (!window && strcmp(kind, "prompt") != 0 && strcmp(kind, "draft") != 0)
        return error_set(err, "pass %d is of no known kind", t->n_passes + 1);
    for (char *word, *end; (word = strtok_r(NULL, " \r\n", &rest));) {
        long expert = strtol(word, &end, 10), count = *end == ':' ? strtol(end + 1, &end, 10) : 0;
        if (*end || expert < 0 || expert >= t->experts || count < 1 || count > INT_MAX)
            return error_set(err, "pass %d has something other than INDEX:USES", t->n_passes + 1);
        if (t->n_uses == MOST_USES)
            return error_set(err, "more than %d uses", MOST_USES);
        t->uses[t->n_uses++] = (use){(int)expert, (int)count, t->n_passes, INT_MAX, window};
    }
    if (t->n_uses > t->starts[t->n_passes]) {
        t->starts[++t->n_passes] = t->n_uses;
        t->windows += window;
    }
    return true;
}

static bool read_trace(trace *t, const char *path, error *err)
{
    FILE *in = fopen(path, "re");
    if (!in)
        return error_set(err, "cannot open it: %m");
    char *line = NULL;
    size_t room = 0;
    t->uses = ARENA_NEW(&t->memory, use, MOST_USES, err);
    t->starts = ARENA_NEW(&t->memory, int, MOST_USES + 1, err);
    bool ok = t->uses && t->starts && read_header(t, in, err);
    while (ok && getline(&line, &room, in) >= 0)
        ok = read_pass(t, line, err);
    free(line);
    fclose(in);
    return ok && (t->windows || error_set(err, "it has no windows"));
}

static void shift_topic(trace *t)
{
    int stride = t->model.experts->count, pass = 0;
    for (int windows = 0; windows < t->windows / 2; pass++)
        windows += t->uses[t->starts[pass]].in_window;
    for (use *u = t->uses + t->starts[pass]; u < t->uses + t->n_uses; u++)
        u->expert += (u->expert + stride / 2) % stride - u->expert % stride;
}

/* ---- Policies. Each returns its hits, or -1 on failure. */

static int best_first(const void *a, const void *b)
{
    float first = ((const expert_rank *)a)->score, second = ((const expert_rank *)b)->score;
    return (first < second) - (first > second);
}

static long replay_static(trace *t, error *err)
{
    expert_rank *ranks = ARENA_NEW(&t->memory, expert_rank, (size_t)t->experts, err);
    if (!ranks)
        return -1;
    for (const use *u = t->uses; u < t->uses + t->n_uses; u++)
        ranks[u->expert].score += (float)u->in_window;
    qsort(ranks, (size_t)t->experts, sizeof *ranks, best_first);
    long hits = 0;
    for (int i = 0; i < t->slots; i++)
        hits += (long)ranks[i].score;
    return hits;
}

static bool find_next_passes(trace *t, error *err)
{
    int *next = ARENA_NEW(&t->memory, int, (size_t)t->experts, err);
    for (int i = t->n_uses; next && i--;) {
        use *u = &t->uses[i];
        u->next_pass = next[u->expert] ? next[u->expert] : INT_MAX;
        next[u->expert] = u->in_window ? u->pass : next[u->expert];
    }
    return next;
}

/* After each pass it keeps the best of what it holds and what was used, at no cost. */
static long replay_ranked(trace *t, bool foresees, error *err)
{
    expert_rank *held = ARENA_NEW(&t->memory, expert_rank, (size_t)t->experts, err);
    int *place = ARENA_NEW(&t->memory, int, (size_t)t->experts, err); /* in `held`, plus 1 */
    if (!held || !place || !find_next_passes(t, err))
        return -1;
    long hits = 0;
    for (int pass = 0, count = 0; pass < t->n_passes; pass++) {
        for (const use *u = t->uses + t->starts[pass]; u < t->uses + t->starts[pass + 1]; u++) {
            hits += u->in_window && place[u->expert];
            place[u->expert] = place[u->expert] ? place[u->expert] : ++count;
            held[place[u->expert] - 1] =
                (expert_rank){(float)(foresees ? -u->next_pass : pass), u->expert};
        }
        qsort(held, (size_t)count, sizeof *held, best_first);
        for (int i = 0; i < count; i++)
            place[held[i].index] = i < t->slots ? i + 1 : 0;
        count = MIN(count, t->slots);
    }
    return hits;
}

static long replay_lru(trace *t, error *err)
{
    return replay_ranked(t, false, err);
}

static long replay_optimum(trace *t, error *err)
{
    return replay_ranked(t, true, err);
}

/* The cache as experts/vram_cache.c runs it, on a card whose misses all cross PCIe. */
typedef struct {
    expert_cache policy;
    uint32_t *demand;
    expert_move *moves;
    int n_moves;
    bool copying;
    victim offered[MAX_LANDINGS]; /* for the first layer, which gets them a window late */
    victim victims[MAX_LAYERS][MAX_LANDINGS];
    landing landings[MAX_LAYERS][MAX_LANDINGS];
} card;

/* A swap is chosen during one window, copied during the next, and there for the third. Returns the
 * count of copies that it starts. */
static int advance_swaps(card *c)
{
    int count = c->n_moves;
    c->n_moves = 0;
    for (const expert_move *move = c->moves; move < c->moves + count; move++) {
        if (c->policy.slot_of[move->expert] != NOWHERE)
            continue;
        expert_cache_assign(&c->policy, c->copying ? *move : (expert_move){move->slot, NOWHERE});
        if (!c->copying)
            c->moves[c->n_moves++] = *move;
    }
    c->copying = c->n_moves;
    return c->n_moves;
}

/* As the planner does in gpu/moe/route.c, once the window's demand is counted. */
static void land(card *c, int expert)
{
    int layer = expert / c->policy.stride, first = layer * c->policy.stride;
    for (const victim *v = c->victims[layer]; v < c->victims[layer] + MAX_LANDINGS; v++)
        if (v->expert != NO_EXPERT && c->policy.slot_of[first + v->expert] != NOWHERE &&
            (uint16_t)c->demand[first + v->expert] == v->demand) {
            landing *report = c->landings[layer] + (v - c->victims[layer]);
            if (report->newcomer == report->victim) {
                *report = (landing){.newcomer = (uint16_t)(expert - first), .victim = v->expert};
                return;
            }
        }
}

/* Returns the window's hits, less the copies that it starts: each costs as much as a miss. */
static long run_window(card *c, const use *first, const use *end)
{
    int layers = c->policy.model->shape.layers;
    bool chooses = !c->n_moves || c->copying;
    long hits = -advance_swaps(c);
    expert_cache_learn(&c->policy, c->demand);
    memcpy(c->victims[0], c->offered, sizeof c->offered);
    for (int layer = 0; layer < layers; layer++)
        expert_cache_offer(&c->policy, layer, layer ? c->victims[layer] : c->offered);
    if (chooses)
        c->n_moves = expert_cache_choose(&c->policy, DEFAULT_SWAPS, c->moves);

    for (const use *u = first; u < end; u++)
        c->demand[u->expert] += (uint32_t)u->count;
    for (const use *u = first; u < end; u++)
        if (c->policy.slot_of[u->expert] != NOWHERE)
            hits++;
        else
            land(c, u->expert);
    for (int layer = 0; layer < layers; layer++)
        expert_cache_land(&c->policy, layer, c->landings[layer]);
    return hits;
}

/* The cache is refilled after a prompt, which is not charged. */
static void run_other_pass(card *c, const use *first, const use *end)
{
    for (const use *u = first; u < end; u++)
        c->demand[u->expert] += (uint32_t)u->count;
    if (first->expert >= c->policy.stride) /* a draft has only a later layer */
        return;
    float windows = expert_cache_learn(&c->policy, c->demand) / MAX_WINDOW;
    int swaps = (int)MIN(DEFAULT_SWAPS * MAX(windows, 1), (float)c->policy.n_slots);
    for (c->n_moves = expert_cache_choose(&c->policy, swaps, c->moves); c->n_moves;)
        expert_cache_assign(&c->policy, c->moves[--c->n_moves]);
    c->copying = false;
}

static long replay_hearth(trace *t, error *err)
{
    card c = {.demand = ARENA_NEW(&t->memory, uint32_t, (size_t)t->experts, err),
              .moves = ARENA_NEW(&t->memory, expert_move, (size_t)t->experts, err)};
    if (!c.demand || !c.moves ||
        !expert_cache_start(&c.policy, &t->model, SIZE_MAX, t->slots, &t->memory, err))
        return -1;
    c.policy.may_churn = true;
    expert_cache_offer(&c.policy, 0, c.offered);
    long hits = 0;
    for (int pass = 0; pass < t->n_passes; pass++) {
        const use *first = t->uses + t->starts[pass], *end = t->uses + t->starts[pass + 1];
        if (first->in_window)
            hits += run_window(&c, first, end);
        else
            run_other_pass(&c, first, end);
    }
    return MAX(hits, 0);
}

static bool compare(trace *t, error *err)
{
    static const struct {
        const char *name;
        long (*replay)(trace *t, error *err);
    } policies[] = {{"hearth", replay_hearth},
                    {"lru", replay_lru},
                    {"static", replay_static},
                    {"optimum", replay_optimum}};
    long wanted = 0;
    for (const use *u = t->uses; u < t->uses + t->n_uses; u++)
        wanted += u->in_window;
    for (size_t i = 0; i < COUNT_OF(policies); i++) {
        long hits = policies[i].replay(t, err);
        if (hits < 0)
            return false;
        printf("%-8s %5.1f%%\n", policies[i].name, 100.0 * (double)hits / (double)wanted);
    }
    return true;
}

int main(int argc, char **argv)
{
    static trace t;
    char *end = "";
    long slots = argc > 2 ? strtol(argv[2], &end, 10) : 0;
    bool shift = argc == 4 && !strcmp(argv[3], "--shift");
    if (argc != 3 + shift || *end || slots < 1) {
        fputs("usage: replay_routing FILE SLOTS [--shift]\n", stderr);
        return 2;
    }
    error err;
    bool ok = read_trace(&t, argv[1], &err);
    t.slots = (int)MIN(slots, t.experts);
    if (ok && shift)
        shift_topic(&t);
    ok = ok && compare(&t, &err);
    if (!ok)
        fprintf(stderr, "replay_routing: %s: %s\n", argv[1], err.text);
    arena_free(&t.memory);
    return !ok;
}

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

/* As gpu/residency.c runs the cache: a swap takes three windows, but none after a prompt. */
static long replay_hearth(trace *t, error *err)
{
    expert_cache c;
    uint32_t *demand = ARENA_NEW(&t->memory, uint32_t, (size_t)t->experts, err);
    expert_move *moves = ARENA_NEW(&t->memory, expert_move, (size_t)t->experts, err);
    if (!demand || !moves ||
        !expert_cache_start(&c, &t->model, SIZE_MAX, t->slots, &t->memory, err))
        return -1;
    long hits = 0;
    bool copying = false;
    for (int pass = 0, n_moves = 0; pass < t->n_passes; pass++) {
        const use *first = t->uses + t->starts[pass], *end = t->uses + t->starts[pass + 1];
        for (int i = 0; first->in_window && i < n_moves; i++)
            expert_cache_assign(&c, copying ? moves[i] : (expert_move){moves[i].slot, NOWHERE});
        for (const use *u = first; u < end; u++) {
            hits += u->in_window && c.slot_of[u->expert] != NOWHERE;
            demand[u->expert] += (uint32_t)u->count;
        }
        bool prompt = !first->in_window && first->expert < c.stride; /* a draft has a later layer */
        if (first->in_window && n_moves && !copying) {
            copying = true;
        } else if (first->in_window || prompt) {
            float windows = expert_cache_learn(&c, demand) / MAX_WINDOW;
            n_moves = expert_cache_choose(
                &c, (int)MIN(DEFAULT_SWAPS * MAX(windows, 1), (float)t->slots), moves);
            copying = false;
        }
        while (prompt && n_moves)
            expert_cache_assign(&c, moves[--n_moves]);
    }
    return hits;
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

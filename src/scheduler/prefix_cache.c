/* prefix_cache.c - which checkpoint and which sequence a prompt gets, and which checkpoints a
 * conversation keeps. */
#include "scheduler/prefix_cache.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/system.h"
#include "scheduler/checkpoint_store.h"

struct prefix_cache {
    sequence *const *sequences;
    checkpoint_store store;
    checkpoint *path[MAX_CHECKPOINTS]; /* scratch */
};

prefix_cache *prefix_cache_new(engine *e, sequence *const *sequences,
                               const prefix_cache_config *config, error *err)
{
    prefix_cache *c = calloc(1, sizeof *c);
    if (!c) {
        error_write(err, "out of memory");
        return NULL;
    }
    c->sequences = sequences;
    checkpoint_store_open(&c->store, e, config);
    return c;
}

void prefix_cache_free(prefix_cache *c)
{
    if (c)
        checkpoint_store_close(&c->store);
    free(c);
}

void prefix_cache_change_engine(prefix_cache *c, engine *e)
{
    c->store.engine = e;
    memset(c->store.bases, 0, sizeof c->store.bases);
}

double prefix_cache_tend(prefix_cache *c, uint32_t free_sequences)
{
    for (int seq_id = 0; seq_id < MAX_STEP_TOKENS; seq_id++)
        if (c->store.bases[seq_id] && !(free_sequences >> seq_id & 1))
            c->store.bases[seq_id]->touched = clock_seconds();
    return checkpoint_store_tend(&c->store);
}

prefix_cache_stats prefix_cache_usage(const prefix_cache *c)
{
    prefix_cache_stats usage = c->store.usage;
    for (int i = 0; i < c->store.count; i++)
        usage.checkpoints += can_resume(c->store.all[i]);
    return usage;
}

/* ---- Resuming */

static checkpoint *find_best(checkpoint_store *s, engine_prompt prompt, resumption *r)
{
    checkpoint *best = NULL;
    for (int i = 0; i < s->count; i++) {
        checkpoint *c = s->all[i];
        c->marked = false;
        if (c->parent && !c->parent->marked)
            continue;
        int end = prompt_match(prompt, c->from, MIN(c->to, prompt.length), c->keys);
        r->known = MAX(r->known, end);
        if (c->kind != CHECKPOINT_REPLY || c->children)
            r->known_as_prompt = MAX(r->known_as_prompt, end);
        c->marked = end == c->to;
        if (c->marked && c->to < prompt.length && can_resume(c) && c->to > end_of(best))
            best = c;
    }
    return best;
}

static checkpoint *common_ancestor(checkpoint *a, checkpoint *b)
{
    while (a != b) {
        if (!b || (a && a->to > b->to))
            a = a->parent;
        else
            b = b->parent;
    }
    return a;
}

/* Whether the sequence stands at `best` or beyond it on the way to the prompt's end. */
static bool can_go_on(const prefix_cache *c, int seq_id, const checkpoint *best,
                      engine_prompt prompt)
{
    const sequence *s = c->sequences[seq_id];
    int position = sequence_position(s);
    return c->store.config.checkpoints &&
           (position > end_of(best) ||
            (position == end_of(best) && c->store.bases[seq_id] == best)) &&
           sequence_leads_to(s, prompt);
}

/* The sequence that has the most cells in place, and the fewest to lose. */
static int choose_sequence(const prefix_cache *c, uint32_t free_sequences, checkpoint *best,
                           engine_prompt prompt)
{
    int chosen = 0, most = INT_MIN;
    for (int seq_id = 0; seq_id < MAX_STEP_TOKENS; seq_id++) {
        if (!(free_sequences >> seq_id & 1))
            continue;
        int held = sequence_position(c->sequences[seq_id]);
        int kept = can_go_on(c, seq_id, best, prompt)
                       ? held
                       : end_of(common_ancestor(c->store.bases[seq_id], best));
        int gain = kept - (held - kept);
        if (gain > most) {
            chosen = seq_id;
            most = gain;
        }
    }
    return chosen;
}

static load_result restore(prefix_cache *c, int seq_id, checkpoint *best, engine_prompt prompt)
{
    checkpoint_store *s = &c->store;
    sequence *into = c->sequences[seq_id];
    sequence_rewind(into);
    s->bases[seq_id] = common_ancestor(s->bases[seq_id], best);
    return best ? checkpoint_store_load(s, best, &s->bases[seq_id], into, prompt) : LOADED;
}

resumption prefix_cache_resume(prefix_cache *c, uint32_t free_sequences, engine_prompt prompt)
{
    checkpoint_store *s = &c->store;
    resumption r = {0};
    checkpoint *best = find_best(s, prompt, &r);
    r.seq_id = choose_sequence(c, free_sequences, best, prompt);
    if (!can_go_on(c, r.seq_id, best, prompt))
        for (load_result result; (result = restore(c, r.seq_id, best, prompt)) != LOADED;)
            best = result == LOAD_DAMAGED ? find_best(s, prompt, &r) : NULL;
    sequence_drop_pending(c->sequences[r.seq_id]);
    r.position = sequence_position(c->sequences[r.seq_id]);
    r.known = MAX(r.known, r.position);
    s->requests++;
    checkpoint_store_use(s, s->bases[r.seq_id]);
    return r;
}

/* ---- Saving */

/* A reply that the conversation did not go on from: it was retried, or came back altered. */
static checkpoint *abandoned_reply(const checkpoint_store *s, const checkpoint *newest)
{
    for (int i = 0; i < s->count && newest->parent; i++) {
        checkpoint *c = s->all[i];
        if (c != newest && c->parent == newest->parent && c->kind == CHECKPOINT_REPLY &&
            !c->children && !must_stay(c))
            return c;
    }
    return NULL;
}

/* If the conversation has too many checkpoints, the one whose loss leaves the smallest gap for its
 * distance from the end. So they thin out towards the start. Those before a fork are not this
 * conversation's alone, and stay. So does the last that is on disk, for the next start. */
static checkpoint *one_too_many(prefix_cache *c, checkpoint *newest)
{
    int count = 0;
    checkpoint *at = newest;
    for (; at && at->children <= 1; at = at->parent)
        if (can_resume(at) && at->kind != CHECKPOINT_SHARED)
            c->path[count++] = at;
    if (count <= c->store.config.checkpoints)
        return NULL;
    checkpoint *chosen = NULL;
    double least = INFINITY;
    int last_written = 0;
    while (last_written < count && !c->path[last_written]->parts[PART_RECURRENT].on_disk)
        last_written++;
    for (int i = 1; i < count; i++) {
        int gap = c->path[i - 1]->to - end_of(i + 1 < count ? c->path[i + 1] : at);
        double loss = (double)gap / (newest->to - c->path[i]->to);
        if (loss < least && !must_stay(c->path[i]) && i != last_written) {
            chosen = c->path[i];
            least = loss;
        }
    }
    return chosen;
}

/* One that another sequence has made from the same start and the same keys. */
static checkpoint *find_twin(const checkpoint_store *s, const checkpoint *base,
                             const sequence *from, checkpoint_kind kind)
{
    for (int i = 0; i < s->count; i++) {
        checkpoint *c = s->all[i];
        size_t bytes = (size_t)(c->to - c->from) * sizeof *c->keys;
        if (c->parent == base && c->to == sequence_position(from) && c->kind == kind &&
            can_resume(c) && !memcmp(c->keys, sequence_keys(from) + c->from, bytes))
            return c;
    }
    return NULL;
}

void prefix_cache_save(prefix_cache *c, int seq_id, checkpoint_kind kind)
{
    checkpoint_store *s = &c->store;
    const sequence *from = c->sequences[seq_id];
    if (!s->config.checkpoints || sequence_position(from) == end_of(s->bases[seq_id]))
        return;
    checkpoint *saved = find_twin(s, s->bases[seq_id], from, kind);
    if (!saved)
        saved = checkpoint_store_add(s, s->bases[seq_id], from, kind);
    if (!saved)
        return;
    s->bases[seq_id] = saved;
    checkpoint_store_use(s, saved);
    for (checkpoint *needless;
         (needless = abandoned_reply(s, saved)) || (needless = one_too_many(c, saved));)
        checkpoint_store_drop(s, needless);
}

void prefix_cache_discard(prefix_cache *c, int seq_id, int sound)
{
    checkpoint_store *s = &c->store;
    for (int i = 0; i < s->count; i++)
        s->all[i]->marked = false;
    for (checkpoint *at = s->bases[seq_id]; at && at->to > sound; at = at->parent)
        at->marked = true;
    s->bases[seq_id] = NULL;
    sequence_clear(c->sequences[seq_id]);
    checkpoint_store_drop_marked(s);
}

/* ---- Replies that are set aside */

checkpoint *prefix_cache_hold(prefix_cache *c, int seq_id)
{
    prefix_cache_save(c, seq_id, CHECKPOINT_REPLY);
    checkpoint *place = c->store.bases[seq_id];
    if (!place || place->to != sequence_position(c->sequences[seq_id]) || !can_resume(place))
        return NULL;
    place->holds++;
    return place;
}

void prefix_cache_release(checkpoint *held)
{
    held->holds--;
}

int prefix_cache_return(prefix_cache *c, uint32_t free_sequences, checkpoint *held,
                        engine_prompt text)
{
    int seq_id = choose_sequence(c, free_sequences, held, text);
    prefix_cache_release(held);
    if (!can_resume(held) || restore(c, seq_id, held, text) != LOADED)
        return -1;
    checkpoint_store_use(&c->store, held);
    return seq_id;
}

/* yield.c - if every sequence is taken, a long reply yields to a request with a short prompt, an
 * errand. Its state waits in the prefix cache, and it goes on from there with the same bits. */
#include <stdlib.h>
#include <string.h>

#include "scheduler/internal.h"

enum { ERRAND_PROMPT = 4096, ERRAND_REPLY = 1024 }; /* the most tokens of each */

static bool may_be_errand(const scheduler *s, const engine_request *t)
{
    return request_may_start(s, t) && t->prompt.length <= ERRAND_PROMPT;
}

static bool yield(scheduler *s, int i)
{
    const sequence *q = s->sequences[i];
    seq_state *state = &s->states[i];
    size_t bytes = (size_t)sequence_length(q) * sizeof(int32_t);
    int32_t *tokens = malloc(bytes);
    checkpoint *place = tokens ? prefix_cache_hold(s->cache, i) : NULL;
    if (!place) {
        state->writing_seconds = 0;
        free(tokens);
        return false;
    }
    int n = s->n_yielded++;
    for (; n && s->yielded[n - 1].request->ticket > state->request->ticket; n--)
        s->yielded[n] = s->yielded[n - 1];
    s->yielded[n] = (yielded_reply){.request = state->request,
                                    .place = place,
                                    .tokens = memcpy(tokens, sequence_tokens(q), bytes),
                                    .length = sequence_length(q),
                                    .stats = *sequence_stats(q)};
    *state = (seq_state){.saved = sequence_position(q), .ended_as = CHECKPOINT_REPLY};
    s->stats.yields++;
    return true;
}

static yielded_reply take_yielded(scheduler *s, int n)
{
    yielded_reply y = s->yielded[n];
    memmove(s->yielded + n, s->yielded + n + 1, (size_t)(--s->n_yielded - n) * sizeof y);
    return y;
}

static void end_without_sequence(scheduler *s, const yielded_reply *y, request_outcome outcome)
{
    y->request->stats = y->stats;
    s->stats.running--;
    scheduler_publish(s);
    request_end(y->request, outcome);
}

void yielded_drop(scheduler *s, int n, request_outcome outcome)
{
    yielded_reply y = take_yielded(s, n);
    prefix_cache_release(y.place);
    end_without_sequence(s, &y, outcome);
    free(y.tokens);
}

void yielded_resume_first(scheduler *s)
{
    yielded_reply y = take_yielded(s, 0);
    engine_request *t = y.request;
    engine_prompt text = t->prompt;
    text.tokens = y.tokens;
    text.length = y.length;
    int i = prefix_cache_return(s->cache, idle_sequences(s), y.place, text);
    if (i >= 0) {
        sequence_resume_reply(s->sequences[i], &t->settings, y.tokens[y.length - 1], &y.stats);
        s->states[i] = (seq_state){.request = t, .saved = y.length - 1, .counted = y.stats};
    } else {
        error_write(&t->fault, "the reply had yielded, and its checkpoint cannot be loaded");
        end_without_sequence(s, &y, REQUEST_FAILED);
    }
    free(y.tokens);
}

/* An errand that proves long gives its sequence back, and waits behind every reply that has
 * begun. */
void yield_if_due(scheduler *s)
{
    int longest = 0;
    double most = 0;
    for (int i = 0; i < s->n_seqs; i++) {
        seq_state *state = &s->states[i];
        if (state->is_errand && state->counted.generated >= ERRAND_REPLY) {
            state->is_errand = false;
            state->request->ticket = s->tickets++;
            if (s->n_yielded && yield(s, i))
                return;
        }
        if (!state->is_errand && state->writing_seconds > most) {
            longest = i;
            most = state->writing_seconds;
        }
    }
    if (most < s->yield_seconds || s->n_yielded == MOST_YIELDED || !queue_has(s, may_be_errand) ||
        !yield(s, longest))
        return;
    engine_request *t = queue_take(s, may_be_errand);
    if (t)
        request_begin(s, t, true);
}

/* sequence_state.h - the inside of a sequence, for the files that move it on. */
#pragma once
#include "engine/draft/lookup.h"
#include "engine/pass.h"
#include "engine/sequence.h"

struct sequence {
    engine *engine;
    int seq_id;
    arena memory;

    int32_t *tokens; /* drafts lie behind the last one */
    int32_t *keys;   /* one for each token: see prompt.h */
    picture_list pictures;
    int length, position, committed;

    reply_settings reply;
    reply_stats stats;
    sampler sampler;
    bool replying, faulted;
    error fault;

    lookup lookup;
    int drafts;  /* for the next step */
    int guesses; /* the drafts, and perhaps one more that is scored but not verified */
    draft_class classes[MAX_DRAFTS];
};

static inline span span_of(const sequence *s, int position, int count)
{
    return (span){.seq_id = s->seq_id,
                  .position = position,
                  .count = count,
                  .committed = s->committed,
                  .tokens = s->tokens,
                  .pictures = &s->pictures};
}

static inline bool can_step(const sequence *s)
{
    return s->replying && s->length == s->position + 1 && s->length < s->engine->plan.context;
}

/* The next decode step will have the token at this position. */
static inline void sequence_expect(const sequence *s, int position)
{
    ngram_hints_for_decode(s->engine->hints, s->tokens, position);
}

/* drafter.c: lets the draft layer catch up with the pass that just ran, and drafts for the next
 * step. spans[i] has the positions that sequence i kept, and their place in that pass. */
bool drafter_follow(sequence *const *all, const span *spans, int count, bool prefill, error *err);

/* sequence.h - one text in an engine: its tokens, the state that has read them, and its reply.
 *
 * A sequence holds tokens, of which the model has read the first `position`; the rest are pending.
 * To answer a prompt: append it, begin a reply, call sequence_read until a token has been sampled,
 * and then sequences_step until the reply is done. Each sampled token is appended, and is pending
 * until the next step. After a failure, the state is gone: clear the sequence. */
#pragma once
#include "engine/engine.h"
#include "engine/prompt.h"
#include "engine/sampler.h"

typedef struct sequence sequence;

enum { DRAFTS_AUTO = -1, MAX_DRAFTS = MAX_WINDOW - 1 };

/* All but on_token may be NULL. */
typedef struct {
    /* Gets each sampled token, and may put another in its place. False ends the reply with it. */
    bool (*on_token)(void *context, int32_t *token);

    /* The logits that follow `position`: before each on_token, and with `every_token` for all the
     * other tokens of a prompt too. */
    void (*on_logits)(void *context, int position, const float *logits);
    bool every_token;

    /* The draft layer's logits: for every position of a prompt, and for each that gives a draft.
     * Not for an engine with a draft_vocab. */
    void (*on_draft_logits)(void *context, int position, const float *logits);

    /* Sees the drafts for `position` onwards before they are verified, and may change them. Returns
     * their new count, at most MAX_DRAFTS. */
    int (*edit_drafts)(void *context, int position, int32_t *drafts, int count);

    void *context;
} reply_hooks;

/* Called between the layers of a prefill batch, with the position that the work so far is worth
 * and the time that the batch still needs. False fails sequence_read at once. */
typedef struct {
    bool (*goes_on)(void *context, int position, double seconds_left); /* may be NULL */
    void *context;
} prompt_watch;

typedef struct {
    sampling sampling;
    int drafts;        /* for a step: 0, a fixed most, or DRAFTS_AUTO for as many as pay */
    float draft_min_p; /* the draft layer stops below this confidence */
    reply_hooks hooks;
    prompt_watch watch;
} reply_settings;

/* Since the reply began. */
typedef struct {
    int prompt_tokens, generated, windows, drafted, accepted, draft_passes;
    double prompt_seconds, decode_seconds, draft_seconds; /* decoding includes drafting */
    int pictures;                                         /* that went through the tower */
    double tower_seconds;                                 /* part of the prompt's */
} reply_stats;

/* Takes one of the engine's sequence ids. */
sequence *sequence_new(engine *e, error *err);
void sequence_free(sequence *s);  /* accepts NULL */
void sequence_clear(sequence *s); /* also gives back the memory of its KV */

/* Refuses ids outside the vocabulary and more tokens than the context holds; then nothing changes.
 */
bool sequence_append(sequence *s, const int32_t *tokens, size_t count, error *err);
void sequence_drop_pending(sequence *s);

/* Marks the prompt's spans in a sequence that holds the prompt's tokens. */
void sequence_mark_spans(sequence *s, engine_prompt prompt);

/* Whether the prompt starts with all that the sequence has read, and has more. */
bool sequence_leads_to(const sequence *s, engine_prompt prompt);

/* Makes the sequence hold the prompt. What has been read is kept if it leads to the prompt. */
bool sequence_set_prompt(sequence *s, engine_prompt prompt, error *err);

const int32_t *sequence_tokens(const sequence *s);
const int32_t *sequence_keys(const sequence *s); /* see prompt.h */
int sequence_length(const sequence *s);
int sequence_position(const sequence *s);

/* Copies the settings, and starts the penalties and the stats afresh. */
void sequence_begin_reply(sequence *s, const reply_settings *settings);
const reply_stats *sequence_stats(const sequence *s);

/* Prefills up to `limit` pending tokens, and at most one chunk, or a few for each card. If none is
 * then left, it samples a token. Appending tokens in the middle of a reply and reading them is
 * fine. */
bool sequence_read(sequence *s, int limit, error *err);

/* Whether the sequence can take a step: the last token that was sampled did not end the reply,
 * nothing else is pending, and the context has room. */
bool sequence_wants_step(const sequence *s);

/* One decode step for all the sequences together; each gets one token or more. A fault of one
 * sequence, such as a NaN, only ends its reply: see sequence_fault. */
bool sequences_step(sequence *const *all, int count, error *err);
const error *sequence_fault(const sequence *s); /* of this reply, or NULL */

/* ---- Checkpoints. A sequence's state is its recurrent state, which has a fixed size and belongs
 * to one position, and its KV entries (cells), which belong to earlier positions and never change.
 * Both are plain bytes that suit engines with the same model, device and KV type. */

size_t sequence_recurrent_bytes(const engine *e);
size_t sequence_cell_bytes(const engine *e, int from, int to); /* ranges that meet add up */

void sequence_save_recurrent(const sequence *s, void *out);
void sequence_save_cells(const sequence *s, int from, int to, void *out); /* to <= position */
bool sequence_make_room(sequence *s, int positions, error *err); /* for the cells to be loaded */
void sequence_load_cells(sequence *s, int from, int to, const void *saved);

/* Clears the sequence, but leaves its KV entries in place until it next reads a prompt. */
void sequence_rewind(sequence *s);

/* Puts the sequence where it was when `recurrent` was saved, with nothing pending. It had then
 * read `prompt` up to `position`. The KV entries up to there must be in place: still there, or
 * loaded. */
void sequence_restore(sequence *s, engine_prompt prompt, int position, const void *recurrent);

/* Takes up a reply again, in a sequence that is restored to where that stood between two steps.
 * `pending` was its last token then, and `so_far` its stats. */
void sequence_resume_reply(sequence *s, const reply_settings *settings, int32_t pending,
                           const reply_stats *so_far);

/* prompt.h - what a model is asked to read: tokens, and the spans of them that stand for media.
 *
 * All pictures have the same token ids, so tokens alone cannot tell whether two prompts lead to the
 * same state. Prompts are therefore compared by keys, one for each position. The key of a text
 * position is its token. The keys of a span are negative, and each holds 31 bits drawn from the
 * span's hash. Checkpoint files store keys, so their definition is part of that format. */
#pragma once
#include <stdint.h>

#include "text/tokenizer.h"

enum { MAX_PICTURES = 256 }; /* of a prompt */

typedef struct {
    int start, length; /* in tokens */
    uint64_t hash;     /* of all that decides the span's embeddings and positions */
    int columns;       /* of its tokens, which run row by row */
    slice file;        /* of the picture; borrowed until the span has been read */
} media_span;

/* Borrows both arrays. The spans lie within the tokens, in order, and do not overlap. */
typedef struct {
    const int32_t *tokens;
    int length;
    const media_span *spans;
    int n_spans;
} engine_prompt;

static inline engine_prompt text_prompt(const token_list *text)
{
    return (engine_prompt){.tokens = text->ids, .length = (int)text->count};
}

/* Writes the keys of the positions from `from` up to `to`, starting at keys[0]. */
void prompt_write_keys(engine_prompt p, int from, int to, int32_t *keys);

/* Compares the prompt from `from` up to `to` with keys that start at keys[0]. Returns the first
 * position that differs, or `to`. */
int prompt_match(engine_prompt p, int from, int to, const int32_t *keys);

/* Whether the first `length` positions of both prompts have the same keys. */
bool prompts_start_alike(engine_prompt a, engine_prompt b, int length);

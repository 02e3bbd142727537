/* shortlist.h - the tokens that the draft layer may guess: a row of its short head for each.
 *
 * The list follows the text. It has the context's own tokens, and the commonest of each script, in
 * the proportions in which the latest tokens use those scripts. BPE numbers tokens as it learns
 * them, so within a script the lower number is the commoner token. */
#pragma once
#include "base/arena.h"
#include "text/scripts.h"

typedef struct {
    const int32_t *tokens;
    int length;
} token_text;

typedef struct {
    int rows;
    int32_t *tokens;            /* of each row; borrowed */
    int stale_first, stale_end; /* rows whose token has changed; their user resets the range */

    int vocabulary;
    uint8_t *groups;   /* of each token */
    int32_t *by_group; /* all tokens, by group and then by number */
    int group_starts[TOKEN_GROUPS + 1];
    bool *listed;
    int spare_rows; /* that may still take a new token before the list is chosen again */
    int n_texts;    /* that it was chosen for */
} shortlist;

int shortlist_rows(int vocabulary); /* 0 if a list is not worth having */

/* `tokens` has room for shortlist_rows(vocabulary), and is set by shortlist_choose. */
bool shortlist_start(shortlist *l, const tokenizer *t, int vocabulary, int32_t *tokens,
                     arena *memory, error *err);
void shortlist_choose(shortlist *l, const token_text *texts, int count);

/* Lists a token that a text has just gained. False if it is time to choose again instead. */
bool shortlist_add(shortlist *l, int32_t token);

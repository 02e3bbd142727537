/* ngram_hints.h - has the disk fetch tokens' rows of the n-gram table before a pass reads them.
 *
 * A hint is a system call for each row, also for one that is in RAM, so threads of its own give
 * them. Asking first whether a row is there would cost as much, and Linux answers yes for all of
 * a file that belongs to another user. */
#pragma once
#include "model/model.h"

typedef struct ngram_hints ngram_hints;

/* With room for about `tokens` that wait; more are dropped. Borrows the model, which has a table.
 */
ngram_hints *ngram_hints_new(const model *m, int tokens, error *err);
void ngram_hints_free(ngram_hints *h); /* these two accept NULL */

/* For positions `from` to `to` - 1 of a sequence's tokens. It returns at once. */
void ngram_hints_add(ngram_hints *h, const int32_t *tokens, int from, int to);

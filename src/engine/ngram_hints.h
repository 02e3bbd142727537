/* ngram_hints.h - has the disk fetch tokens' rows of the n-gram table before a pass reads them.
 *
 * A hint is a system call for each row, also for one that is in RAM. Asking first whether a row is
 * there would cost as much, and Linux answers yes for all of a file that belongs to another user.
 */
#pragma once
#include "model/model.h"

typedef struct ngram_hints ngram_hints;

/* With room for about `tokens` that wait; more are dropped. Borrows the model, which has a table.
 */
ngram_hints *ngram_hints_new(const model *m, int tokens, error *err);
void ngram_hints_free(ngram_hints *h); /* all functions from here on accept NULL */

/* For positions `from` to `to` - 1 of a sequence's tokens. Background threads give the hints. */
void ngram_hints_for_prefill(ngram_hints *h, const int32_t *tokens, int from, int to);

/* For one position, and only if the disk has been in use lately. The caller gives the hints itself:
 * in a virtual machine, waking a thread takes several times as long. */
void ngram_hints_for_decode(ngram_hints *h, const int32_t *tokens, int position);

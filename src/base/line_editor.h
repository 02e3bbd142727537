/* line_editor.h - what a person types at the terminal that is standard input, with editing and
 * history. A pasted block stays in one line, whatever its length and its newlines. */
#pragma once
#include "base/buffer.h"

typedef struct line_editor line_editor;

/* Borrows `history_path`, a file that keeps the history between runs where that is possible; or
 * NULL. There can be one editor at a time. On failure: NULL, err set, nothing held. */
line_editor *line_editor_new(const char *history_path, error *err);
void line_editor_free(line_editor *e); /* accepts NULL */

typedef enum { LINE_READ, LINE_INTERRUPTED, LINE_NO_MORE } line_outcome;

/* Shows a prompt, and appends the line as UTF-8, without its end. */
line_outcome line_editor_read(line_editor *e, buffer *line);

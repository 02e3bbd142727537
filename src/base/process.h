/* process.h - running another program. */
#pragma once
#include "base/error.h"

typedef void line_reader(void *context, const char *line); /* without its newline */

/* Runs the program at arguments[0], with no shell, and hands over its output and errors as they
 * come. Fails unless it ends with status 0. */
bool process_run(const char *const *arguments, line_reader *read, void *context, error *err);

/* Becomes the program arguments[0], which is looked for on PATH. Returns only if that fails. */
bool process_replace(const char *const *arguments, error *err);

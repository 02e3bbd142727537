/* process.h - starting this program, and running another. */
#pragma once
#include "base/error.h"

/* Call it first in main. Afterwards the standard streams pass bytes unchanged, a terminal shows
 * UTF-8, sockets work, and the system does not slow the process to save power. */
void process_start(void);

extern const char USUAL_SHELL[]; /* sh or powershell */

typedef void line_reader(void *context, const char *line); /* without its newline */

/* Runs the program at arguments[0], with no shell, and hands over its output and errors as they
 * come. Fails unless it ends with status 0. */
bool process_run(const char *const *arguments, line_reader *read, void *context, error *err);

/* Becomes the program arguments[0], which is looked for on PATH. Returns only if that fails. */
bool process_replace(const char *const *arguments, error *err);

bool browser_open(const char *url, error *err); /* without waiting for it */

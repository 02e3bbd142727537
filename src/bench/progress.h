/* progress.h - a long job's progress on standard error: a line that updates in a terminal, and a
 * new line now and then in a log. */
#pragma once
#include "base/disk.h"

progress_report progress_show;
void progress_tokens(const char *what, uint64_t done, uint64_t in_all);
void progress_end(void);             /* call it before printing anything else */
void progress_log(const char *line); /* ends it, and prints a line */

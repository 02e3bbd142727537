/* terminal.h - whether a person is watching a stream, and their Ctrl-C. */
#pragma once
#include <stdbool.h>
#include <stdio.h>

bool stream_is_terminal(FILE *stream);

/* Whether its window closes with this process, as after a double click on Windows. */
bool terminal_is_own(void);

/* While `on`, the first Ctrl-C is only noted. A second ends the process as usual. */
void interrupt_catch(bool on);
bool interrupt_was_caught(void); /* since the last interrupt_catch */

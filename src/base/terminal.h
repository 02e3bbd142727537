/* terminal.h - whether a person is watching a stream, and their Ctrl-C. */
#pragma once
#include <stdbool.h>
#include <stdio.h>

bool stream_is_terminal(FILE *stream);

/* While `on`, the first Ctrl-C is only noted. A second ends the process as usual. */
void interrupt_catch(bool on);
bool interrupt_was_caught(void); /* since the last interrupt_catch */

/* text_input.h - text as people save it: UTF-8, with or without a byte order mark, and with LF or
 * CRLF. Each function leaves it with neither mark nor CRLF, or names the line that is not UTF-8. */
#pragma once
#include <stdio.h>

#include "base/buffer.h"

bool text_tidy(buffer *text, size_t first_line, error *err);

/* The two readers fill an empty buffer, and refuse more than `limit` bytes. */
bool text_read_file(const char *path, size_t limit, buffer *text, error *err);

/* Reads up to the end of the stream, or up to and with the byte `last`, which may be EOF. */
bool text_read_stream(FILE *in, int last, size_t limit, size_t first_line, buffer *text,
                      error *err);

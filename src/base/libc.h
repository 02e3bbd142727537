/* libc.h - what C libraries offer beyond the standard, each under a name of its own. */
#pragma once
#include <stdio.h>

#include "base/buffer.h"

/* Where `part` first occurs in `text`, or NULL. It takes linear time. */
const char *slice_find(slice text, slice part);

double number_parse(const char *text, char **end); /* as strtod in the C locale */
void sin_cos(float angle, float *sine, float *cosine);

void stream_flush_each_line(FILE *stream); /* call it before the stream is used */

void *heap_alloc_aligned(size_t bytes, size_t alignment); /* or NULL */
void heap_free_aligned(void *memory);
void heap_trim(void); /* gives freed memory back to the system */

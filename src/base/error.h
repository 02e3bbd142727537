/* error.h - a failure as one line of text.
 *
 * The code that sees the fault states the facts, callers add context, and the front end prints the
 * line once. Control characters become '?', so text from a file cannot forge a second line. */
#pragma once
#include <stdarg.h>

#include "base/common.h"

typedef struct {
    char text[768];
} error;

void error_write(error *err, const char *format, ...) __attribute__((format(printf, 2, 3)));
void error_write_list(error *err, const char *format, va_list args);
void error_prepend(error *err, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Both are false, for `return error_set(...)`. error_prefix puts "context: " before the text. */
#define error_set(...) (error_write(__VA_ARGS__), error_result())
#define error_prefix(...) (error_prepend(__VA_ARGS__), error_result())

static inline bool error_result(void)
{
    return false;
}

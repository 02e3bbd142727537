#include "base/error.h"

#include <stdio.h>

void error_write_list(error *err, const char *format, va_list args)
{
    vsnprintf(err->text, sizeof err->text, format, args);
    for (char *c = err->text; *c; c++)
        if ((unsigned char)*c < ' ' || *c == 0x7f)
            *c = '?';
}

void error_write(error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    error_write_list(err, format, args);
    va_end(args);
}

void error_prepend(error *err, const char *format, ...)
{
    error context, cause = *err;
    va_list args;
    va_start(args, format);
    error_write_list(&context, format, args);
    va_end(args);
    error_write(err, "%s: %s", context.text, cause.text);
}

#include "device/device.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void device_notice(device *d, const char *format, ...)
{
    char line[sizeof d->notice];
    size_t used = strlen(d->notice);
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    snprintf(d->notice + used, sizeof d->notice - used, "%s%s", used ? "\n" : "", line);
}

void device_record_scope(device *d, const char *name, double seconds, size_t bytes)
{
    scope_time *scope = d->scopes;
    while (scope->calls && strcmp(scope->name, name) != 0 && scope < d->scopes + MAX_SCOPES - 1)
        scope++;
    snprintf(scope->name, sizeof scope->name, "%s", name);
    scope->seconds += seconds;
    scope->bytes += bytes;
    scope->calls++;
}

#include "device/notices.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void notice(notice_list *list, const char *format, ...)
{
    char line[sizeof list->text];
    size_t used = strlen(list->text);
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    snprintf(list->text + used, sizeof list->text - used, "%s%s", used ? "\n" : "", line);
}

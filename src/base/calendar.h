/* calendar.h - today's date and the time of day. */
#pragma once
#include <time.h>

#include "base/common.h"

/* The local time by strftime's `format`. Returns its length, which is 0 if it does not fit. */
size_t calendar_format(char *out, size_t size, const char *format);

/* As calendar_format, for a given time in UTC. */
size_t calendar_format_utc(char *out, size_t size, const char *format, time_t when);

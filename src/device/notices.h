/* notices.h - a line for each reason why hearth runs slower than it could, for the user to read. */
#pragma once

typedef struct {
    char text[1024];
} notice_list;

void notice(notice_list *list, const char *format, ...) __attribute__((format(printf, 2, 3)));

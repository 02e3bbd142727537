/* builtins.h - the filters, tests, methods and functions that templates call by name.
 *
 * builtins.c has the tests and functions, filters.c the filters, and methods.c the methods of
 * strings and mappings. To add one, write it and add its row to that file's table. */
#pragma once
#include "text/jinja/value.h"

typedef struct {
    job *job;
    list positional;
    dict named;
} arguments;

/* The argument at that position or of that name. If there is none: NULL, and `absent`. */
const value *find_argument(const arguments *a, size_t position, const char *name);
value argument(const arguments *a, size_t position, const char *name, value absent);

/* `subject` is what is filtered, or whose method this is. */
typedef value builtin_call(value subject, const arguments *a);

/* A table of builtins ends with a NULL name. */
typedef struct builtin {
    const char *name;
    builtin_call *call;
} builtin;

extern const builtin jinja_functions[];

const builtin *builtin_find(const builtin *table, text name); /* or NULL */
const builtin *method_find(value subject, const char *name);  /* or NULL */

value apply_filter(text name, value subject, const arguments *a);
bool apply_test(text name, value subject, const arguments *a);

/* Methods that are filters too. They print a subject that is no string. */
builtin_call string_strip, string_lower, string_upper, string_capitalize, string_replace,
    string_splitlines, string_title;

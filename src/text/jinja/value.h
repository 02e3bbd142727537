/* value.h - what a template computes with: Python's values, as far as chat templates use them.
 *
 * Values are passed by copy and point into a job's arena. Only a namespace ever changes once it is
 * built. value.c makes and compares them, operators.c combines them and print.c writes them. */
#pragma once
#include <json.h>

#include "text/jinja/text.h"

typedef enum {
    VALUE_UNDEFINED,
    VALUE_NONE,
    VALUE_BOOL,
    VALUE_INTEGER,
    VALUE_REAL,
    VALUE_STRING,
    VALUE_LIST,
    VALUE_TUPLE,
    VALUE_DICT,
    VALUE_NAMESPACE,
    VALUE_LOOP,
    VALUE_MACRO,
    VALUE_FUNCTION,
} value_kind;

typedef struct value value;

typedef struct {
    value *items;
    size_t count;
} list;

/* In the order of insertion. */
typedef struct {
    list keys, values;
} dict;

struct value {
    value_kind kind;
    union {
        const char *missing; /* what an undefined value was called, or NULL */
        int64_t integer;     /* also a boolean */
        struct {
            double real;
            uint64_t exact; /* an integer too large for `integer`, which prints as such; or 0 */
        };
        text string;
        list list;  /* also a tuple */
        dict *dict; /* also a namespace */
        struct {
            list items;
            size_t index;
        } loop;
        struct {
            const struct node *definition;
            struct scope *scope;
        } macro;
        const struct builtin *function;
    };
};

#define UNDEFINED ((value){.kind = VALUE_UNDEFINED})
#define NONE ((value){.kind = VALUE_NONE})

value bool_value(bool truth);
value integer_value(int64_t integer);
value real_value(double real);
value string_value(text string);
value list_value(list items);
value dict_value(job *j); /* empty */
value value_from_json(job *j, json_object *json, text_origin origin);

void list_add(job *j, list *l, value item); /* to a list that began empty and grew only so */
value *dict_find(job *j, const dict *d, value key);             /* or NULL */
value *dict_find_name(job *j, const dict *d, const char *name); /* or NULL */
void dict_set(job *j, dict *d, value key, value item);
list dict_items(job *j, const dict *d); /* (key, value) tuples */

const char *kind_name(value v); /* with its article */
bool is_integer(value v);       /* as in Python, a boolean counts */
bool is_number(value v);
bool is_list(value v); /* or a tuple */
bool is_true(value v);
bool values_equal(job *j, value a, value b);

/* Conversions, which fail on a value of the wrong kind. */
_Noreturn void fail_kind(job *j, value v, const char *wanted);
int64_t as_integer(job *j, value v);
double as_real(job *j, value v);
text as_string(job *j, value v);
list as_items(job *j, value v); /* what a loop visits: items, keys or characters */
size_t value_length(job *j, value v);
int values_order(job *j, value a, value b); /* as strcmp */

typedef value binary_operator(job *j, value left, value right);
binary_operator op_add, op_subtract, op_multiply, op_divide, op_floor_divide, op_modulo, op_power,
    op_concatenate, op_equal, op_unequal, op_less, op_at_most, op_greater, op_at_least, op_in,
    op_not_in;

value value_get(job *j, value container, value key); /* x[key] and x.key; undefined if absent */
value value_slice(job *j, value v, value start, value stop, value step);

void write_value(writer *w, value v); /* as Python's str */
text value_text(job *j, value v);     /* as Python's str */

/* The arguments of Python's json.dumps. */
typedef struct {
    text comma, colon;
    const text *indent; /* NULL for one line */
    bool ascii, sorted;
} json_style;

void write_json(writer *w, value v, const json_style *style);

/* A stable sort of `items` by the key at the same position. */
list sorted_by(job *j, list items, list keys, bool reverse);

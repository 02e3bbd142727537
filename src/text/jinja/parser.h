/* parser.h - a template as a tree. */
#pragma once
#include "text/jinja/value.h"

/* What each kind holds. A plural is a chain through `next`, and may be NULL. */
typedef enum {
    NODE_CONSTANT, /* constant */
    NODE_NAME,     /* name */
    NODE_LIST,     /* items */
    NODE_TUPLE,    /* items */
    NODE_DICT,     /* items: key, value, key, value... */
    NODE_MEMBER,   /* subject.name */
    NODE_INDEX,    /* subject[other] */
    NODE_SLICE,    /* subject[items], of which there are three */
    NODE_CALL,     /* subject(items) */
    NODE_FILTER,   /* subject | name(items) */
    NODE_TEST,     /* subject is name(items) */
    NODE_NOT,      /* not subject */
    NODE_AND,      /* subject and other */
    NODE_OR,       /* subject or other */
    NODE_BINARY,   /* apply(subject, other) */
    NODE_CHOICE,   /* subject if condition else other; other may be NULL */
    NODE_CAPTURE,  /* the text that the statements in body write */

    NODE_OUTPUT,   /* {{ subject }}, and plain text */
    NODE_IF,       /* if condition: body, else: other (both statements) */
    NODE_FOR,      /* for target in subject if condition: body, else: other (both statements) */
    NODE_SET,      /* set target = subject */
    NODE_MACRO,    /* macro name(items): body; an item is a name, with a default as its subject */
    NODE_BREAK,    /* nothing */
    NODE_CONTINUE, /* nothing */
} node_kind;

typedef struct node node;
struct node {
    node_kind kind;
    int line;
    const char *name;
    const char *keyword; /* if this is an argument given by name */
    value constant;
    binary_operator *apply;
    node *subject, *other, *condition, *target, *items, *body;
    node *next;
};

/* The template's statements. They point only into the job's arena. */
const node *parse_template(job *j, slice source);

/* option_table.h - every option and variable, declared once. The parser, --help, the manual page,
 * the shell's completion and docs/options.md all read these rows. After a change, run
 * `build/hearth reference markdown > docs/options.md`. */
#pragma once
#include "cli/options.h"

typedef enum {
    FLAG,     /* bool */
    TEXT,     /* const char * */
    CHOICE,   /* const char *, one of the words of `value` */
    DEVICE,   /* the same, but a colon and a card's number may follow */
    INTEGER,  /* int; AUTO for "auto", if `value` offers that */
    SEED,     /* int64_t */
    REAL,     /* float */
    LIST,     /* number_list, separated by commas */
    NEEDLESS, /* no member: a flag of Strata's, whose `help` says why it does nothing */
} option_kind;

enum {
    LOADS = CMD_RUN | CMD_BENCH | CMD_SERVE | CMD_EVAL | LIBRARY_MODEL,
    PLANS = LOADS | CMD_INFO,
    MODEL_COMMANDS = PLANS & ~LIBRARY_MODEL,
    ALL_COMMANDS = LIBRARY_MODEL - 1,
    HAS_ADDRESS = CMD_SERVE | CMD_CONNECT | CMD_LAUNCH,
    SAMPLES = CMD_RUN | LIBRARY_REPLY,
    FROM_STRATA = 1 << 30, /* MODEL_COMMANDS all accept it, if only to say that it does nothing */
};

/* A row with only `help` is a heading for those that follow. */
typedef struct {
    const char *name, *value;
    unsigned commands;
    option_kind kind;
    size_t offset;
    const char *preset;
    double low, high;
    const char *help;
} option;

/* With neither `on` nor `needless`, the variable's value is the option's. */
typedef struct {
    const char *name, *option;
    const char *on, *off; /* the option's value; for a flag, "" and NULL */
    const char *needless;
} variable;

/* llama.cpp's names, separated by bars, for which an error suggests one of ours. */
typedef struct {
    const char *theirs, *ours;
} counterpart;

extern const option option_table[];
extern const variable variable_table[];
extern const counterpart counterpart_table[];
extern const size_t option_count, variable_count, counterpart_count;

#define EACH_OPTION(it, command)                                                  \
    for (const option *it = option_table; it < option_table + option_count; it++) \
        if (it->commands & (command))

/* The row that `word` names, up to any "=". Otherwise NULL, with the nearest name in `err`. */
const option *option_find(const char *word, unsigned commands, error *err);
bool is_one_of(const char *word, const char *words); /* separated by bars */

/* A NULL text marks the option as not given. `o` borrows the text. */
bool option_set(options *o, const option *opt, const char *text, error *err);

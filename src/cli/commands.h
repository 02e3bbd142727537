/* commands.h - the table of commands. */
#pragma once
#include <stdio.h>

#include "instance/options.h"

typedef struct {
    const char *name, *operands;
    command_id id;
    int least_operands, most_operands;
    bool (*run)(const options *o, error *err);
    const char *summary;
} command;

/* Their operand is one of the words of `operands`. */
enum { CHOOSES_A_WORD = CMD_LAUNCH | CMD_CONNECT | CMD_CACHE | CMD_REFERENCE };

extern const command command_table[];
extern const size_t command_count;

#define EACH_COMMAND(it) \
    for (const command *it = command_table; it < command_table + command_count; it++)

/* For --help. */
void describe_commands(FILE *out);
void describe_command(FILE *out, const command *c);

/* main.c - finds the command and runs it. Exit status: 0 done, 1 failed, 2 wrong usage. */
#include <string.h>

#include "base/process.h"
#include "base/terminal.h"
#include "bench/progress.h"
#include "cli/cli.h"
#include "cli/commands.h"
#include "instance/config.h"
#include "instance/options.h"

enum { DONE, FAULT, WRONG_USAGE };

static void log_line(const char *line)
{
    fprintf(stderr, "%s\n", line);
}

static bool check_operands(const command *c, const options *o, error *err)
{
    if (o->choose && !o->n_operands)
        return true;
    if (o->config && !o->n_operands)
        return error_set(err, "%s names no model here; give the GGUF as MODEL or with --native",
                         o->config);
    if (o->n_operands < c->least_operands || o->n_operands > c->most_operands ||
        (c->id & CHOOSES_A_WORD && !is_one_of(o->operands[0], c->operands)))
        return error_set(err, "usage: hearth %s %s [OPTIONS]", c->name, c->operands);
    return true;
}

static int run(const command *c, options *o, int count, char **args, error *err)
{
    if (!options_gather(o, c->id, count, args, err))
        return WRONG_USAGE;
    o->display =
        (display){.log = log_line, .progress = progress_show, .progress_end = progress_end};
    fputs(buffer_slice(&o->notes).data, stderr);
    if (o->help)
        describe_command(stdout, c);
    else if (!check_operands(c, o, err))
        return WRONG_USAGE;
    else if ((c->id & (PLANS | CMD_PACK) && !obtain_model(o, err)) || !c->run(o, err))
        return slice_starts_with(slice_of(err->text), WRONG_USAGE_PREFIX ": ") ? WRONG_USAGE
                                                                               : FAULT;
    if (fflush(stdout) || ferror(stdout)) {
        error_write(err, "cannot write to standard output");
        return FAULT;
    }
    return DONE;
}

static int run_command_line(int count, char **args)
{
    if (count == 3 && !strcmp(args[1], "help")) {
        args[1] = args[2];
        args[2] = "--help";
    }
    if (count < 2 || is_one_of(args[1], "--help|-h|help")) {
        describe_commands(count < 2 ? stderr : stdout);
        return count < 2 ? WRONG_USAGE : DONE;
    }
    if (!strcmp(args[1], "--version")) {
        puts("hearth " HEARTH_VERSION);
        return DONE;
    }
    error err;
    options o = {0};
    int status = WRONG_USAGE;
    error_write(&err, "unknown command \"%s\"; see hearth --help", args[1]);
    EACH_COMMAND(c)
        if (!strcmp(args[1], c->name))
            status = run(c, &o, count - 2, args + 2, &err);
    if (status != DONE)
        fprintf(stderr, "hearth: %s\n", err.text);
    /* A shell that evaluates no output succeeds, and would start the agent on its cloud default. */
    if (status != DONE && o.command == CMD_CONNECT && !stream_is_terminal(stdout))
        puts(failing_line(&o));
    options_free(&o);
    return status;
}

/* A double click gives no arguments, and a window that would close over an error unread. */
int main(int count, char **args)
{
    process_start();
    if (count > 1 || !terminal_is_own())
        return run_command_line(count, args);
    int status = run_command_line(4, (char *[]){args[0], "serve", "--choose", "--open", NULL});
    if (status != DONE) {
        fputs("Press Enter to close this window.\n", stderr);
        getchar();
    }
    return status;
}

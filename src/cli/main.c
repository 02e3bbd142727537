/* main.c - finds the command and runs it. Exit status: 0 done, 1 failed, 2 wrong usage. */
#include <string.h>

#include "base/terminal.h"
#include "cli/cli.h"
#include "cli/commands.h"
#include "cli/config.h"
#include "cli/option_table.h"
#include "cli/progress.h"

enum { DONE, FAILED, WRONG_USAGE };

const command command_table[] = {
    {"run", "MODEL", CMD_RUN, 1, 1, command_run,
     "chat, a line for each message; or answer once, with -p TEXT or --tokens FILE"},
    {"serve", "MODEL", CMD_SERVE, 1, 1, command_serve,
     "serve the OpenAI and Anthropic APIs, and a page to chat in"},
    {"launch", "codex|claude|opencode", CMD_LAUNCH, 1, 1, command_launch,
     "start a coding agent on the running server; other arguments go to the agent"},
    {"connect", "codex|claude|opencode", CMD_CONNECT, 1, 1, command_connect,
     "print the settings that point a coding agent at a running server"},
    {"info", "MODEL", CMD_INFO, 1, 1, command_info,
     "describe a model and its memory plan, without loading it"},
    {"bench", "MODEL", CMD_BENCH, 1, 1, command_bench,
     "time prompts, windows and drafts beside this machine's limits"},
    {"eval", "MODEL TEXT_FILE", CMD_EVAL, 2, 2, command_eval,
     "measure perplexity on a text, and the distance from a saved run"},
    {"doctor", "", CMD_DOCTOR, 0, 0, command_doctor,
     "list and test this machine's devices, and write a report"},
    {"pack", "MODEL [OUT]", CMD_PACK, 1, 2, command_pack,
     "write the experts in the order that a disk reads fastest"},
    {"prompt", "--template FILE CASE.json", CMD_PROMPT, 1, 1, command_prompt,
     "print the prompt that a chat template makes of a conversation"},
    {"convert", "CHECKPOINT_DIR OUT.gguf", CMD_CONVERT, 2, 2, command_convert,
     "make a GGUF of a Hugging Face checkpoint (f16 unless --type says otherwise)"},
    {"pull", "[NAME | OWNER/REPO[:QUANT]]", CMD_PULL, 0, 1, command_pull,
     "fetch a model from Hugging Face and print its path"},
    {"cache", "clear", CMD_CACHE, 1, 1, command_cache,
     "remove the conversations that servers have saved"},
    {"reference", "markdown|man|bash", CMD_REFERENCE, 1, 1, command_reference,
     "print all commands and options, as a page or as the shell's completion"},
};

const size_t command_count = COUNT_OF(command_table);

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
    o->log = stderr;
    o->progress = progress_show;
    fputs(buffer_slice(&o->notes).data, stderr);
    if (o->help)
        describe_command(stdout, c);
    else if (!check_operands(c, o, err))
        return WRONG_USAGE;
    else if ((c->id & (PLANS | CMD_PACK) && !obtain_model(o, err)) || !c->run(o, err))
        return FAILED;
    if (fflush(stdout) || ferror(stdout)) {
        error_write(err, "cannot write to standard output");
        return FAILED;
    }
    return DONE;
}

int main(int count, char **args)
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
        puts("false");
    options_free(&o);
    return status;
}

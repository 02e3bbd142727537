/* commands.c - the table of commands, and it and the options as text: --help, and `hearth
 * reference`. */
#include "cli/commands.h"

#include <string.h>

#include "bench/bench.h"
#include "cli/cli.h"
#include "instance/options.h"

static bool command_reference(const options *o, error *err);

static bool command_bench(const options *o, error *err)
{
    return (o->tune ? tune_run : bench_run)(o, err);
}

const command command_table[] = {
    {"run", "MODEL", CMD_RUN, 1, 1, command_run,
     "chat in the terminal; or answer once, with -p TEXT or --tokens FILE"},
    {"serve", "MODEL", CMD_SERVE, 1, 1, command_serve,
     "serve the OpenAI, Anthropic and Ollama APIs, and a page to chat in"},
    {"launch", "codex|claude|opencode|aider", CMD_LAUNCH, 1, 1, command_launch,
     "start a coding agent on the running server; other arguments go to the agent"},
    {"connect", "codex|claude|opencode|aider", CMD_CONNECT, 1, 1, command_connect,
     "print the settings that point a coding agent at a running server"},
    {"info", "MODEL", CMD_INFO, 1, 1, command_info,
     "describe a model and its memory plan, without loading it"},
    {"bench", "MODEL", CMD_BENCH, 1, 1, command_bench,
     "time prefill, decode and speculative drafts beside this machine's limits"},
    {"eval", "MODEL TEXT_FILE", CMD_EVAL, 2, 2, eval_run,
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
     "fetch or update a model from Hugging Face, and print its path"},
    {"list", "", CMD_LIST, 0, 0, command_list, "list the models that pull has fetched"},
    {"rm", "NAME", CMD_RM, 1, 1, command_rm, "remove a model that pull has fetched"},
    {"ps", "", CMD_PS, 0, 0, command_ps, "show the running server's model and its requests"},
    {"stop", "[NAME]", CMD_STOP, 0, 1, command_stop,
     "put the running server's model to sleep, which frees the card"},
    {"cache", "clear", CMD_CACHE, 1, 1, command_cache,
     "remove the conversations that servers have saved, and the history of `run`"},
    {"reference", "markdown|man|bash", CMD_REFERENCE, 1, 1, command_reference,
     "print all commands and options, as a page or as the shell's completion"},
};

const size_t command_count = COUNT_OF(command_table);

/* The headings, and the options that are listed. */
#define EACH_ROW(it)                                                              \
    for (const option *it = option_table; it < option_table + option_count; it++) \
        if (!(it->commands & UNLISTED))

static const char *value_of(const option *opt)
{
    return opt->value ? opt->value : "";
}

/* ---- --help */

void describe_commands(FILE *out)
{
    fputs("usage: hearth COMMAND [OPTIONS]\n\n", out);
    EACH_COMMAND(c)
        fprintf(out, "  %-11s%s\n", c->name, c->summary);
    fputs("\n`hearth COMMAND --help` lists a command's options; --version gives the version.\n",
          out);
}

void describe_command(FILE *out, const command *c)
{
    enum { COLUMN = 30 };
    const char *heading = NULL;
    fprintf(out, "usage: hearth %s %s [OPTIONS]\n%s\n", c->name, c->operands, c->summary);
    EACH_ROW(opt) {
        heading = opt->name ? heading : opt->help;
        if (!(opt->commands & c->id))
            continue;
        if (heading)
            fprintf(out, "\n%s\n", heading);
        heading = NULL;
        int used = fprintf(out, "  %s %s", opt->name, value_of(opt));
        if (used >= COLUMN)
            fputc('\n', out);
        fprintf(out, "%*s%s", used >= COLUMN ? COLUMN : COLUMN - used, "", opt->help);
        if (opt->preset)
            fprintf(out, " (default %s)", opt->preset);
        fputc('\n', out);
    }
}

/* ---- The reference, as Markdown or a manual page */

typedef struct {
    const char *opening, *closing;
    const char *heading[2]; /* around a title */
    const char *row[3];     /* before a term, between it and its meaning, and after */
    const char *special;    /* characters that need a backslash */
} markup;

static const markup markdown = {
    .opening = "# Commands and options\n\n"
               "This page is the output of `hearth reference markdown`. "
               "[install.md](install.md#config-files) covers config files.\n",
    .closing = "",
    .heading = {"\n## ", "\n\n| Name | Meaning |\n|---|---|\n"},
    .row = {"| `", "` | ", " |\n"},
    .special = "|",
};

static const markup manual = {
    .opening = ".TH HEARTH 1 \"\" \"hearth " HEARTH_VERSION "\"\n"
               ".SH NAME\nhearth \\- run and serve language models larger than the graphics card\n"
               ".SH SYNOPSIS\n.B hearth\n.I COMMAND\n.RI [ OPTIONS ]\n"
               ".SH DESCRIPTION\nMODEL is a GGUF, a folder that holds one, or a name from\n"
               ".BR \"hearth pull \\-\\-list\" .\n"
               "Results go to standard output, progress and logs to standard error.\n",
    .closing = ".SH FILES\n"
               ".TP\n.I ~/.local/share/hearth\nmodels; or below XDG_DATA_HOME\n"
               ".TP\n.I ~/.cache/hearth\ncaches; or below XDG_CACHE_HOME\n"
               ".TP\n.I ~/.config/hearth\nsettings; or below XDG_CONFIG_HOME\n"
               ".SH EXIT STATUS\n0 done, 1 failed, 2 wrong usage.\n"
               ".SH SEE ALSO\nThe pages in share/doc/hearth, below the installation's prefix.\n",
    .heading = {".SH ", "\n"},
    .row = {".TP\n\\fB", "\\fR\n", "\n"},
    .special = "-",
};

static void print_escaped(const markup *m, const buffer *text)
{
    for (const char *c = buffer_slice(text).data; *c; c++)
        printf("%s%c", strchr(m->special, *c) ? "\\" : "", *c);
}

static void print_heading(const markup *m, const char *title)
{
    printf("%s%s%s", m->heading[0], title, m->heading[1]);
}

/* Frees `meaning`. */
static void print_row(const markup *m, const char *name, const char *value, buffer *meaning)
{
    buffer term = {0};
    buffer_printf(&term, "%s%s%s", name, *value ? " " : "", value);
    fputs(m->row[0], stdout);
    print_escaped(m, &term);
    fputs(m->row[1], stdout);
    print_escaped(m, meaning);
    fputs(m->row[2], stdout);
    buffer_free(&term);
    buffer_free(meaning);
}

static void print_option(const markup *m, const option *opt)
{
    buffer meaning = {0};
    buffer_text(&meaning, opt->help);
    if (opt->preset)
        buffer_printf(&meaning, " (default %s)", opt->preset);
    const char *separator = ". For ";
    EACH_COMMAND(c)
        if (opt->commands & c->id && opt->commands != ALL_COMMANDS) {
            buffer_printf(&meaning, "%s%s", separator, c->name);
            separator = ", ";
        }
    if (opt->commands & (LIBRARY_MODEL | LIBRARY_REPLY))
        buffer_printf(&meaning, ", libhearth");
    print_row(m, opt->name, value_of(opt), &meaning);
}

static void print_variable(const markup *m, const variable *v)
{
    buffer meaning = {0};
    if (v->needless)
        buffer_printf(&meaning, "needless: %s", v->needless);
    else if (!v->on)
        buffer_printf(&meaning, "the value of %s", v->option);
    else
        buffer_printf(&meaning, "1 means %s%s%s", v->option, *v->on ? " " : "", v->on);
    if (v->off)
        buffer_printf(&meaning, ", and 0 means %s", v->off);
    print_row(m, v->name, "", &meaning);
}

static void print_reference(const markup *m)
{
    fputs(m->opening, stdout);
    print_heading(m, "Commands");
    EACH_COMMAND(c) {
        buffer meaning = {0};
        buffer_text(&meaning, c->summary);
        print_row(m, c->name, c->operands, &meaning);
    }
    EACH_ROW(opt) {
        if (opt->name)
            print_option(m, opt);
        else
            print_heading(m, opt->help);
    }
    print_heading(m, "Strata's variables");
    for (size_t i = 0; i < variable_count; i++)
        print_variable(m, &variable_table[i]);
    fputs(m->closing, stdout);
}

/* ---- Completion. Where it offers nothing, bash offers files. */

static void print_choices(const char *word, const char *choices)
{
    printf("    %s) words='", word);
    for (const char *c = choices; *c; c++)
        putchar(*c == '|' ? ' ' : *c);
    puts("' ;;");
}

static void print_completion(void)
{
    puts("# shellcheck shell=bash\n_hearth() {\n    local words=\n    case $3 in");
    EACH_OPTION(opt, ~0u)
        if (opt->kind == OPT_CHOICE || opt->kind == OPT_DEVICE)
            print_choices(opt->name, opt->value);
    EACH_COMMAND(c)
        if (c->id & CHOOSES_A_WORD)
            print_choices(c->name, c->operands);
    puts("    esac\n    case ${COMP_WORDS[1]}/$2 in");
    EACH_COMMAND(c) {
        printf("    %s/-*) words='", c->name);
        EACH_ROW(opt)
            if (opt->commands & c->id)
                printf(" %s", opt->name);
        puts("' ;;");
    }
    printf("    esac\n    ((COMP_CWORD > 1)) || words='--help --version");
    EACH_COMMAND(c)
        printf(" %s", c->name);
    puts("'\n    mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$2\")\n}\n"
         "complete -o default -F _hearth hearth");
}

static bool command_reference(const options *o, error *err)
{
    (void)err;
    if (!strcmp(o->operands[0], "bash"))
        print_completion();
    else
        print_reference(strcmp(o->operands[0], "man") ? &markdown : &manual);
    return true;
}

/* process.c - child processes, and this process's terminal. */
#include "base/process.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/terminal.h"

const char USUAL_SHELL[] = "sh";

void process_start(void) /* Linux starts a process that way */
{
}

/* Returns 0 or an errno. */
static int start(pid_t *child, const char *const *arguments, int output)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
    int fault = posix_spawn(child, arguments[0], &actions, NULL, (char *const *)arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    return fault;
}

static void read_lines(int descriptor, line_reader *read, void *context)
{
    FILE *in = fdopen(descriptor, "r");
    if (!in) {
        close(descriptor);
        return;
    }
    char *line = NULL;
    for (size_t room = 0; getline(&line, &room, in) > 0;) {
        line[strcspn(line, "\n")] = 0;
        read(context, line);
    }
    free(line);
    fclose(in);
}

bool process_run(const char *const *arguments, line_reader *read, void *context, error *err)
{
    const char *name = path_name(arguments[0]);
    int ends[2], status;
    pid_t child;
    if (pipe2(ends, O_CLOEXEC))
        return error_set(err, "cannot run %s: %s", name, strerror(errno));
    int fault = start(&child, arguments, ends[1]);
    close(ends[1]);
    read_lines(ends[0], read, context);
    if (fault || waitpid(child, &status, 0) < 0)
        return error_set(err, "cannot run %s: %s", name, strerror(fault ? fault : errno));
    if (WIFSIGNALED(status))
        return error_set(err, "%s was ended by a signal: %s", name, strsignal(WTERMSIG(status)));
    return !WEXITSTATUS(status) ||
           error_set(err, "%s ended with status %d", name, WEXITSTATUS(status));
}

bool process_replace(const char *const *arguments, error *err)
{
    execvp(arguments[0], (char *const *)arguments);
    return error_set(err, "cannot run %s: %s", arguments[0],
                     errno == ENOENT ? "it is not installed, or not on PATH" : strerror(errno));
}

bool browser_open(const char *url, error *err)
{
    char *const arguments[] = {"xdg-open", (char *)url, NULL};
    int fault = posix_spawnp(&(pid_t){0}, arguments[0], NULL, NULL, arguments, environ);
    return !fault || error_set(err, "cannot open a browser: xdg-open: %s", strerror(fault));
}

/* ---- The terminal */

static atomic_bool caught;

bool stream_is_terminal(FILE *stream)
{
    return isatty(fileno(stream));
}

bool terminal_is_own(void)
{
    return false;
}

static void on_interrupt(int number)
{
    (void)number;
    caught = true;
}

void interrupt_catch(bool on)
{
    struct sigaction once = {.sa_handler = on ? on_interrupt : SIG_DFL,
                             .sa_flags = (int)(SA_RESETHAND | SA_RESTART)};
    caught = false;
    sigaction(SIGINT, &once, NULL);
}

bool interrupt_was_caught(void)
{
    return caught;
}

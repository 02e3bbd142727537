/* process.c - the start of this process, and child processes. */
#include "base/process.h"

#include <winsock2.h>

#include "base/os/windows/win32.h"

#include <fcntl.h>
#include <io.h>
#include <stdlib.h>
#include <string.h>

#include "base/system.h"

const char USUAL_SHELL[] = "powershell";

/* Windows would move a process whose window is not in front to the efficiency cores, and coarsen
 * its timers. */
static void ask_for_full_speed(void)
{
    enum { EXECUTION_SPEED = 1, IGNORE_TIMER_RESOLUTION = 4 }; /* Windows 10 lacks the second */
    const ULONG switched_off[] = {EXECUTION_SPEED, EXECUTION_SPEED | IGNORE_TIMER_RESOLUTION};
    for (size_t i = 0; i < COUNT_OF(switched_off); i++) {
        PROCESS_POWER_THROTTLING_STATE state = {.Version = 1, .ControlMask = switched_off[i]};
        SetProcessInformation(GetCurrentProcess(), ProcessPowerThrottling, &state, sizeof state);
    }
}

void process_start(void)
{
    for (int descriptor = 0; descriptor < 3; descriptor++)
        _setmode(descriptor, _O_BINARY);
    WSAStartup(MAKEWORD(2, 2), &(WSADATA){0});
    ask_for_full_speed();
    terminal_start();
}

/* ---- Command lines */

/* In quotes, as Microsoft's C library splits it again. cmd.exe knows no \", but both know "". */
static void append_word(buffer *line, const char *word, const char *inner_quote)
{
    buffer_text(line, line->length ? " \"" : "\"");
    for (size_t backslashes = 0;; word++) {
        for (; backslashes && (!*word || *word == '"'); backslashes--)
            buffer_text(line, "\\");
        if (!*word)
            break;
        buffer_append(line, *word == '"' ? inner_quote : word, *word == '"' ? 2 : 1);
        backslashes = *word == '\\' ? backslashes + 1 : 0;
    }
    buffer_text(line, "\"");
}

/* npm installs a program as a script for cmd.exe, in which no quotes tame % or a line's end. */
static bool write_command(buffer *line, const char *program, const char *const *arguments,
                          error *err)
{
    bool is_script = text_ends_with(program, ".cmd") || text_ends_with(program, ".bat");
    buffer words = {0};
    append_word(&words, program, "");
    while (*++arguments)
        append_word(&words, *arguments, is_script ? "\"\"" : "\\\"");
    char folder[MAX_PATH] = "";
    GetSystemDirectoryA(folder, sizeof folder);
    bool ok = buffer_ok(&words, err);
    if (ok && !is_script)
        buffer_text(line, words.data);
    else if (ok && strpbrk(words.data, "%\r\n"))
        ok = error_set(err, "cannot pass %% or a line break to the script %s", program);
    else if (ok)
        buffer_printf(line, "\"%s\\cmd.exe\" /d /v:off /s /c \"%s\"", folder, words.data);
    buffer_free(&words);
    return ok && buffer_ok(line, err);
}

/* `output` takes the child's output and errors; with NULL it has ours. */
static HANDLE start(const char *program, const char *const *arguments, HANDLE output, error *err)
{
    STARTUPINFOA streams = {.cb = sizeof streams,
                            .dwFlags = STARTF_USESTDHANDLES,
                            .hStdInput = GetStdHandle(STD_INPUT_HANDLE),
                            .hStdOutput = output ? output : GetStdHandle(STD_OUTPUT_HANDLE),
                            .hStdError = output ? output : GetStdHandle(STD_ERROR_HANDLE)};
    PROCESS_INFORMATION child = {0};
    buffer line = {0};
    if (write_command(&line, program, arguments, err)) {
        if (CreateProcessA(NULL, line.data, NULL, NULL, true, 0, NULL, NULL, &streams, &child))
            CloseHandle(child.hThread);
        else
            error_write(err, "cannot run %s: %s", path_name(program), last_failure());
    }
    buffer_free(&line);
    return child.hProcess;
}

static DWORD await_status(HANDLE child)
{
    DWORD status = 1;
    WaitForSingleObject(child, INFINITE);
    GetExitCodeProcess(child, &status);
    CloseHandle(child);
    return status;
}

/* ---- Running a program */

static void read_lines(HANDLE pipe, line_reader *read, void *context)
{
    buffer line = {0};
    char c;
    for (DWORD got; ReadFile(pipe, &c, 1, &got, NULL);)
        if (got && c == '\n') {
            read(context, buffer_slice(&line).data);
            buffer_truncate(&line, 0);
        } else if (got && c != '\r') {
            buffer_append(&line, &c, 1);
        }
    if (line.length)
        read(context, line.data);
    buffer_free(&line);
}

bool process_run(const char *const *arguments, line_reader *read, void *context, error *err)
{
    const char *name = path_name(arguments[0]);
    HANDLE ours, theirs;
    if (!CreatePipe(&ours, &theirs, NULL, 0))
        return error_set(err, "cannot run %s: %s", name, last_failure());
    SetHandleInformation(theirs, HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT);
    HANDLE child = start(arguments[0], arguments, theirs, err);
    CloseHandle(theirs);
    read_lines(ours, read, context);
    CloseHandle(ours);
    if (!child)
        return false;
    DWORD status = await_status(child);
    if (status >= (DWORD)STATUS_ACCESS_VIOLATION)
        return error_set(err, "%s was ended by exception %lX", name, status);
    return !status || error_set(err, "%s ended with status %lu", name, status);
}

/* Windows' own search would try the current folder first, where a project may have put anything. */
static bool find_program(const char *name, char path[PATH_BYTES])
{
    static const char *const suffixes[] = {".exe", ".cmd", ".bat"};
    for (const char *at = environment("PATH"); at && *at; at += strcspn(at, ";")) {
        at += strspn(at, ";\"");
        for (size_t i = 0; path_root_length(at) && i < COUNT_OF(suffixes); i++)
            if (path_format(path, &(error){0}, "%.*s\\%s%s", (int)strcspn(at, ";\""), at, name,
                            suffixes[i]) &&
                file_inspect(path, &(file_facts){0}))
                return true;
    }
    return false;
}

static BOOL WINAPI leave_to_child(DWORD event)
{
    return event == CTRL_C_EVENT || event == CTRL_BREAK_EVENT;
}

/* A process cannot become another here, so this one waits and passes the status on. */
bool process_replace(const char *const *arguments, error *err)
{
    char program[PATH_BYTES];
    if (!find_program(arguments[0], program))
        return error_set(err, "cannot run %s: it is not installed, or not on PATH", arguments[0]);
    SetConsoleCtrlHandler(leave_to_child, true);
    HANDLE child = start(program, arguments, NULL, err);
    if (child)
        exit((int)await_status(child));
    return false;
}

bool browser_open(const char *url, error *err)
{
    typedef INT_PTR WINAPI opener(HWND, const char *, const char *, const char *, const char *,
                                  int);
    enum { LAST_FAILURE = 32 };
    opener *open = system_function(L"shell32.dll", "ShellExecuteA");
    return (open && open(NULL, "open", url, NULL, NULL, SW_SHOWNORMAL) > LAST_FAILURE) ||
           error_set(err, "cannot open a browser: %s", last_failure());
}

/* terminal.c - the console: its modes, Ctrl-C, and its own line editing and history. */
#include "base/terminal.h"

#include <io.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/line_editor.h"
#include "base/os/windows/win32.h"

static atomic_bool catches, caught;
static UINT earlier_code_page;

static HANDLE handle_of_stream(FILE *stream)
{
    return handle_of((int)_get_osfhandle(_fileno(stream)));
}

/* _isatty would say yes to NUL too. */
bool stream_is_terminal(FILE *stream)
{
    return GetConsoleMode(handle_of_stream(stream), &(DWORD){0});
}

bool terminal_is_own(void)
{
    return stream_is_terminal(stdin) && GetConsoleProcessList((DWORD[2]){0}, 2) == 1;
}

static void restore_code_page(void)
{
    SetConsoleOutputCP(earlier_code_page);
}

/* Windows calls this on a thread of its own. When the window closes, the process has five seconds
 * if the call does not return, and a server uses them to save its conversations. */
static BOOL WINAPI on_console_event(DWORD event)
{
    if (event == CTRL_C_EVENT && catches && !atomic_exchange(&caught, true))
        return true;
    if (event == CTRL_CLOSE_EVENT && !raise(SIGTERM))
        Sleep(INFINITE);
    restore_code_page();
    return false;
}

void terminal_start(void)
{
    FILE *outputs[] = {stdout, stderr};
    for (size_t i = 0; i < COUNT_OF(outputs); i++) {
        HANDLE screen = handle_of_stream(outputs[i]);
        DWORD mode;
        if (GetConsoleMode(screen, &mode))
            SetConsoleMode(screen, mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
    }
    earlier_code_page = GetConsoleOutputCP();
    SetConsoleOutputCP(CP_UTF8); /* PowerShell also reads a pipe by it */
    atexit(restore_code_page);
    SetConsoleCtrlHandler(on_console_event, true);
}

void interrupt_catch(bool on)
{
    caught = false;
    catches = on;
}

bool interrupt_was_caught(void)
{
    return caught;
}

/* ---- Lines */

enum { LONGEST_LINE = 1 << 16, CTRL_D = 4, CTRL_Z = 26 };

struct line_editor {
    HANDLE keys, screen; /* what is typed must show even if standard error goes to a file */
    wchar_t typed[LONGEST_LINE];
    char text[3 * LONGEST_LINE];
};

line_editor *line_editor_new(const char *history_path, error *err)
{
    (void)history_path; /* the console keeps the history, for as long as its window lasts */
    line_editor *e = malloc(sizeof *e);
    if (!e) {
        error_write(err, "out of memory");
        return NULL;
    }
    e->keys = handle_of_stream(stdin);
    e->screen = CreateFileW(L"CONOUT$", GENERIC_WRITE, SHARE_ALL, NULL, OPEN_EXISTING, 0, NULL);
    return e;
}

void line_editor_free(line_editor *e)
{
    if (e)
        CloseHandle(e->screen);
    free(e);
}

static void show(const line_editor *e, const char *text)
{
    WriteFile(e->screen, text, (DWORD)slice_of(text).length, &(DWORD){0}, NULL);
}

/* Nobody types so fast that another character waits when a line ends. */
static bool is_pasting(const line_editor *e)
{
    INPUT_RECORD waiting[16];
    DWORD count = 0;
    PeekConsoleInputW(e->keys, waiting, COUNT_OF(waiting), &count);
    for (const INPUT_RECORD *r = waiting; r < waiting + count; r++)
        if (r->EventType == KEY_EVENT && r->Event.KeyEvent.bKeyDown &&
            r->Event.KeyEvent.uChar.UnicodeChar)
            return true;
    return false;
}

/* Ctrl-C ends a read with nothing, and reaches on_console_event a moment later. */
static line_outcome read_one(line_editor *e, buffer *line)
{
    DWORD count = 0;
    bool ok = ReadConsoleW(e->keys, e->typed, LONGEST_LINE, &count, NULL);
    for (int i = 0; i < 100 && !count && !caught; i++)
        Sleep(10);
    if (caught)
        return LINE_INTERRUPTED;
    if (!ok || !count || e->typed[0] == CTRL_Z || e->typed[0] == CTRL_D)
        return LINE_NO_MORE;
    while (count && (e->typed[count - 1] == L'\n' || e->typed[count - 1] == L'\r'))
        count--;
    int bytes =
        WideCharToMultiByte(CP_UTF8, 0, e->typed, (int)count, e->text, sizeof e->text, NULL, NULL);
    buffer_append(line, e->text, (size_t)bytes);
    return LINE_READ;
}

line_outcome line_editor_read(line_editor *e, buffer *line)
{
    show(e, "> ");
    interrupt_catch(true);
    line_outcome outcome;
    while ((outcome = read_one(e, line)) == LINE_READ && is_pasting(e))
        buffer_text(line, "\n");
    interrupt_catch(false);
    if (outcome == LINE_INTERRUPTED)
        show(e, "\n");
    return outcome;
}

/* line_editor.c - libedit, taught the brackets that a terminal puts around a paste. */
#include "base/line_editor.h"

#include <histedit.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/common.h"
#include "base/terminal.h"

enum { HISTORY_LINES = 1000, LONGEST_REMEMBERED = 16384 };

#define BRACKETS_ON "\033[?2004h"
#define BRACKETS_OFF "\033[?2004l"

struct line_editor {
    EditLine *edit;
    History *history;
    const char *history_path;
    FILE *screen;
    bool was_interrupted;
    locale_t utf8, outer; /* libedit goes by the thread's locale */
};

static char *prompt(EditLine *edit)
{
    (void)edit;
    return "> ";
}

static void insert(EditLine *edit, wchar_t c)
{
    el_winsertstr(edit, (wchar_t[]){c, 0});
}

static unsigned char insert_newline(EditLine *edit, int key)
{
    (void)key;
    insert(edit, L'\n');
    return CC_REFRESH;
}

static unsigned char drop_line(EditLine *edit, int key)
{
    (void)key;
    line_editor *e;
    el_get(edit, EL_CLIENTDATA, &e);
    e->was_interrupted = true;
    return CC_EOF;
}

/* A pasted line may end in CR, LF or both, which the terminal's driver may have exchanged. */
static unsigned char insert_paste(EditLine *edit, int key)
{
    (void)key;
    static const wchar_t end[] = L"\033[201~";
    size_t matched = 0;
    for (wchar_t c, line_end = 0; end[matched] && el_wgetc(edit, &c) == 1;) {
        if (c != end[matched]) {
            for (size_t i = 0; i < matched; i++)
                insert(edit, end[i]);
            matched = 0;
        }
        bool ends_line = c == L'\r' || c == L'\n';
        bool is_second_half = ends_line && line_end && c != line_end;
        line_end = ends_line && !is_second_half ? c : 0;
        if (c == end[matched])
            matched++;
        else if (!is_second_half)
            insert(edit, ends_line ? L'\n' : c);
    }
    return CC_REFRESH;
}

static void bind_keys(EditLine *edit)
{
    static const char *const bindings[][2] = {
        {"\\e[200~", "paste"},        {"\\e\\n", "newline"},         {"\\e\\r", "newline"},
        {"^R", "em-inc-search-prev"}, {"^W", "ed-delete-prev-word"}, {"\\e[1;5C", "em-next-word"},
        {"\\e[1;5D", "ed-prev-word"}, {"^C", "drop-line"},
    };
    el_set(edit, EL_EDITOR, "emacs");
    el_set(edit, EL_SETTY, "-d", "-intr", "intr=", NULL); /* Ctrl-C is a key, and no signal */
    el_wset(edit, EL_ADDFN, L"drop-line", L"Drop the line", drop_line);
    el_wset(edit, EL_ADDFN, L"paste", L"Insert a pasted block", insert_paste);
    el_wset(edit, EL_ADDFN, L"newline", L"Start another line", insert_newline);
    for (size_t i = 0; i < COUNT_OF(bindings); i++)
        el_set(edit, EL_BIND, bindings[i][0], bindings[i][1], NULL);
}

/* What is typed must show even if standard error goes to a file. */
static FILE *open_screen(void)
{
    return stream_is_terminal(stderr) ? stderr : fopen("/dev/stdin", "we");
}

line_editor *line_editor_new(const char *history_path, error *err)
{
    line_editor *e = calloc(1, sizeof *e);
    if (!e || !(e->utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL))) {
        free(e);
        error_write(err, "cannot edit lines: there is no memory, or no locale C.UTF-8");
        return NULL;
    }
    e->outer = uselocale(e->utf8);
    e->history_path = history_path;
    if (!(e->screen = open_screen()) || !(e->history = history_init()) ||
        !(e->edit = el_init("hearth", stdin, e->screen, stderr))) {
        line_editor_free(e);
        error_write(err, "cannot edit lines on this terminal");
        return NULL;
    }
    HistEvent event;
    history(e->history, &event, H_SETSIZE, HISTORY_LINES);
    history(e->history, &event, H_SETUNIQUE, 1);
    if (history_path)
        history(e->history, &event, H_LOAD, history_path);
    el_set(e->edit, EL_HIST, history, e->history);
    el_set(e->edit, EL_PROMPT, prompt);
    el_set(e->edit, EL_CLIENTDATA, e);
    el_set(e->edit, EL_SIGNAL, 1);
    bind_keys(e->edit);
    return e;
}

void line_editor_free(line_editor *e)
{
    if (!e)
        return;
    if (e->edit)
        el_end(e->edit);
    if (e->history)
        history_end(e->history);
    if (e->screen && e->screen != stderr)
        fclose(e->screen);
    uselocale(e->outer);
    freelocale(e->utf8);
    free(e);
}

static void remember(line_editor *e, slice line)
{
    HistEvent event;
    if (!slice_trim(line).length || line.length > LONGEST_REMEMBERED)
        return;
    history(e->history, &event, H_ENTER, line.data);
    if (e->history_path)
        history(e->history, &event, H_SAVE, e->history_path);
}

static void show(const line_editor *e, const char *text)
{
    fputs(text, e->screen);
    fflush(e->screen);
}

line_outcome line_editor_read(line_editor *e, buffer *line)
{
    int length;
    el_resize(e->edit);
    el_set(e->edit, EL_PREP_TERM, 1); /* before a paste can come, or the driver would cut it */
    show(e, BRACKETS_ON);
    e->was_interrupted = false;
    const char *text = el_gets(e->edit, &length);
    show(e, text ? BRACKETS_OFF : BRACKETS_OFF "\n");
    if (!text)
        return e->was_interrupted ? LINE_INTERRUPTED : LINE_NO_MORE;
    buffer_append(line, text, strlen(text) - text_ends_with(text, "\n"));
    remember(e, buffer_slice(line));
    return LINE_READ;
}

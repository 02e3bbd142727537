#include "cli/chat.h"

#include <string.h>

#include "base/line_editor.h"
#include "base/terminal.h"
#include "base/text_input.h"
#include "base/user_folder.h"
#include "format/json_file.h"

const size_t MAX_INPUT = 64 * MIB;

static const char HELP[] =
    "/clear          forget the conversation, but not the system message\n"
    "/system TEXT    set the system message; alone, remove it\n"
    "/image FILE     show a picture with the next message\n"
    "/help           show this\n"
    "/bye            end the chat, as Ctrl-D does\n"
    "Ctrl-C ends a reply, and Alt-Enter starts another line. Up, Down and Ctrl-R find earlier\n"
    "messages. A pasted block is one message. Put a space before one that looks like a command.\n";

typedef struct {
    responder to;
    bool has_system;
    buffer system;
    transcript turns; /* each a message and its reply */
} chat;

static chat chat_start(responder to, const char *system)
{
    chat c = {.to = to, .has_system = system, .turns = transcript_new(NULL)};
    buffer_text(&c.system, system ? system : "");
    return c;
}

static void chat_free(chat *c)
{
    buffer_free(&c->system);
    transcript_free(&c->turns);
}

static bool attach_file(transcript *t, const char *path, error *err)
{
    mapping file;
    if (!file_map(&file, path, err))
        return false;
    slice bytes = {.data = (const char *)file.data, .length = file.bytes};
    bool ok = bytes.length <= MAX_INPUT ? transcript_attach(t, bytes, err)
                                        : error_set(err, "it is over %zu MiB", MAX_INPUT / MIB);
    file_unmap(&file);
    return ok || error_prefix(err, "%s", path);
}

bool attach_files(transcript *t, const text_list *paths, error *err)
{
    for (size_t i = 0; i < paths->count; i++)
        if (!attach_file(t, paths->at[i], err))
            return false;
    return true;
}

static size_t turns_in(const chat *c)
{
    return items_in(c->turns.messages) / 2;
}

static void forget(chat *c, size_t turns)
{
    if (turns)
        json_object_array_del_idx(c->turns.messages, 0, 2 * turns);
}

/* Leaves out the first `skipped` turns. */
static answer_outcome ask(chat *c, size_t skipped, slice message, error *err)
{
    transcript asked = transcript_new(NULL);
    reply_text reply = {0};
    if (c->has_system)
        transcript_add(&asked, "system", buffer_slice(&c->system));
    for (size_t i = 2 * skipped; i < items_in(c->turns.messages); i++)
        json_object_array_add(asked.messages, json_object_get(item_of(c->turns.messages, i)));
    asked.attached = json_object_get(c->turns.attached);
    transcript_add(&asked, "user", message);
    answer_outcome outcome = buffer_ok(&c->system, err)
                                 ? c->to.answer(c->to.context, asked.messages, &reply, err)
                                 : BROKEN;
    if (outcome == ANSWERED) {
        transcript_add(&c->turns, "user", message);
        transcript_add_reply(&c->turns, &reply);
    }
    reply_text_free(&reply);
    transcript_free(&asked);
    return outcome;
}

bool chat_once(responder to, const char *system, const text_list *images, slice message, error *err)
{
    chat c = chat_start(to, system);
    bool ok = attach_files(&c.turns, images, err) && ask(&c, 0, message, err) == ANSWERED;
    chat_free(&c);
    return ok;
}

/* ---- From a pipe */

void drop_line_ends(buffer *text)
{
    while (text->length && strchr("\r\n", text->data[text->length - 1]))
        buffer_truncate(text, text->length - 1);
}

static bool chat_by_lines(chat *c, error *err)
{
    buffer line = {0};
    bool ok = true;
    for (size_t number = 1; ok && !feof(stdin); number++) {
        buffer_truncate(&line, 0);
        ok = text_read_stream(stdin, '\n', MAX_INPUT, number, &line, err) ||
             error_prefix(err, "standard input");
        drop_line_ends(&line);
        if (ok && slice_trim(buffer_slice(&line)).length)
            ok = ask(c, 0, buffer_slice(&line), err) == ANSWERED;
    }
    buffer_free(&line);
    return ok;
}

/* ---- At a terminal */

/* Half of the turns go at a time, since all that remain must then be read again. A message that is
 * too long by itself costs none of them. */
static bool take_turn(chat *c, slice message, error *err)
{
    size_t turns = turns_in(c), kept = turns;
    answer_outcome outcome;
    interrupt_catch(true);
    while ((outcome = ask(c, turns - kept, message, err)) == TOO_LONG && kept)
        kept /= 2;
    interrupt_catch(false);
    transcript_detach(&c->turns);
    if (outcome == ANSWERED && kept < turns) {
        fprintf(stderr, "[the context was full, so the oldest %zu of %zu turns are forgotten]\n",
                turns - kept, turns);
        forget(c, turns - kept);
    }
    if (outcome == TOO_LONG || outcome == REFUSED)
        fprintf(stderr, "[not answered: %s]\n", err->text);
    return outcome != BROKEN;
}

/* A slash and a word. "/etc/hosts is" has none. */
static slice command_in(const char *line)
{
    size_t length = *line == '/' ? 1 + strspn(line + 1, "abcdefghijklmnopqrstuvwxyz?") : 0;
    return (slice){line, length > 1 && strchr(" \n", line[length]) ? length : 0};
}

/* A terminal puts quotes around the path of a file that is dropped on it. */
static void attach_typed(chat *c, slice typed)
{
    if (typed.length > 2 && strchr("'\"", *typed.data) &&
        typed.data[typed.length - 1] == *typed.data)
        typed = (slice){.data = typed.data + 1, .length = typed.length - 2};
    options scratch = {0};
    error err = {"give its file, as in /image photo.jpg"};
    const char *path =
        typed.length ? arena_text(&scratch.memory, typed.data, typed.length, &err) : NULL;
    if (path && (path = options_expand_home(&scratch, path, &err)) &&
        attach_file(&c->turns, path, &err))
        fputs("[the picture goes with the next message]\n", stderr);
    else
        fprintf(stderr, "[no picture: %s]\n", err.text);
    options_free(&scratch);
}

/* Returns whether the chat goes on. */
static bool obey(chat *c, slice command)
{
    slice rest = slice_trim(slice_of(command.data + command.length));
    if (slice_is(command, "/bye"))
        return false;
    if (slice_is(command, "/clear")) {
        forget(c, turns_in(c));
        transcript_detach(&c->turns);
        fputs("[the conversation is forgotten]\n", stderr);
    } else if (slice_is(command, "/system")) {
        buffer_truncate(&c->system, 0);
        buffer_append(&c->system, rest.data, rest.length);
        c->has_system = rest.length;
        fprintf(stderr, "[the system message is %s]\n", rest.length ? "set" : "removed");
    } else if (slice_is(command, "/image")) {
        attach_typed(c, rest);
    } else if (slice_is(command, "/help") || slice_is(command, "/?")) {
        fputs(HELP, stderr);
    } else {
        fprintf(stderr, "[there is no command %.*s; see /help]\n", (int)command.length,
                command.data);
    }
    return true;
}

bool chat_history_path(char path[PATH_BYTES], error *err)
{
    return user_path(USER_CACHE, "history", path, err);
}

static bool chat_at_terminal(chat *c, error *err)
{
    char path[PATH_BYTES];
    bool has_file = chat_history_path(path, err) && folder_create_for(path, err);
    line_editor *editor = line_editor_new(has_file ? path : NULL, err);
    if (!editor)
        return false;
    fputs("Type a message, or /help. Ctrl-C ends a reply, and Ctrl-D the chat.\n", stderr);
    buffer line = {0};
    bool ok = true, goes_on = true;
    while (ok && goes_on) {
        buffer_truncate(&line, 0);
        goes_on = line_editor_read(editor, &line) != LINE_NO_MORE;
        ok = buffer_ok(&line, err);
        drop_line_ends(&line);
        slice command = command_in(buffer_slice(&line).data);
        if (ok && command.length)
            goes_on = obey(c, command);
        else if (ok && slice_trim(buffer_slice(&line)).length)
            ok = take_turn(c, buffer_slice(&line), err);
    }
    buffer_free(&line);
    line_editor_free(editor);
    return ok;
}

bool chat_with(responder to, const char *system, const text_list *images, error *err)
{
    chat c = chat_start(to, system);
    bool ok = attach_files(&c.turns, images, err) &&
              (stream_is_terminal(stdin) ? chat_at_terminal(&c, err) : chat_by_lines(&c, err));
    chat_free(&c);
    return ok;
}

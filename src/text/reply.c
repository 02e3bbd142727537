/* reply.c - finds the tags in a reply, and routes the text between them.
 *
 *   bytes -> valid UTF-8 -> tags -> thinking or answer outlet -> sink
 *                                -> call reader               -> sink
 *
 * A call inside thinking is read on trial, with no events, and its text is held. It is thinking
 * after all as soon as anything but another call or </think> follows; if the turn ends first, it is
 * read again as part of the answer. */
#include "text/reply.h"

#include <stdlib.h>

#include "text/call.h"
#include "text/markdown.h"
#include "text/stops.h"
#include "text/utf8.h"

typedef enum {
    AT_START, /* where the reply may open thinking itself */
    IN_THINKING,
    IN_TRIAL_CALL,
    AFTER_TRIAL_CALL,
    AFTER_TRIAL_THINKING, /* past the </think> that follows calls */
    IN_ANSWER,
    IN_PLAIN_ANSWER, /* where no tag counts */
    IN_CALL,
} place;

/* Text on its way out. Its end waits while it is white space or may begin a stop string. */
typedef struct {
    reply_event event;
    buffer held;
    size_t spaces; /* at the end of `held` */
    bool skip_spaces, has_text;
    markdown markup;
    stop_watch stops;
} outlet;

struct reply_parser {
    reply_options options;
    reply_status status;
    place place;
    bool last; /* no more input will come */

    utf8_stream stream;
    buffer input;
    size_t routed;       /* input before this has gone to an outlet or been read as a call */
    size_t at;           /* in a trial, where the call in hand or the next one starts */
    size_t clear;        /* input before this holds no </think> */
    bool closed_in_code; /* the </think> that ended the thinking may have been a quotation */
    bool quotes_think;   /* the answer mentions <think>, so that a </think> is its pair */

    outlet thinking, answer;
    call_reader call;
    bool announced; /* the call in hand has had its REPLY_CALL */
};

static void emit(reply_parser *p, reply_event event, slice text)
{
    p->options.sink(p->options.context, event, text);
}

/* Sends all but the last `keep` bytes. */
static void release(reply_parser *p, outlet *o, size_t keep)
{
    if (keep >= o->held.length)
        return;
    size_t length = o->held.length - keep;
    emit(p, o->event, (slice){o->held.data, length});
    memmove(o->held.data, o->held.data + length, keep);
    buffer_truncate(&o->held, keep);
    o->spaces = MIN(o->spaces, keep);
}

/* Drops white space here, both what is held and what comes next. */
static void drop_spaces(reply_parser *p, outlet *o)
{
    release(p, o, o->spaces);
    buffer_truncate(&o->held, 0);
    o->spaces = 0;
    o->skip_spaces = true;
    o->markup = (markdown){0};
}

/* Passes the input up to `end` to an outlet. */
static void route(reply_parser *p, outlet *o, size_t end)
{
    bool holds_spaces = o == &p->thinking || p->options.tools;
    for (; p->routed < end && !o->held.failed; p->routed++) {
        char c = p->input.data[p->routed];
        o->skip_spaces &= json_is_space(c);
        if (o->skip_spaces)
            continue;
        buffer_append(&o->held, &c, 1);
        markdown_step(&o->markup, c);
        o->has_text |= !json_is_space(c);
        o->spaces = holds_spaces && json_is_space(c) ? o->spaces + 1 : 0;
        size_t length;
        int stop = stop_watch_step(&o->stops, c, &length);
        if (stop >= 0) {
            release(p, o, length);
            p->status.stop = stop;
            p->status.done = true;
            return;
        }
    }
    size_t pending = stop_watch_pending(&o->stops);
    release(p, o, MAX(o->spaces, pending));
}

static slice input_between(const reply_parser *p, size_t from, size_t to)
{
    return (slice){buffer_slice(&p->input).data + from, to - from};
}

/* Each step below returns whether to take another. */

static bool move_to(reply_parser *p, place next)
{
    p->place = next;
    return true;
}

static bool step_start(reply_parser *p)
{
    slice text = buffer_slice(&p->input);
    size_t at = past_spaces(text, 0);
    tag_match match = tag_at(text, at, TAG_THINK);
    if (match == TAG_PRESENT) {
        p->routed = at + strlen(TAG_THINK);
        return move_to(p, IN_THINKING);
    }
    return (match == TAG_ABSENT || p->last) && move_to(p, IN_ANSWER);
}

/* Whether a tag here is an example. One at the start of a line outweighs a stray backtick. */
static bool is_in_code(markdown_place here)
{
    return here.in_fence || (here.in_span && !here.starts_line);
}

/* Without <tool_call>, a call needs a line of its own. */
static tag_match call_at(const reply_parser *p, slice text, size_t at, markdown_place here)
{
    if (!p->options.tools || is_in_code(here) || here.set_off)
        return TAG_ABSENT;
    tag_match match = tag_at(text, at, TAG_CALL);
    if (here.starts_line && !here.in_span)
        match = MAX(match, MAX(tag_at(text, at, TAG_FUNCTION), tag_at(text, at, "{\"name\"")));
    return match;
}

/* Routes `text` up to a character that may start a tag or a call, and returns whether there is one.
 */
static bool route_to_sign(reply_parser *p, outlet *o, slice text)
{
    size_t end = p->routed;
    while (end < text.length && text.data[end] != '<' && text.data[end] != '{')
        end++;
    route(p, o, end);
    return end < text.length && p->routed == end && !p->status.done;
}

/* Waits while the sign in hand may yet start something, and otherwise routes it as text. */
static bool pass_sign(reply_parser *p, outlet *o, tag_match match)
{
    if (match == TAG_POSSIBLE && !p->last)
        return false;
    route(p, o, p->routed + 1);
    return true;
}

static bool start_call(reply_parser *p, size_t at, place next)
{
    call_start(&p->call, &p->options);
    p->at = at;
    p->announced = false;
    return move_to(p, next);
}

static bool start_next_call(reply_parser *p)
{
    call_start_next(&p->call);
    p->announced = false;
    return true;
}

static bool step_thought(reply_parser *p, slice text)
{
    if (!route_to_sign(p, &p->thinking, text))
        return false;
    tag_match match = call_at(p, text, p->routed, markdown_next(&p->thinking.markup));
    return match == TAG_PRESENT ? start_call(p, p->routed, IN_TRIAL_CALL)
                                : pass_sign(p, &p->thinking, match);
}

static bool step_trial_call(reply_parser *p, slice text)
{
    call_outcome outcome = call_read(&p->call, input_between(p, p->at, text.length));
    if (outcome == CALL_UNFINISHED)
        return false;
    p->at += p->call.at;
    if (outcome == CALL_COMPLETE)
        return p->call.has_next ? start_next_call(p) : move_to(p, AFTER_TRIAL_CALL);
    route(p, &p->thinking, p->at);
    return move_to(p, IN_THINKING);
}

static bool pass_spaces(reply_parser *p, slice text)
{
    while (p->at < text.length && json_is_space(text.data[p->at]))
        p->at++;
    return p->at < text.length;
}

static bool step_after_trial_call(reply_parser *p, slice text)
{
    pass_spaces(p, text);
    tag_match match = call_at(p, text, p->at, (markdown_place){.starts_line = true});
    if (match == TAG_ABSENT) {
        route(p, &p->thinking, p->at);
        return move_to(p, IN_THINKING);
    }
    return match == TAG_PRESENT && start_call(p, p->at, IN_TRIAL_CALL);
}

/* Whether the thinking, if it stopped at `end`, would end with calls. */
static bool calls_reach(const reply_parser *p, size_t end)
{
    if (p->place == IN_TRIAL_CALL)
        return call_may_end(&p->call, input_between(p, p->at, end));
    return p->place == AFTER_TRIAL_CALL && p->at == end;
}

static bool close_thinking(reply_parser *p)
{
    drop_spaces(p, &p->thinking);
    drop_spaces(p, &p->answer);
    return move_to(p, IN_ANSWER);
}

static bool pass_think_end(reply_parser *p)
{
    route(p, &p->thinking, p->clear);
    p->closed_in_code = is_in_code(markdown_next(&p->thinking.markup));
    p->routed += strlen(TAG_THINK_END);
    return close_thinking(p);
}

/* </think> ends thinking wherever it stands, so the steps inside see only what precedes it. */
static bool step_thinking(reply_parser *p)
{
    slice text = buffer_slice(&p->input);
    p->clear = tag_search(text, MAX(p->clear, p->routed), TAG_THINK_END);
    bool closes = tag_at(text, p->clear, TAG_THINK_END) == TAG_PRESENT;
    if (p->last) {
        route(p, &p->thinking, text.length);
        return false;
    }
    text.length = p->clear;
    if (p->place == IN_THINKING     ? step_thought(p, text)
        : p->place == IN_TRIAL_CALL ? step_trial_call(p, text)
                                    : step_after_trial_call(p, text))
        return true;
    if (!closes)
        return false;
    if (!calls_reach(p, p->clear))
        return pass_think_end(p);
    p->at = p->clear + strlen(TAG_THINK_END);
    return move_to(p, AFTER_TRIAL_THINKING);
}

static bool step_after_trial_thinking(reply_parser *p)
{
    return (pass_spaces(p, buffer_slice(&p->input)) || p->last) && pass_think_end(p);
}

/* In the answer, <think> counts only at the start of a line. Before any text it opens thinking. */
static bool take_think(reply_parser *p, markdown_place here)
{
    if (!here.starts_line) {
        p->quotes_think = true;
        return pass_sign(p, &p->answer, TAG_ABSENT);
    }
    p->routed += strlen(TAG_THINK);
    return p->answer.has_text || move_to(p, IN_THINKING);
}

static bool take_think_end(reply_parser *p, markdown_place here)
{
    bool is_quoted = p->quotes_think && !here.starts_line;
    p->quotes_think = p->closed_in_code = false;
    if (is_quoted)
        return pass_sign(p, &p->answer, TAG_ABSENT);
    p->routed += strlen(TAG_THINK_END);
    p->answer.markup = (markdown){0};
    p->answer.skip_spaces |= here.starts_line;
    return true;
}

static bool step_plain_answer(reply_parser *p)
{
    route(p, &p->answer, p->input.length);
    return false;
}

static bool step_answer(reply_parser *p)
{
    slice text = buffer_slice(&p->input);
    p->at = MAX(p->at, p->routed);
    if (p->options.enforced && pass_spaces(p, text) && text.data[p->at] != '<')
        return move_to(p, IN_PLAIN_ANSWER);
    if (!route_to_sign(p, &p->answer, text))
        return false;
    markdown_place here = markdown_next(&p->answer.markup);
    bool in_code = is_in_code(here);
    tag_match call = call_at(p, text, p->routed, here);
    tag_match think = in_code ? TAG_ABSENT : tag_at(text, p->routed, TAG_THINK);
    tag_match think_end =
        in_code && !p->closed_in_code ? TAG_ABSENT : tag_at(text, p->routed, TAG_THINK_END);
    if (call == TAG_PRESENT)
        return start_call(p, p->routed, IN_CALL);
    if (think == TAG_PRESENT)
        return take_think(p, here);
    if (think_end == TAG_PRESENT)
        return take_think_end(p, here);
    return pass_sign(p, &p->answer, MAX(call, MAX(think, think_end)));
}

static void send_call_so_far(reply_parser *p)
{
    if (!p->call.meant)
        return;
    if (!p->announced) {
        release(p, &p->answer, p->answer.spaces);
        stop_watch_reset(&p->answer.stops);
        emit(p, REPLY_CALL, buffer_slice(&p->call.name));
        p->announced = true;
    }
    if (p->call.arguments.length)
        emit(p, REPLY_ARGUMENTS, buffer_slice(&p->call.arguments));
    buffer_truncate(&p->call.arguments, 0);
}

static bool complete_call(reply_parser *p)
{
    emit(p, REPLY_ARGUMENTS, slice_of("}"));
    p->status.calls++;
    p->status.done = p->options.one_call;
    emit(p, REPLY_CALL_END, slice_of(""));
    p->routed += p->call.at;
    drop_spaces(p, &p->answer);
    return p->call.has_next ? start_next_call(p) : move_to(p, IN_ANSWER);
}

static bool fail_call(reply_parser *p, size_t end)
{
    if (p->announced)
        emit(p, REPLY_CALL_FAILED, slice_of(""));
    route(p, &p->answer, end);
    return move_to(p, IN_ANSWER);
}

static bool step_call(reply_parser *p)
{
    slice text = input_between(p, p->routed, p->input.length);
    call_outcome outcome = call_read(&p->call, text);
    if (outcome == CALL_UNFINISHED && p->last && call_may_end(&p->call, text))
        outcome = call_finish(&p->call, text);
    send_call_so_far(p);
    if (outcome == CALL_COMPLETE)
        return complete_call(p);
    if (outcome == CALL_MALFORMED)
        return fail_call(p, p->routed + p->call.at);
    return p->last && fail_call(p, p->input.length);
}

static bool (*const steps[])(reply_parser *p) = {
    [AT_START] = step_start,
    [IN_THINKING] = step_thinking,
    [IN_TRIAL_CALL] = step_thinking,
    [AFTER_TRIAL_CALL] = step_thinking,
    [AFTER_TRIAL_THINKING] = step_after_trial_thinking,
    [IN_PLAIN_ANSWER] = step_plain_answer,
    [IN_ANSWER] = step_answer,
    [IN_CALL] = step_call,
};

static bool memory_ok(const reply_parser *p, error *err)
{
    return buffer_ok(&p->input, err) && buffer_ok(&p->thinking.held, err) &&
           buffer_ok(&p->answer.held, err) && call_memory_ok(&p->call, err);
}

static bool run(reply_parser *p, error *err)
{
    for (bool more = true; more && !p->status.done && memory_ok(p, err);)
        more = steps[p->place](p);
    return memory_ok(p, err);
}

bool reply_feed(reply_parser *p, slice bytes, error *err)
{
    utf8_stream_feed(&p->stream, bytes, &p->input);
    return run(p, err);
}

static bool in_thinking(const reply_parser *p)
{
    return steps[p->place] == step_thinking;
}

static bool ends_in_trial_calls(const reply_parser *p)
{
    return !p->stream.n_held &&
           (p->place == AFTER_TRIAL_THINKING || calls_reach(p, p->input.length));
}

size_t reply_open_call(const reply_parser *p, reply_call *call)
{
    /* Only its closing tag tells a bare call in JSON from an answer. A listed call may have its
     * arguments behind it by the time that it has a name. */
    if (p->place != IN_CALL || p->call.listed ||
        !(p->call.meant || (p->call.begun && p->call.is_xml)))
        return 0;
    *call = call_so_far(&p->call, input_between(p, p->routed, p->input.length));
    return p->routed + 1;
}

bool reply_only_thought(const reply_parser *p)
{
    return in_thinking(p) && !ends_in_trial_calls(p);
}

bool reply_finish(reply_parser *p, bool turn_ended, error *err)
{
    if (turn_ended && ends_in_trial_calls(p)) {
        if (p->place == AFTER_TRIAL_THINKING)
            buffer_truncate(&p->input, p->clear);
        p->at = p->routed;
        close_thinking(p);
    }
    utf8_stream_finish(&p->stream, &p->input);
    if (!run(p, err))
        return false;
    p->last = true;
    if (!turn_ended && p->place == IN_CALL && p->call.bare && !p->call.meant)
        p->place = IN_PLAIN_ANSWER;
    if ((turn_ended || p->place != IN_CALL) && !run(p, err))
        return false;
    if (!p->status.done)
        release(p, &p->answer, p->place == IN_CALL ? p->answer.spaces : 0);
    return true;
}

reply_status reply_parser_status(const reply_parser *p)
{
    reply_status status = p->status;
    status.thinking = in_thinking(p);
    return status;
}

reply_parser *reply_parser_new(const reply_options *options, error *err)
{
    reply_parser *p = malloc(sizeof *p);
    if (!p) {
        error_write(err, "out of memory");
        return NULL;
    }
    *p = (reply_parser){
        .options = *options,
        .status.stop = -1,
        .place = options->thinking ? IN_THINKING : AT_START,
        .thinking = {.event = REPLY_THINKING, .skip_spaces = true},
        .answer.event = REPLY_TEXT,
    };
    if (options->raw) {
        p->place = IN_PLAIN_ANSWER;
        p->options.tools = NULL;
    }
    if (stop_watch_init(&p->answer.stops, options->stops, options->n_stops, err))
        return p;
    reply_parser_free(p);
    return NULL;
}

void reply_parser_free(reply_parser *p)
{
    if (!p)
        return;
    buffer_free(&p->input);
    buffer_free(&p->thinking.held);
    buffer_free(&p->answer.held);
    stop_watch_free(&p->answer.stops);
    call_free(&p->call);
    free(p);
}

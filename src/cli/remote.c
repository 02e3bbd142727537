#include "cli/remote.h"

#include <math.h>
#include <string.h>

#include "base/system.h"
#include "base/terminal.h"
#include "cli/client.h"
#include "server/json_write.h"

/* ---- Finding */

/* What a request can carry, or only leads to the model or the server. */
static const char SERVABLE[] =
    "-p|--image|--system|--no-think|-n|--temp|--top-k|--top-p|--min-p|--presence-penalty|"
    "--frequency-penalty|--repeat-penalty|--seed|--native|--choose|--yes|--server|--host|--port|"
    "--api-key";

static bool check_options(const options *o, error *why)
{
    EACH_OPTION(opt, CMD_RUN)
        if (!is_one_of(opt->name, SERVABLE) && option_is_changed(o, opt))
            return error_set(why, "%s needs a model of its own", opt->name);
    return true;
}

/* Names are only those of files, so the size and the date must agree too. */
static bool is_same(json_object *offered, const local_model *m)
{
    uint64_t bytes, written;
    return !strcmp(member_text(offered, "root"), m->name) &&
           count_from(member_of(offered, "size"), UINT64_MAX, &bytes) && bytes == m->bytes &&
           count_from(member_of(offered, "created"), UINT64_MAX, &written) &&
           written == (uint64_t)m->written;
}

bool remote_find(remote *r, const options *o, error *why)
{
    char given[PATH_BYTES], path[PATH_BYTES], server[PATH_BYTES];
    if (!check_options(o, why) || !model_locate(o->operands[0], given, why) ||
        !first_shard_of(given, path, why) || !client_address(o, server, why))
        return false;
    r->options = o;
    local_describe(path, &r->model);
    json_object *list = client_probe(o, "/v1/models", &r->is_running, why);
    json_object *offers = member_of(list, "data");
    bool found = false;
    for (size_t i = 0; i < items_in(offers); i++)
        found |= is_same(item_of(offers, i), &r->model);
    if (found)
        fprintf(stderr, "server   %s answers, with %s\n", server, r->model.name);
    else if (list)
        error_write(why, "%s does not offer %s", server, path);
    json_object_put(list);
    return found;
}

/* ---- Asking */

static void write_real(buffer *body, const char *key, float value)
{
    if (!isnan(value))
        json_write(body, ",%s:%f", key, (double)value);
}

static void write_count(buffer *body, const char *key, int64_t value)
{
    if (value != AUTO)
        json_write(body, ",%s:%u", key, (uint64_t)value);
}

static void write_request(buffer *body, const remote *r, json_object *messages)
{
    const options *o = r->options;
    json_write(body, "{'model':%s,'messages':%j,'stream':true,", r->model.name, messages);
    json_write(body, "'stream_options':{'include_usage':true}%r",
               o->no_think ? ",\"enable_thinking\":false" : "");
    write_count(body, "max_tokens", o->max_tokens);
    write_count(body, "top_k", o->top_k);
    write_count(body, "seed", o->seed);
    write_real(body, "temperature", o->temperature);
    write_real(body, "top_p", o->top_p);
    write_real(body, "min_p", o->min_p);
    write_real(body, "presence_penalty", o->presence_penalty);
    write_real(body, "frequency_penalty", o->frequency_penalty);
    write_real(body, "repeat_penalty", o->repeat_penalty);
    json_write(body, "}");
}

typedef struct {
    reply_text *reply;
    double started, first; /* the second is 0 until there is text */
    bool has_ended, was_cut, is_too_long;
    uint64_t prompt_tokens, reused, written;
} arrival;

/* As a model that is loaded here would print it. */
static void print_text(arrival *a, reply_event kind, slice text)
{
    if (!text.length)
        return;
    if (!a->first)
        a->first = clock_seconds();
    if (kind == REPLY_TEXT && a->reply->thinking.length && !a->reply->answer.length)
        fputs("\n</think>\n\n", stdout);
    reply_text_add(a->reply, kind, text);
    fwrite(text.data, 1, text.length, stdout);
    fflush(stdout);
}

static void take_event(void *context, json_object *event)
{
    arrival *a = context;
    json_object *choice = item_of(member_of(event, "choices"), 0);
    json_object *delta = member_of(choice, "delta"), *usage = member_of(event, "usage");
    print_text(a, REPLY_THINKING, slice_of_string(member_of(delta, "reasoning_content")));
    print_text(a, REPLY_TEXT, slice_of_string(member_of(delta, "content")));
    a->has_ended |= member_of(choice, "finish_reason") != NULL;
    a->was_cut |= !strcmp(member_text(choice, "finish_reason"), "length");
    a->is_too_long |=
        !strcmp(member_text(member_of(event, "error"), "code"), "context_length_exceeded");
    if (!usage)
        return;
    count_from(member_of(usage, "prompt_tokens"), UINT64_MAX, &a->prompt_tokens);
    count_from(member_of(usage, "completion_tokens"), UINT64_MAX, &a->written);
    count_from(member_of(member_of(usage, "prompt_tokens_details"), "cached_tokens"),
               a->prompt_tokens, &a->reused);
}

static bool goes_on(void *context)
{
    (void)context;
    return !ferror(stdout) && !interrupt_was_caught();
}

static void print_summary(const arrival *a)
{
    double now = clock_seconds(), first = a->first ? a->first : now;
    fprintf(stderr, "[read %d tokens in %.2f s, reused %d; wrote %d in %.2f s",
            (int)(a->prompt_tokens - a->reused), first - a->started, (int)a->reused,
            (int)a->written, now - first);
    if (a->written > 1 && now > first)
        fprintf(stderr, ", %.1f a second", (double)(a->written - 1) / (now - first));
    fputs(a->was_cut ? "; cut short]\n" : "]\n", stderr);
}

static answer_outcome answer_remotely(void *context, json_object *messages, reply_text *reply,
                                      error *err)
{
    const remote *r = context;
    arrival a = {.reply = reply, .started = clock_seconds()};
    event_reader reader = {.take = take_event, .goes_on = goes_on, .context = &a};
    buffer body = {0};
    write_request(&body, r, messages);
    bool ok = buffer_ok(&body, err) &&
              client_stream(r->options, "/v1/chat/completions", body.data, reader, err) &&
              (a.has_ended || !goes_on(&a) || error_set(err, "the server's reply broke off"));
    buffer_free(&body);
    if (ok || a.first)
        putchar('\n');
    fflush(stdout);
    if (!ok)
        return a.is_too_long ? TOO_LONG : REFUSED;
    if (a.has_ended)
        print_summary(&a);
    return buffer_ok(&reply->thinking, err) && buffer_ok(&reply->answer, err) ? ANSWERED : BROKEN;
}

responder remote_responder(remote *r)
{
    return (responder){.answer = answer_remotely, .context = r};
}

/* text_driver.c - lets the Python tests call src/text.
 *
 * usage: text_driver MODEL.gguf
 * Each line of input is a JSON request whose "do" names a row of `actions`. Each gets one line of
 * JSON in reply, which holds "error" if the action failed. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/process.h"
#include "base/system.h"
#include "format/json_file.h"
#include "random.h"
#include "text/grammar.h"
#include "text/reply.h"

static gguf *model;
static tokenizer *words;
static token_index *vocabulary;
static uint64_t dice;

static slice bytes_of(json_object *string)
{
    return (slice){text_of(string), (size_t)json_object_get_string_len(string)};
}

static json_object *string_from(slice bytes)
{
    return json_object_new_string_len(bytes.data, (int)bytes.length);
}

/* Frees the list. */
static json_object *ids_from(token_list *tokens)
{
    json_object *ids = json_object_new_array();
    for (size_t i = 0; i < tokens->count; i++)
        json_object_array_add(ids, json_object_new_int(tokens->ids[i]));
    token_list_free(tokens);
    return ids;
}

static bool do_encode(json_object *request, json_object *result, error *err)
{
    token_list tokens = {0};
    bool ok = tokenizer_encode(words, bytes_of(member_of(request, "text")),
                               !member_is_true(request, "plain"), &tokens, err);
    json_object_object_add(result, "ids", ids_from(&tokens));
    return ok;
}

/* Without a "template", the model's own. */
static bool do_chat(json_object *request, json_object *result, error *err)
{
    json_object *source = member_of(request, "template");
    chat_template *template =
        source ? chat_template_new(bytes_of(source), err) : chat_template_of(model, words, err);
    conversation talk = {member_of(request, "messages"), member_of(request, "tools"),
                         member_of(request, "kwargs"),
                         member_is_true(request, "add_generation_prompt"),
                         member_is_true(request, "continue_final_message")};
    buffer prompt = {0};
    token_list tokens = {0};
    bool ok = template && chat_render(template, &talk, &prompt, err) &&
              chat_encode(template, words, &talk, &tokens, err);
    json_object_object_add(result, "prompt", string_from(buffer_slice(&prompt)));
    json_object_object_add(result, "thinking",
                           json_object_new_boolean(chat_ends_in_thinking(words, &tokens)));
    json_object_object_add(result, "ids", ids_from(&tokens));
    buffer_free(&prompt);
    chat_template_free(template);
    return ok;
}

static void record_event(void *events, reply_event event, slice text)
{
    static const char *const names[] = {"thinking", "text", "call", "arguments", "end", "failed"};
    json_object *pair = json_object_new_array();
    json_object_array_add(pair, json_object_new_string(names[event]));
    json_object_array_add(pair, string_from(text));
    json_object_array_add(events, pair);
}

static reply_parser *parser_for(json_object *request, json_object *events, error *err)
{
    slice stops[8];
    reply_options options = {.raw = member_is_true(request, "raw"),
                             .thinking = member_is_true(request, "thinking"),
                             .enforced = member_is_true(request, "enforced"),
                             .tools = member_of(request, "tools"),
                             .any_tool = member_is_true(request, "any_tool"),
                             .one_call = member_is_true(request, "one_call"),
                             .stops = stops,
                             .sink = record_event,
                             .context = events};
    json_object *given = member_of(request, "stops");
    for (size_t i = 0; i < MIN(items_in(given), COUNT_OF(stops)); i++)
        stops[options.n_stops++] = bytes_of(item_of(given, i));
    return reply_parser_new(&options, err);
}

/* Feeds "text" in pieces that end at the byte offsets in "cuts", and then the rest. */
static bool do_reply(json_object *request, json_object *result, error *err)
{
    json_object *events = json_object_new_array(), *cuts = member_of(request, "cuts");
    json_object_object_add(result, "events", events);
    reply_parser *parser = parser_for(request, events, err);
    if (!parser)
        return false;
    slice text = bytes_of(member_of(request, "text"));
    bool ok = true;
    for (size_t i = 0, at = 0; ok && i <= items_in(cuts); i++) {
        size_t end = i < items_in(cuts) ? json_object_get_uint64(item_of(cuts, i)) : text.length;
        ok = reply_feed(parser, (slice){text.data + at, end - at}, err);
        at = end;
    }
    json_object_object_add(result, "only_thought",
                           json_object_new_boolean(reply_only_thought(parser)));
    ok = ok && reply_finish(parser, !member_is_true(request, "capped"), err);
    json_object_object_add(result, "stop", json_object_new_int(reply_parser_status(parser).stop));
    reply_parser_free(parser);
    return ok;
}

static grammar *grammar_for(json_object *request, error *err)
{
    json_object *name = member_of(request, "tool_name");
    grammar_options options = {.thinking = member_is_true(request, "thinking"),
                               .json_object = member_is_true(request, "json_object"),
                               .schema = member_of(request, "schema"),
                               .tools = member_of(request, "tools"),
                               .tool_name = name ? text_of(name) : NULL,
                               .form = member_is_true(request, "xml") ? CALLS_XML : CALLS_JSON,
                               .one_call = member_is_true(request, "one_call")};
    return grammar_new(vocabulary, &options, err);
}

/* Whether the grammar takes "text" as a whole reply, and the time that took if each token cost
 * "top-k list" questions or, without that, a mask. */
static bool do_follow(json_object *request, json_object *result, error *err)
{
    token_list tokens = {0};
    bool ok = tokenizer_encode(words, bytes_of(member_of(request, "text")), true, &tokens, err);
    int shortlist = json_object_get_int(member_of(request, "shortlist"));
    double start = clock_seconds();
    grammar *g = ok ? grammar_for(request, err) : NULL;
    bool fits = g;
    for (size_t i = 0; fits && i < tokens.count; i++) {
        for (int k = 0; k < shortlist; k++)
            grammar_allows(g, (int32_t)(random_fraction(&dice) * tokenizer_count(words)));
        fits = (shortlist || grammar_mask(g, err)) && grammar_accept(g, tokens.ids[i], err);
    }
    json_object_object_add(result, "seconds", json_object_new_double(clock_seconds() - start));
    json_object_object_add(result, "fits", json_object_new_boolean(fits && grammar_complete(g)));
    json_object_object_add(result, "ids", ids_from(&tokens));
    ok = g;
    grammar_free(g);
    return ok;
}

/* A random allowed token, or -1. Those that close something get likelier with each step. */
static int32_t random_token(grammar *g, int step, error *err)
{
    const uint64_t *mask = grammar_mask(g, err);
    int32_t chosen = -1;
    double total = 0;
    if (mask)
        error_write(err, "no token is allowed");
    for (int32_t id = 0; mask && id < tokenizer_count(words); id++) {
        bool allowed = mask[id / 64] >> id % 64 & 1;
        if (allowed != grammar_allows(g, id)) {
            error_write(err, "the mask is wrong about token %d", id);
            return -1;
        }
        if (!allowed)
            continue;
        slice piece = tokenizer_piece(words, id);
        bool closes = tokenizer_is_stop(words, id) || strchr("\"]},\n<", piece.data[0]);
        double weight = closes && piece.data[0] ? 1 + step / 8.0 : 1;
        total += weight;
        chosen = random_fraction(&dice) * total < weight ? id : chosen;
    }
    return chosen;
}

/* Writes random allowed tokens from "seed", until a stop token or for at most "steps". */
static bool do_walk(json_object *request, json_object *result, error *err)
{
    grammar *g = grammar_for(request, err);
    buffer text = {0};
    bool ok = g, stopped = false;
    int steps = json_object_get_int(member_of(request, "steps"));
    dice = (uint64_t)json_object_get_int(member_of(request, "seed")) << 16 | 0x330e;
    for (int step = 0; ok && !stopped && step < steps; step++) {
        int32_t id = random_token(g, step, err);
        ok = id >= 0 && grammar_accept(g, id, err);
        stopped = tokenizer_is_stop(words, id);
        slice piece = tokenizer_piece(words, stopped ? -1 : id);
        buffer_append(&text, piece.data, piece.length);
    }
    if (stopped)
        json_object_object_add(result, "text", string_from(buffer_slice(&text)));
    buffer_free(&text);
    grammar_free(g);
    return ok;
}

static const struct {
    const char *name;
    bool (*run)(json_object *request, json_object *result, error *err);
} actions[] = {{"encode", do_encode},
               {"chat", do_chat},
               {"reply", do_reply},
               {"follow", do_follow},
               {"walk", do_walk}};

static void answer(const char *line)
{
    error err = {"unknown action"};
    json_tokener *parser = json_tokener_new_ex(1000);
    json_object *request = json_tokener_parse_ex(parser, line, -1);
    json_object *result = json_object_new_object();
    bool ok = false;
    for (size_t i = 0; i < COUNT_OF(actions); i++)
        if (!strcmp(member_text(request, "do"), actions[i].name))
            ok = actions[i].run(request, result, &err);
    if (!ok)
        json_object_object_add(result, "error", json_object_new_string(err.text));
    puts(json_object_to_json_string_ext(result, JSON_C_TO_STRING_PLAIN));
    fflush(stdout);
    json_object_put(result);
    json_object_put(request);
    json_tokener_free(parser);
}

int main(int count, char **args)
{
    process_start();
    error err = {"usage: text_driver MODEL.gguf"};
    model = count == 2 ? gguf_open(args[1], &err) : NULL;
    words = model ? tokenizer_new(model, &err) : NULL;
    vocabulary = words ? token_index_new(words, &err) : NULL;
    buffer line = {0};
    for (int c; vocabulary && (c = getchar()) != EOF;) {
        buffer_append(&line, &(char){(char)c}, 1);
        if (c == '\n') {
            answer(line.data);
            buffer_truncate(&line, 0);
        }
    }
    if (!vocabulary)
        fprintf(stderr, "%s\n", err.text);
    int status = !vocabulary;
    buffer_free(&line);
    token_index_free(vocabulary);
    tokenizer_free(words);
    gguf_close(model);
    return status;
}

#include "server/answer.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "base/system.h"

static void make_id(char id[ID_BYTES])
{
    snprintf(id, ID_BYTES, "%016" PRIx64 "%08" PRIx32, random_seed(), (uint32_t)random_seed());
}

void answer_begin(answer *a, const request *r, const dialect *d)
{
    *a = (answer){
        .request = r, .dialect = d, .created = (uint64_t)time(NULL), .began = clock_seconds()};
    make_id(a->id);
    if (r->stream && d->begin)
        d->begin(a);
}

void answer_free(answer *a)
{
    EACH_ITEM(it, a) {
        buffer_free(&it->name);
        buffer_free(&it->text);
    }
    free(a->items);
    buffer_free(&a->call_name);
    buffer_free(&a->call_text);
    buffer_free(&a->scores);
    buffer_free(&a->out);
}

static item *last_item(const answer *a)
{
    return a->n_items ? &a->items[a->n_items - 1] : NULL;
}

static void close_last(answer *a)
{
    if (a->n_items && a->request->stream && a->dialect->close)
        a->dialect->close(a, last_item(a));
}

static item *open_item(answer *a, item_kind kind, slice name)
{
    close_last(a);
    item *items = realloc(a->items, (size_t)(a->n_items + 1) * sizeof *items);
    if (!items) {
        a->out.failed = true;
        return NULL;
    }
    a->items = items;
    item *it = &items[a->n_items];
    *it = (item){.kind = kind, .index = a->n_items++, .call_index = a->n_calls};
    a->n_calls += kind == ITEM_CALL;
    make_id(it->id);
    buffer_append(&it->name, name.data, name.length);
    if (kind == ITEM_CALL)
        it->tool = toolset_find(&a->request->tools, NULL, buffer_slice(&it->name).data);
    if (a->request->stream && a->dialect->open)
        a->dialect->open(a, it);
    return it;
}

item *answer_open(answer *a, item_kind kind)
{
    return open_item(a, kind, slice_of(""));
}

static void extend(answer *a, item_kind kind, slice more)
{
    item *it = last_item(a);
    if (!it || it->kind != kind)
        it = answer_open(a, kind);
    if (!it)
        return;
    buffer_append(&it->text, more.data, more.length);
    a->out.failed |= it->text.failed;
    if (a->request->stream)
        a->dialect->extend(a, it, more);
}

static bool is_in_call(const answer *a)
{
    return a->n_items && last_item(a)->kind == ITEM_CALL && !last_item(a)->complete;
}

static void forget_call(answer *a)
{
    a->out.failed |= a->call_name.failed || a->call_text.failed;
    buffer_truncate(&a->call_name, 0);
    buffer_truncate(&a->call_text, 0);
}

static void admit_call(answer *a)
{
    if (open_item(a, ITEM_CALL, buffer_slice(&a->call_name)))
        extend(a, ITEM_CALL, buffer_slice(&a->call_text));
    forget_call(a);
}

static void take_arguments(answer *a, slice text)
{
    if (is_in_call(a)) {
        extend(a, ITEM_CALL, text);
        return;
    }
    buffer_append(&a->call_text, text.data, text.length);
    if (a->request->stream && !slice_is(buffer_slice(&a->call_text), "{"))
        admit_call(a);
}

/* With a cap of 0 the engine still samples the one token that ends the reading of a prompt. */
static bool takes_news(const answer *a)
{
    return !a->out.failed && !a->abandoned && a->request->max_tokens;
}

static void take_text(void *context, reply_event event, slice text)
{
    answer *a = context;
    if (!takes_news(a))
        return;
    switch (event) {
    case REPLY_THINKING:
        extend(a, ITEM_THINKING, text);
        break;
    case REPLY_TEXT:
        extend(a, ITEM_TEXT, text);
        break;
    case REPLY_CALL:
        buffer_append(&a->call_name, text.data, text.length);
        break;
    case REPLY_ARGUMENTS:
        take_arguments(a, text);
        break;
    case REPLY_CALL_END:
        if (!is_in_call(a))
            admit_call(a);
        if (is_in_call(a))
            last_item(a)->complete = true;
        break;
    case REPLY_CALL_FAILED:
        a->abandoned = is_in_call(a);
        forget_call(a);
    }
}

static void take_score(void *context, const scored_token *token)
{
    answer *a = context;
    if (!takes_news(a))
        return;
    if (!a->request->stream)
        buffer_append(&a->scores, token, sizeof *token);
    else if (a->dialect->score)
        a->dialect->score(a, token);
    a->out.failed |= a->scores.failed;
}

news_reader answer_reader(answer *a)
{
    return (news_reader){take_text, take_score, a};
}

static void fail_in_call(answer *a, int status, const char *what)
{
    refusal why = {.status = status};
    error_write(&why.why, "%s its call of %.100s, which must not be run", what,
                buffer_slice(&last_item(a)->name).data);
    a->dialect->fail(a, &why);
}

void answer_fail_cut(answer *a)
{
    fail_in_call(a, 400, "the reply was cut by length inside");
}

void answer_end(answer *a, const reply_summary *summary)
{
    a->summary = *summary;
    if (!a->request->max_tokens)
        a->summary = (reply_summary){.ending = END_LENGTH, .cached_tokens = summary->cached_tokens};
    if (!is_in_call(a)) {
        close_last(a);
        (a->request->stream ? a->dialect->end : a->dialect->write_whole)(a);
    } else if (was_cut_off(a) && !a->abandoned) {
        a->dialect->cut(a);
    } else {
        fail_in_call(a, 500, "the model did not finish");
    }
}

void answer_write_joined(answer *a, item_kind kind)
{
    buffer joined = {0};
    EACH_ITEM(it, a)
        if (it->kind == kind)
            buffer_append(&joined, it->text.data, it->text.length);
    json_write(&a->out, joined.length ? "%S" : "null", buffer_slice(&joined));
    a->out.failed |= joined.failed;
    buffer_free(&joined);
}

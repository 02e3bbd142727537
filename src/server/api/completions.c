/* completions.c - OpenAI's POST /v1/completions: a text or token ids, with no template. */
#include "server/api/openai.h"
#include "server/raw_prompt.h"

static const completion_kind TEXT_COMPLETION = {"cmpl", "text_completion", "text_completion"};

static const unsupported_field UNSUPPORTED[] = {{"suffix", "use /infill"}, {0}};

static bool copy_ids(request *r, json_object *ids, error *err)
{
    if (!json_object_is_type(ids, json_type_array))
        return error_set(err, "must be a string or an array of token ids");
    for (size_t i = 0; i < items_in(ids); i++) {
        uint64_t id;
        if (!count_from(item_of(ids, i), (uint64_t)r->served->vocabulary - 1, &id))
            return error_set(err, "item %zu is not a token id below %d; send one prompt at a time",
                             i, r->served->vocabulary);
        if (!token_list_add(&r->prompt, (int32_t)id, err))
            return false;
    }
    return true;
}

static void read_echo(request *r, json_object *prompt)
{
    if (!field_flag(&r->in, r->body, "echo", false) || is_refused(r))
        return;
    if (r->top_logprobs >= 0)
        refuse(&r->in, "echo", "cannot go with logprobs: this server scores only what it writes");
    slice text = slice_of_string(prompt);
    buffer_append(&r->echo, text.data, text.length);
    for (size_t i = 0; i < MIN(items_in(prompt), (size_t)r->served->context); i++) {
        text = tokenizer_piece(r->served->tokenizer, r->prompt.ids[i]);
        buffer_append(&r->echo, text.data, text.length);
    }
}

static void read_request(request *r)
{
    json_object *prompt = member_of(r->body, "prompt");
    if (items_in(prompt) == 1 && !json_object_is_type(item_of(prompt, 0), json_type_int))
        prompt = item_of(prompt, 0); /* a batch of one */
    error err;
    refuse_unsupported(&r->in, r->body, UNSUPPORTED);
    if (is_string(prompt))
        raw_prompt_of_text(r, slice_of_string(prompt));
    else if (!copy_ids(r, prompt, &err))
        refuse(&r->in, "prompt", "%s", err.text);
    r->raw = true;
    request_read_stops(r, "stop");
    request_read_cap(r, "max_tokens");
    json_object *format = field_object(&r->in, r->body, "response_format");
    request_read_format(r, "response_format", format, member_of(format, "json_schema"));
    r->top_logprobs = field_count(&r->in, r->body, "logprobs", 0, MAX_TOP_LOGPROBS, -1);
    read_echo(r, prompt);
}

static void write_logprobs(answer *a, const scored_token *tokens, size_t count)
{
    const tokenizer *t = a->request->served->tokenizer;
    json_write(&a->out, ",'logprobs':{'tokens':[");
    for (size_t i = 0; i < count; i++)
        json_write(&a->out, "%,%S", tokenizer_piece(t, tokens[i].chosen.token));
    json_write(&a->out, "],'token_logprobs':[");
    for (size_t i = 0; i < count; i++)
        json_write(&a->out, "%,%f", finite_logprob(tokens[i].chosen));
    json_write(&a->out, "],'top_logprobs':[");
    for (size_t i = 0; i < count; i++) {
        json_write(&a->out, "%,{");
        for (int rank = 0; rank < a->request->top_logprobs; rank++)
            json_write(&a->out, "%,%S:%f", tokenizer_piece(t, tokens[i].best[rank].token),
                       finite_logprob(tokens[i].best[rank]));
        json_write(&a->out, "}");
    }
    json_write(&a->out, "]}");
}

static void open_choice(answer *a, slice text)
{
    completion_open(a, &TEXT_COMPLETION);
    json_write(&a->out, "'text':%S", text);
}

static void write_whole(answer *a)
{
    size_t count;
    const scored_token *scores = scores_of(a, &count);
    buffer text = {0};
    buffer_append(&text, buffer_slice(&a->request->echo).data, a->request->echo.length);
    EACH_ITEM(it, a)
        buffer_append(&text, it->text.data, it->text.length);
    open_choice(a, buffer_slice(&text));
    a->out.failed |= text.failed;
    buffer_free(&text);
    if (a->request->top_logprobs >= 0)
        write_logprobs(a, scores, count);
    completion_close(a, true);
}

static void extend(answer *a, item *it, slice more)
{
    (void)it;
    open_choice(a, more);
    completion_close(a, false);
}

static void begin(answer *a)
{
    extend(a, NULL, buffer_slice(&a->request->echo));
}

static void send_nothing(answer *a)
{
    extend(a, NULL, slice_of(""));
}

static void score(answer *a, const scored_token *token)
{
    open_choice(a, slice_of(""));
    write_logprobs(a, token, 1);
    completion_close(a, false);
}

static void end(answer *a)
{
    open_choice(a, slice_of(""));
    completion_close(a, true);
    completion_end_stream(a, &TEXT_COMPLETION);
}

const dialect completions_dialect = {.read = read_request,
                                     .write_refusal = openai_write_refusal,
                                     .write_whole = write_whole,
                                     .begin = begin,
                                     .extend = extend,
                                     .score = score,
                                     .keep_alive = send_nothing,
                                     .end = end,
                                     .fail = completion_fail};

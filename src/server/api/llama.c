/* llama.c - llama-server's POST /tokenize, /detokenize and /infill. */
#include "server/api/openai.h"
#include "server/raw_prompt.h"

/* ---- Tokens */

static bool is_whole_text(slice piece)
{
    for (int length; piece.length;
         piece = (slice){piece.data + length, piece.length - (size_t)length})
        if ((length = utf8_measure(piece)) <= 0)
            return false;
    return true;
}

/* A piece that is part of a character comes as its bytes. */
static void write_with_piece(buffer *out, int32_t id, slice piece)
{
    json_write(out, "%,{'id':%d,'piece':", id);
    if (is_whole_text(piece)) {
        json_write(out, "%S}", piece);
        return;
    }
    json_write(out, "[");
    for (size_t i = 0; i < piece.length; i++)
        json_write(out, "%,%d", (unsigned char)piece.data[i]);
    json_write(out, "]}");
}

static void tokenize(request *r, buffer *out)
{
    field_reader *in = &r->in;
    const tokenizer *t = r->served->tokenizer;
    slice text = field_text(in, r->body, "content");
    bool has_bos = field_flag(in, r->body, "add_special", false) && tokenizer_bos(t) >= 0;
    bool parses_special = field_flag(in, r->body, "parse_special", true);
    bool with_pieces = field_flag(in, r->body, "with_pieces", false);
    error err;
    request_check_size(r, text.length);
    if (!is_refused(r) && ((has_bos && !token_list_add(&r->prompt, tokenizer_bos(t), &err)) ||
                           !tokenizer_encode(t, text, parses_special, &r->prompt, &err)))
        refuse(in, "content", "%s", err.text);
    if (r->prompt.count > MAX_JSON_VALUES)
        refuse(in, "content", "has over %d tokens", MAX_JSON_VALUES);
    json_write(out, "{'tokens':[");
    for (size_t i = 0; i < r->prompt.count && !is_refused(r); i++) {
        int32_t id = r->prompt.ids[i];
        if (with_pieces)
            write_with_piece(out, id, tokenizer_piece(t, id));
        else
            json_write(out, "%,%d", id);
    }
    json_write(out, "]}");
}

static void detokenize(request *r, buffer *out)
{
    json_object *ids = field_array(&r->in, r->body, "tokens");
    buffer text = {0};
    for (size_t i = 0; i < items_in(ids) && !is_refused(r); i++) {
        uint64_t id = 0;
        if (!count_from(item_of(ids, i), (uint64_t)r->served->vocabulary - 1, &id))
            refuse(&r->in, "tokens", "item %zu is not a token id below %d", i,
                   r->served->vocabulary);
        slice piece = tokenizer_piece(r->served->tokenizer, (int32_t)id);
        buffer_append(&text, piece.data, piece.length);
        request_check_size(r, text.length);
    }
    json_write(out, "{'content':%S}", buffer_slice(&text));
    out->failed |= text.failed;
    buffer_free(&text);
}

const dialect tokenize_dialect = {.query = tokenize, .write_refusal = openai_write_refusal};
const dialect detokenize_dialect = {.query = detokenize, .write_refusal = openai_write_refusal};

/* ---- Filling in the middle */

static void read_other_file(void *context, json_object *file)
{
    request *r = context;
    raw_prompt_add_file(r, field_text(&r->in, file, "filename"), field_text(&r->in, file, "text"));
}

/* `prompt` is what has been typed of the line, and follows the prefix. */
static void read_infill(request *r)
{
    slice prefix = field_text(&r->in, r->body, "input_prefix");
    slice typed = field_text(&r->in, r->body, "prompt");
    buffer before = {0};
    buffer_append(&before, prefix.data, prefix.length);
    buffer_append(&before, typed.data, typed.length);
    if (before.failed)
        refuse(&r->in, "input_prefix", "out of memory");
    each_object(&r->in, r->body, "input_extra", read_other_file, r);
    if (r->raw)
        raw_prompt_add_file(r, slice_of(""), slice_of("")); /* the file with the gap */
    raw_prompt_of_gap(r, "input_prefix", buffer_slice(&before),
                      field_text(&r->in, r->body, "input_suffix"));
    buffer_free(&before);
    request_read_stops(r, "stop");
    request_read_cap(r, "max_tokens");
}

static void write_timing(answer *a, const char *part, int tokens, double seconds)
{
    json_write(&a->out, "%,'%r_n':%d,'%r_ms':%f,'%r_per_second':%f", part, tokens, part,
               seconds * 1e3, part, seconds > 0 ? tokens / seconds : 0);
}

static void write_last(answer *a, slice text)
{
    const reply_summary *s = &a->summary;
    bool has_word = s->ending == END_STOP_STRING;
    json_write(&a->out,
               "{'content':%S,'stop':true,'model':%s,'stop_type':%s,'stopping_word':%S,"
               "'truncated':false,'tokens_predicted':%d,'tokens_evaluated':%d,'tokens_cached':%d,"
               "'timings':{",
               text, a->request->model,
               has_word         ? "word"
               : was_cut_off(a) ? "limit"
                                : "eos",
               has_word ? a->request->stops[s->stop] : slice_of(""), s->output_tokens,
               prompt_tokens(a), s->cached_tokens);
    write_timing(a, "prompt", prompt_tokens(a) - s->cached_tokens, s->prompt_seconds);
    write_timing(a, "predicted", s->output_tokens, s->decode_seconds);
    json_write(&a->out, "}}");
}

static void write_whole(answer *a)
{
    write_last(a, a->n_items ? buffer_slice(&a->items[0].text) : slice_of(""));
}

static void extend(answer *a, item *it, slice more)
{
    (void)it;
    json_write(&a->out, "data: {'content':%S,'stop':false}\n\n", more);
}

static void keep_alive(answer *a)
{
    extend(a, NULL, slice_of(""));
}

static void end(answer *a)
{
    json_write(&a->out, "data: ");
    write_last(a, slice_of(""));
    json_write(&a->out, "\n\n");
}

const dialect infill_dialect = {.read = read_infill,
                                .write_refusal = openai_write_refusal,
                                .write_whole = write_whole,
                                .extend = extend,
                                .keep_alive = keep_alive,
                                .end = end,
                                .fail = completion_fail};

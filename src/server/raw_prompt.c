#include "server/raw_prompt.h"

static void add_token(request *r, int32_t token)
{
    error err;
    if (token >= 0 && !token_list_add(&r->prompt, token, &err))
        refuse(&r->in, "prompt", "%s", err.text);
}

static void add_text(request *r, slice text, bool parses_special)
{
    error err;
    request_check_size(r, r->shown_bytes += text.length);
    if (!is_refused(r) &&
        !tokenizer_encode(r->served->tokenizer, text, parses_special, &r->prompt, &err))
        refuse(&r->in, "prompt", "%s", err.text);
}

static void start(request *r)
{
    if (!r->raw)
        add_token(r, tokenizer_bos(r->served->tokenizer));
    r->raw = true;
}

void raw_prompt_of_text(request *r, slice text)
{
    start(r);
    add_text(r, text, true);
}

void raw_prompt_add_file(request *r, slice name, slice text)
{
    start(r);
    add_token(r, r->served->fill.next_file);
    add_text(r, name, false);
    add_text(r, slice_of("\n"), false);
    add_text(r, text, false);
}

void raw_prompt_of_gap(request *r, const char *key, slice before, slice after)
{
    const fill_markers *marks = &r->served->fill;
    if (!can_fill(r->served))
        refuse(&r->in, key, "this model has no tokens for filling in the middle");
    start(r);
    r->fills_gap = true;
    add_token(r, marks->prefix);
    add_text(r, before, false);
    add_token(r, marks->suffix);
    add_text(r, after, false);
    add_token(r, marks->middle);
}

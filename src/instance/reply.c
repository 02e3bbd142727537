#include "instance/reply.h"

#include <math.h>

#include "base/libc.h"
#include "base/system.h"

/* ---- Sampling */

/* Qwen's advice for its models that can think. A file states only one set of values, which is for
 * thinking if the model can. */
static const sampling USUAL[REPLY_MODES] = {
    [MODE_PLAIN] = {.temperature = 0.7f, .top_p = 0.95f, .top_k = 20},
    [MODE_THINKING] = {.temperature = 1, .top_p = 0.95f, .top_k = 20},
    [MODE_NOT_THINKING] = {.temperature = 0.7f,
                           .top_p = 0.8f,
                           .top_k = 20,
                           .presence_penalty = 1.5f},
};

static float stated(const gguf *file, const char *key, double high, float otherwise)
{
    double value;
    bool usable = gguf_number(gguf_find(file, key), 0, &value) && value >= 0 && value <= high;
    return usable ? (float)value : otherwise;
}

static sampling as_stated(const gguf *file, sampling how)
{
    how.temperature = stated(file, "general.sampling.temp", 100, how.temperature);
    how.top_k = (int)stated(file, "general.sampling.top_k", 1 << 20, (float)how.top_k);
    how.top_p = stated(file, "general.sampling.top_p", 1, how.top_p);
    how.min_p = stated(file, "general.sampling.min_p", 1, how.min_p);
    return how;
}

static bool template_has(const gguf *file, const char *word)
{
    slice source;
    return gguf_text(gguf_find(file, "tokenizer.chat_template"), &source) &&
           slice_find(source, slice_of(word));
}

bool reply_style_open(reply_style *style, const gguf *file, const tokenizer *t, error *err)
{
    style->tokenizer = t;
    style->can_think = tokenizer_find(t, "<think>") >= 0 && template_has(file, "<think>");
    for (reply_mode mode = 0; mode < REPLY_MODES; mode++)
        style->defaults[mode] =
            mode == MODE_NOT_THINKING ? USUAL[mode] : as_stated(file, USUAL[mode]);
    return tokenizer_encode(t, slice_of("\n</think>\n\n"), true, &style->end_of_thinking, err);
}

void reply_style_close(reply_style *style)
{
    token_list_free(&style->end_of_thinking);
}

reply_mode reply_mode_of(const reply_style *style, bool raw, bool thinking)
{
    if (raw || !style->can_think)
        return MODE_PLAIN;
    return thinking ? MODE_THINKING : MODE_NOT_THINKING;
}

static float given_or(float given, float otherwise)
{
    return isnan(given) ? otherwise : given;
}

reply_settings reply_settings_of(const reply_style *style, reply_mode mode, const options *o)
{
    const sampling *usual = &style->defaults[mode];
    sampling how = {
        .temperature = given_or(o->temperature, usual->temperature),
        .top_k = o->top_k == AUTO ? usual->top_k : o->top_k,
        .top_p = given_or(o->top_p, usual->top_p),
        .min_p = given_or(o->min_p, usual->min_p),
        .presence_penalty = given_or(o->presence_penalty, usual->presence_penalty),
        .frequency_penalty = given_or(o->frequency_penalty, 0),
        .repeat_penalty = given_or(o->repeat_penalty, 1),
        .seed = o->seed == AUTO ? random_seed() : (uint64_t)o->seed,
    };
    return (reply_settings){.sampling = how,
                            .drafts = o->spec == AUTO ? DRAFTS_AUTO : o->spec,
                            .draft_min_p = o->spec_min_p};
}

/* ---- Each token */

static bool ends_turn(const reply_writer *w, int32_t token)
{
    return !w->ignores_eos && tokenizer_is_stop(w->style->tokenizer, token);
}

/* Thinking is closed whenever its budget is spent, and once when the model would end its turn with
 * nothing else. The closing tokens take the place of sampled ones. */
static void close_thinking_if_due(reply_writer *w, bool thinking, int32_t *token)
{
    const token_list *closing = &w->style->end_of_thinking;
    bool is_spent = w->thinking_tokens >= w->thinking_budget;
    bool is_due = is_spent || (ends_turn(w, *token) && reply_only_thought(w->parser));
    w->closes_thinking |= thinking && is_due;
    if (thinking && is_spent && w->closed == closing->count)
        w->closed = 0;
    if (w->closes_thinking && w->closed < closing->count)
        *token = closing->ids[w->closed++];
}

bool reply_take(void *writer, int32_t *token)
{
    reply_writer *w = writer;
    const tokenizer *t = w->style->tokenizer;
    bool thinking = reply_parser_status(w->parser).thinking;
    close_thinking_if_due(w, thinking, token);
    w->tokens++;
    w->thinking_tokens += thinking;
    w->turn_ended = ends_turn(w, *token);
    bool is_wanted = !w->on_token || w->on_token(w->context, *token);
    if (w->turn_ended)
        return false;
    if (!tokenizer_is_control(t, *token) &&
        !reply_feed(w->parser, tokenizer_piece(t, *token), &w->fault))
        w->failed = true;
    w->looped = !w->ignores_eos && repetition_step(&w->repetition, *token);
    return is_wanted && !w->failed && !w->looped && !reply_parser_status(w->parser).done &&
           w->tokens < w->max_tokens;
}

bool reply_end(reply_writer *w, error *err)
{
    if (!w->failed && !reply_finish(w->parser, w->turn_ended, &w->fault))
        w->failed = true;
    if (w->failed)
        *err = w->fault;
    return !w->failed;
}

ending reply_ending(const reply_writer *w)
{
    reply_status status = reply_parser_status(w->parser);
    if (status.stop >= 0)
        return END_STOP_STRING;
    if (w->turn_ended || status.done)
        return status.calls ? END_CALLS : END_TURN;
    return w->looped || w->tokens >= w->max_tokens ? END_LENGTH : END_CONTEXT;
}

void reply_writer_free(reply_writer *w)
{
    reply_parser_free(w->parser);
    w->parser = NULL;
}

/* ---- One sequence alone */

bool reply_read_prompt(const reply_writer *w, sequence *s, prompt_watch watch, error *err)
{
    int end = sequence_length(s) - !w->max_tokens; /* reading the last token would sample one */
    while (sequence_position(s) < end) {
        if (watch.goes_on)
            watch.goes_on(watch.context, sequence_position(s), INFINITY);
        if (!sequence_read(s, end - sequence_position(s), err))
            return false;
    }
    return true;
}

bool reply_decode(reply_writer *w, sequence *s, error *err)
{
    while (sequence_wants_step(s))
        if (!sequences_step(&s, 1, err))
            return false;
    if (sequence_fault(s))
        *err = *sequence_fault(s);
    return !sequence_fault(s) && reply_end(w, err);
}

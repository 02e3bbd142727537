#include "cli/transcript.h"

#include "format/json_file.h"

transcript transcript_new(const loaded *l)
{
    return (transcript){.model = l, .messages = json_object_new_array()};
}

void transcript_free(transcript *t)
{
    json_object_put(t->messages);
    chat_template_free(t->template);
    *t = (transcript){0};
}

bool transcript_read_template(transcript *t, error *err)
{
    if (!t->template)
        t->template = chat_template_of(t->model->model->file, t->model->tokenizer, err);
    return t->template;
}

static json_object *add_message(transcript *t, const char *role, slice text)
{
    json_object *message = json_object_new_object();
    put_slice(message, "role", slice_of(role));
    put_slice(message, "content", text);
    json_object_array_add(t->messages, message);
    return message;
}

void transcript_add(transcript *t, const char *role, slice text)
{
    add_message(t, role, text);
}

/* Thinking goes in a field of its own, where templates expect it. */
void transcript_add_reply(transcript *t, slice thinking, slice answer)
{
    json_object *message = add_message(t, "assistant", answer);
    if (thinking.length)
        put_slice(message, "reasoning_content", thinking);
}

bool prompt_fits(const loaded *l, const token_list *prompt, error *err)
{
    int context = engine_plan(l->engine)->context;
    if (prompt->count > (size_t)context)
        return error_set(err,
                         "the prompt has %zu tokens but the context holds %d; see --max-context",
                         prompt->count, context);
    return prompt->count || error_set(err, "the prompt is empty");
}

bool transcript_prompt(transcript *t, bool no_think, token_list *prompt, error *err)
{
    conversation talk = {
        .messages = t->messages, .kwargs = json_object_new_object(), .add_generation_prompt = true};
    if (no_think)
        json_object_object_add(talk.kwargs, "enable_thinking", json_object_new_boolean(false));
    prompt->count = 0;
    bool ok = transcript_read_template(t, err) &&
              chat_encode(t->template, t->model->tokenizer, &talk, prompt, err) &&
              prompt_fits(t->model, prompt, err);
    json_object_put(talk.kwargs);
    return ok;
}

bool raw_prompt(const loaded *l, slice text, token_list *prompt, error *err)
{
    int32_t start = tokenizer_bos(l->tokenizer);
    prompt->count = 0;
    return (start < 0 || token_list_add(prompt, start, err)) &&
           tokenizer_encode(l->tokenizer, text, true, prompt, err) && prompt_fits(l, prompt, err);
}

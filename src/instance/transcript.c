#include "instance/transcript.h"

#include "format/json_file.h"

void reply_text_add(void *context, reply_event event, slice text)
{
    reply_text *reply = context;
    buffer_append(event == REPLY_THINKING ? &reply->thinking : &reply->answer, text.data,
                  text.length);
}

void reply_text_free(reply_text *reply)
{
    buffer_free(&reply->thinking);
    buffer_free(&reply->answer);
}

transcript transcript_new(const instance *inst)
{
    return (transcript){.instance = inst, .messages = json_object_new_array()};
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
        t->template = chat_template_of(t->instance->model->file, t->instance->tokenizer, err);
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
void transcript_add_reply(transcript *t, const reply_text *reply)
{
    json_object *message = add_message(t, "assistant", buffer_slice(&reply->answer));
    if (reply->thinking.length)
        put_slice(message, "reasoning_content", buffer_slice(&reply->thinking));
}

bool prompt_fits(const instance *inst, const token_list *prompt, error *err)
{
    int context = inst->context;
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
              chat_encode(t->template, t->instance->tokenizer, &talk, prompt, err) &&
              prompt_fits(t->instance, prompt, err);
    json_object_put(talk.kwargs);
    return ok;
}

bool raw_prompt(const instance *inst, slice text, token_list *prompt, error *err)
{
    int32_t start = tokenizer_bos(inst->tokenizer);
    prompt->count = 0;
    return (start < 0 || token_list_add(prompt, start, err)) &&
           tokenizer_encode(inst->tokenizer, text, true, prompt, err) &&
           prompt_fits(inst, prompt, err);
}

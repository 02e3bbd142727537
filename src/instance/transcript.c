#include "instance/transcript.h"

#include "format/data_url.h"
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
    json_object_put(t->attached);
    gallery_free(&t->pictures);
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

bool transcript_attach(transcript *t, slice file, error *err)
{
    if (image_measure(file, &(image_size){0}, err) != IMAGE_READ)
        return false;
    buffer url = {0};
    data_url_write(file, &url);
    bool ok = buffer_ok(&url, err);
    if (ok && !t->attached)
        t->attached = json_object_new_array();
    if (ok)
        put_slice(add_part(t->attached, "image_url"), "image_url", buffer_slice(&url));
    buffer_free(&url);
    return ok;
}

void transcript_detach(transcript *t)
{
    json_object_put(t->attached);
    t->attached = NULL;
}

void transcript_add(transcript *t, const char *role, slice text)
{
    json_object *message = add_message(t, role, text);
    if (!t->attached || !slice_is(slice_of(role), "user"))
        return;
    json_object *parts = json_object_new_array();
    for (size_t i = 0; i < items_in(t->attached); i++)
        json_object_array_add(parts, json_object_get(item_of(t->attached, i)));
    put_slice(add_part(parts, "text"), "text", text);
    json_object_object_add(message, "content", parts);
    transcript_detach(t);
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

static bool add_picture(transcript *t, slice url, error *err)
{
    const model *m = t->instance->model;
    if (!m->tower)
        return error_set(err, "%s has no vision tower beside it; see --mmproj", m->file->path);
    buffer file = {0};
    image_size size;
    bool ok = (data_url_read(url, &file) || error_set(err, "out of memory")) &&
              image_measure(buffer_slice(&file), &size, err) == IMAGE_READ &&
              gallery_add(&t->pictures, m->tower, buffer_slice(&file), size, err);
    buffer_free(&file);
    return ok;
}

/* A message that has parts has pictures, and then one text. */
static bool add_pictures(transcript *t, json_object *message, slice *text, error *err)
{
    json_object *content = member_of(message, "content");
    size_t parts = items_in(content);
    *text = slice_of_string(parts ? member_of(item_of(content, parts - 1), "text") : content);
    for (size_t i = 0; i + 1 < parts; i++)
        if (!add_picture(t, slice_of_string(member_of(item_of(content, i), "image_url")), err))
            return false;
    return true;
}

bool transcript_open_message(transcript *t, json_object *message, slice *text, error *err)
{
    gallery_free(&t->pictures);
    return add_pictures(t, message, text, err);
}

/* The template is told only where the pictures are. */
static bool show_message(transcript *t, json_object *message, json_object *shown, error *err)
{
    slice text;
    int before = t->pictures.count;
    if (!add_pictures(t, message, &text, err))
        return false;
    if (t->pictures.count == before) {
        json_object_array_add(shown, json_object_get(message));
        return true;
    }
    json_object *copy = json_object_new_object(), *parts = json_object_new_array();
    for (int i = before; i < t->pictures.count; i++)
        add_part(parts, "image");
    put_slice(add_part(parts, "text"), "text", text);
    put_shared(copy, "role", member_of(message, "role"));
    json_object_object_add(copy, "content", parts);
    json_object_array_add(shown, copy);
    return true;
}

bool transcript_prompt(transcript *t, bool no_think, token_list *prompt, error *err)
{
    conversation talk = {.messages = json_object_new_array(),
                         .kwargs = json_object_new_object(),
                         .add_generation_prompt = true};
    if (no_think)
        json_object_object_add(talk.kwargs, "enable_thinking", json_object_new_boolean(false));
    prompt->count = 0;
    gallery_free(&t->pictures);
    bool ok = transcript_read_template(t, err);
    for (size_t i = 0; ok && i < items_in(t->messages); i++)
        ok = show_message(t, item_of(t->messages, i), talk.messages, err);
    ok = ok &&
         (!t->pictures.count || chat_template_shows_pictures(t->template) ||
          error_set(err, "the chat template has no place for pictures")) &&
         chat_encode(t->template, t->instance->tokenizer, &talk, prompt, err) &&
         gallery_widen(&t->pictures, t->instance->model->tower, prompt, err) &&
         prompt_fits(t->instance, prompt, err);
    json_object_put(talk.messages);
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
